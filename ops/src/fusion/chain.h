#pragma once

#include <functional>

#include "fusion/epilogue.h"

/// Forward fusion. A convolution, linear layer or batch norm returns a pending array. A batch norm, addition or
/// activation that is given one adds a link to it, and the first real read runs the whole chain in one pass.
namespace kiln::fusion {

/// Whether a kernel's result may be left pending.
bool may_defer(const Array& input);

using Inputs = std::array<Array, 4>;
/// A kernel that ends with any epilogue. It reaches arrays only through its argument.
using Producer = std::function<Array(const Inputs&, const Epilogue&)>;
/// The kernel that starts a pass.
enum class Origin : uint8_t { Float, Int8Layer, Int8Pooling };
/// The result of `producer`, which has this shape, these strides and this type. It is left pending only while that
/// keeps little memory alive. The first input is the activation.
Array defer(const Shape& shape, const Shape& strides, DType dtype, Inputs inputs, Producer producer,
            Origin origin = Origin::Float);
/// Float unless `x` is pending.
Origin origin_of(const Array& x);
/// What the pending pass of `x` gives with `epilogue`, which has no stage. `x` stays pending. Undefined if it is not.
Array run_pending(const Array& x, const Epilogue& epilogue);

/// Whether `x` is pending in a pass that has room for `stage`.
bool can_extend(const Array& x, Stage stage);
/// `step`, which has one stage, applied to a dense `x` and left pending.
Array extend(const Array& x, Epilogue step);
/// The values that a pending `x` has now, in a pending array that a later write to `x` leaves alone.
Array snapshot(const Array& x);
/// `extend` in place, after `can_extend`. Returns the values that `x` had before.
Array extend_in_place(const Array& x, Epilogue step);

/// `x` as an epilogue on `source`, for a consumer that can apply it as it reads.
struct Recipe {
  Array source;
  Epilogue epilogue;
};
/// Has an empty epilogue unless `x` is a pending batch norm, with at most a clamp after it.
Recipe affine_recipe(const Array& x);
bool is_pending_affine(const Array& x);
/// Whether `x` has such a recipe on values that are in memory, so that there is no need to run it.
bool is_cheap_to_read(const Array& x);

/// Such an `x` as a deferred element-wise formula. Any other stays as it is.
Array as_formula(Array x);

/// The mean and biased variance of each channel of `x`. If that is pending, they are gathered as it is written.
channelwise::Sums moments_of(const Array& x);

}  // namespace kiln::fusion
