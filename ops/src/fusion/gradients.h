#pragma once

#include <optional>

#include "fusion/epilogue.h"

/// Backward fusion. The gradient through a clamp that followed a batch norm is left pending for that batch norm, which
/// works out the clamp's input again from its own. Its gradient in turn is left pending for a convolution to read.
namespace kiln::fusion {

/// `dy` where `saved`, the clamp's input or output, lies between the bounds, else 0. Both have the same dense strides.
Array clamp_gradient(Clamp clamp, const Array& saved, Array dy);

/// The arrays of a channelwise::Gradient. Without `scale` there is no clamp.
struct NormGradient {
  Array x;
  Array dy;
  Array mean;
  Array scale;
  Array shift;
  Clamp clamp;
  std::array<Array, 3> factors;  ///< For GradientTerms::combine.

  channelwise::GradientTerms terms() const;
  std::array<channelwise::Repeated, 3> repeated_factors() const;
  /// Those of GradientTerms::add_sums. They take no pass if `dy` came from a `gradient_writer`.
  channelwise::Sums sums() const;
};

/// Where a kernel writes the gradient of its input `x`, which has this shape and type, and may be undefined. If `x` is
/// a pending batch norm, the sums that its backward needs are gathered on the way.
PixelWriter gradient_writer(const Shape& shape, DType dtype, const Array& x);

/// All but the factors, taking `gradient` apart if it is a clamp's that is still pending on `x`.
NormGradient unwrap(Array gradient, const Array& x, const Array& mean);
/// Batch norm's input gradient, pending.
Array defer(NormGradient gradient);
/// What `defer` was given, if `array` is its result and has not run.
std::optional<NormGradient> gradient_recipe(const Array& array);

}  // namespace kiln::fusion
