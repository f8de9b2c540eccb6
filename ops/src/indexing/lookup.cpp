#include <kiln/ops/arithmetic.h>
#include <kiln/ops/creation.h>
#include <kiln/ops/indexing.h>

#include <algorithm>
#include <functional>
#include <limits>

#include "array_math.h"
#include "dispatch.h"
#include "indexing/picks.h"
#include "profile.h"
#include "recorder.h"

namespace kiln {
namespace {

std::span<const int64_t> values_of(const Array& indices) {
  return {indices.read<int64_t>(), static_cast<size_t>(indices.numel())};
}

const Array& indices_of(const char* op, const Tensor& index) {
  const Array& array = array_of(op, index);
  require(array.dtype == DType::Int64, "{}: the indices must be int64, but are {}; convert them with to()", op,
          array.dtype);
  return array;
}

Array checked_indices(const char* op, const Tensor& index, const Shape& shape, int64_t axis) {
  Array indices = to_contiguous(indices_of(op, index));
  for (const int64_t value : values_of(indices)) {
    require(value >= 0 && value < shape[axis], "{}: index {} is outside dimension {} of shape {}", op, value, axis,
            shape);
  }
  return indices;
}

constexpr int64_t kNoIndex = -1;

/// `choices` lays out the contiguous `indices` in the shape of `part`.
void pick(const char* op, const Array& part, const Array& whole, const Array& indices, const Array& choices,
          int64_t axis) {
  dispatch(whole.dtype, [&]<class T> {
    const T* in = whole.read<T>();
    T* out = part.write<T>();
    const auto* index = indices.read<int64_t>();
    const profile::Span span({op, "forward", "kiln"}, part.shape);
    for_each_pick(part, whole, choices, axis, [&, stride = whole.strides[axis]](const Run run) {
      T* to = out + run.start[0];
      const T* from = in + run.start[1];
      const int64_t* at = index + run.start[2];
      if (is_one_row(run)) {
        std::copy_n(from + (*at * stride), run.length, to);
        return;
      }
      for (int64_t i = 0; i < run.length; ++i) {
        to[i * run.step[0]] = from[(i * run.step[1]) + (at[i * run.step[2]] * stride)];
      }
    });
  });
}

/// The gradient of `pick`, which touches only what was picked. The index `withheld` gets none.
void add_back(const char* op, autograd::Backward& pass, const Array& indices, const Array& choices, int64_t axis,
              int64_t withheld = kNoIndex) {
  const Array whole = pass.total(0);
  const Array part = to_dtype(pass.grad(), whole.dtype);
  dispatch_float(whole.dtype, [&]<class T> {
    const T* in = part.read<T>();
    T* out = whole.write<T>();
    const auto* index = indices.read<int64_t>();
    const profile::Span span({op, "backward", "kiln"}, part.shape);
    for_each_pick_in_turn(part, whole, choices, axis, [&, stride = whole.strides[axis]](const Run run) {
      const T* from = in + run.start[0];
      T* to = out + run.start[1];
      const int64_t* at = index + run.start[2];
      if (is_one_row(run) && *at != withheld) {
        to += *at * stride;
        std::transform(to, to + run.length, from, to, std::plus());
        return;
      }
      for (int64_t i = 0; i < run.length; ++i) {
        const int64_t place = at[i * run.step[2]];
        if (place != withheld) to[(i * run.step[1]) + (place * stride)] += from[i * run.step[0]];
      }
    });
  });
}

/// The slices that all the elements of `index` name. The result keeps the order of the axes in memory.
Tensor pick_slices(const char* op, const Tensor& input, int64_t axis, const Tensor& index,
                   int64_t withheld = kNoIndex) {
  const Array& whole = array_of(op, input);
  Shape shape = whole.shape;
  shape[axis] = array_of(op, index).numel();
  check_shape(op, shape);
  Array result =
      Array::strided(shape, strides_in_order(shape, axes_by_stride(whole.shape, whole.strides)), whole.dtype);
  require_room(result.storage->bytes());
  Array indices = checked_indices(op, index, whole.shape, axis);
  pick(op, result, whole, indices, choices_along(result, axis), axis);
  autograd::Recorder record(op, {&input});
  // A copy of its own, so the index may be refilled, and the graph run again.
  if (record.active() && !indices.is_disposable()) indices = clone(indices);
  return record.finish(std::move(result), [op, indices, axis, withheld](autograd::Backward& pass) {
    add_back(op, pass, indices, choices_along(pass.grad(), axis), axis, withheld);
  });
}

Array flipped(const Array& array, const Shape& axes) {
  Array result = Array::like(array);
  copy(result, array.reversed(axes));
  return result;
}

}  // namespace

Tensor embedding(const Tensor& input, const Tensor& weight, const EmbeddingOptions& options) {
  constexpr const char* kOp = "embedding";
  const Shape table = array_of(kOp, weight).shape;
  require(table.size() == 2, "embedding: weight must be [num_embeddings, embedding_dim], but has shape {}", table);
  int64_t withheld = kNoIndex;
  if (const auto row = options.padding_idx) {
    require(*row >= -table[0] && *row < table[0], "embedding: padding_idx {} is outside the {} rows of weight", *row,
            table[0]);
    withheld = *row < 0 ? *row + table[0] : *row;
  }
  return pick_slices(kOp, weight, 0, input, withheld).reshape(join(input.shape(), {table[1]}));
}

Tensor index_select(const Tensor& input, int64_t dim, const Tensor& index) {
  constexpr const char* kOp = "index_select";
  const Shape shape = array_of(kOp, input).shape;
  require(!shape.empty() && array_of(kOp, index).rank() <= 1,
          "index_select: the input must have a dimension and index at most one, but their shapes are {} and {}", shape,
          index.shape());
  return pick_slices(kOp, input, wrap_axis(kOp, dim, shape.size()), index);
}

Tensor flip(const Tensor& input, const IntOrList& dims) {
  const Array& array = array_of("flip", input);
  std::array<bool, Shape::kMaxRank> is_flipped{};
  Shape axes;
  for (const int64_t dim : dims) {
    const int64_t axis = wrap_axis("flip", dim, array.rank());
    require(!std::exchange(is_flipped[axis], true), "flip: {} names a dimension twice", dims);
    if (array.numel() > 1) axes.push_back(axis);
  }
  return autograd::Recorder("flip", {&input}).finish(flipped(array, axes), [axes](autograd::Backward& pass) {
    pass.set(0, flipped(pass.grad(), axes));
  });
}

Tensor gather(const Tensor& input, int64_t dim, const Tensor& index) {
  constexpr const char* kOp = "gather";
  const Array& whole = array_of(kOp, input);
  const Shape shape = array_of(kOp, index).shape;
  const int64_t axis = wrap_axis(kOp, dim, whole.rank());
  if (whole.rank() == 0 && shape.empty()) return gather(input.unsqueeze(0), 0, index.unsqueeze(0)).squeeze();
  bool fits = shape.size() == whole.rank();
  for (int64_t i = 0; fits && i < shape.size(); ++i) fits = i == axis || shape[i] <= whole.shape[i];
  require(fits,
          "gather: index must have the input's dimensions and be no larger outside dimension {}, but is {} for {}", dim,
          shape, whole.shape);
  Array result = Array::empty(shape, whole.dtype);
  require_room(result.storage->bytes());
  const Array indices = checked_indices(kOp, index, whole.shape, axis);
  pick(kOp, result, whole, indices, indices, axis);
  autograd::Recorder record(kOp, {&input});
  // Indices that can change unseen would be used unchecked.
  if (record.active()) record.save({indices.storage->pinned() ? clone(indices) : indices});
  return record.finish(std::move(result),
                       [axis](autograd::Backward& pass) { add_back(kOp, pass, pass.saved(0), pass.saved(0), axis); });
}

Tensor one_hot(const Tensor& input, int64_t num_classes) {
  const Array& given = indices_of("one_hot", input);
  if (num_classes == -1) {
    const Array distinct = to_contiguous(given.without_repeats());
    const auto labels = values_of(distinct);
    require(!labels.empty(), "one_hot: the input is empty, so num_classes must be given");
    num_classes = std::clamp<int64_t>(std::ranges::max(labels), 0, std::numeric_limits<int64_t>::max() - 1) + 1;
  }
  const Shape shape = join(given.shape, {num_classes});
  check_shape("one_hot", shape);
  require_room(shape.numel() * sizeof(int64_t));
  const Array indices = to_contiguous(given);
  const auto labels = values_of(indices);
  for (const int64_t label : labels) {
    require(label >= 0 && label < num_classes, "one_hot: the input holds the class {}, but the {} classes are 0 to {}",
            label, num_classes, num_classes - 1);
  }
  const Array result = filled(shape, 0, DType::Int64);
  auto* out = result.write<int64_t>();
  for (int64_t i = 0; i < std::ssize(labels); ++i) out[(i * num_classes) + labels[i]] = 1;
  return wrap(result);
}

}  // namespace kiln
