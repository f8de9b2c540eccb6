#include <kiln/ops/arithmetic.h>
#include <kiln/ops/creation.h>
#include <kiln/ops/indexing.h>

#include <algorithm>
#include <limits>

#include "array_math.h"
#include "indexing/places.h"
#include "linear_map.h"

namespace kiln {
namespace {

using Each = Places::Each;

std::span<const int64_t> values_of(const Array& indices) {
  return {indices.read<int64_t>(), static_cast<size_t>(indices.numel())};
}

struct Flip {
  static bool takes_bfloat16(const Array& /*x*/) { return true; }

  Array apply(const Array& x) const {
    Array result = Array::like(x);
    copy(result, x.numel() > 1 ? x.reversed(axes) : x);
    return result;
  }
  Array transposed(const Array& dy, const Shape& /*input*/) const { return apply(dy); }

  onnx::Value to_onnx(onnx::Call& c) const {
    onnx::Value x = c.input(0);
    for (const int64_t axis : axes) x = c.slice(x, axis, -1, -INT64_MAX, -1);
    return x;
  }

  Shape axes;
};

}  // namespace

Tensor embedding(const Tensor& input, const Tensor& weight, const EmbeddingOptions& options) {
  constexpr const char* kOp = "embedding";
  const Shape table = array_of(kOp, weight).shape;
  require(table.size() == 2, "embedding: weight must be [num_embeddings, embedding_dim], but has shape {}", table);
  const Shape shape = array_of(kOp, input).shape;
  std::optional<int64_t> withheld;
  if (const auto row = options.padding_idx) {
    require(*row >= -table[0] && *row < table[0], "embedding: padding_idx {} is outside the {} rows of weight", *row,
            table[0]);
    withheld = *row < 0 ? *row + table[0] : *row;
  }
  return pick({kOp, table, 0, Each::Slice}, weight, input, withheld).reshape(join(shape, {table[1]}));
}

Tensor index_select(const Tensor& input, int64_t dim, const Tensor& index) {
  constexpr const char* kOp = "index_select";
  const Shape shape = array_of(kOp, input).shape;
  if (shape.empty() && array_of(kOp, index).numel() == 1) return index_select(input.unsqueeze(0), dim, index).squeeze();
  require(!shape.empty() && array_of(kOp, index).rank() <= 1,
          "index_select: the input must have a dimension and index at most one, but their shapes are {} and {}", shape,
          index.shape());
  return pick({kOp, shape, wrap_axis(kOp, dim, shape.size()), Each::Slice}, input, index);
}

Tensor flip(const Tensor& input, const IntOrList& dims) {
  const Array& array = array_of("flip", input);
  std::array<bool, Shape::kMaxRank> is_flipped{};
  Shape axes;
  for (const int64_t dim : dims) {
    const int64_t axis = wrap_axis("flip", dim, array.rank());
    require(!std::exchange(is_flipped[axis], true), "flip: {} names a dimension twice", dims);
    if (array.rank() > 0) axes.push_back(axis);
  }
  return call(autograd::Linear("flip", Flip{axes}), input);
}

Tensor gather(const Tensor& input, int64_t dim, const Tensor& index) {
  constexpr const char* kOp = "gather";
  const Array& whole = array_of(kOp, input);
  const Shape shape = array_of(kOp, index).shape;
  const int64_t axis = wrap_axis(kOp, dim, whole.rank());
  // A tensor without dimensions counts as a vector.
  if (shape.empty() && whole.rank() <= 1) return gather(input, dim, index.unsqueeze(0)).squeeze();
  if (whole.rank() == 0) return gather(input.unsqueeze(0), dim, index);
  bool fits = shape.size() == whole.rank();
  for (int64_t i = 0; fits && i < shape.size(); ++i) fits = i == axis || shape[i] <= whole.shape[i];
  require(fits,
          "gather: index must have the input's dimensions and be no larger outside dimension {}, but is {} for {}", dim,
          shape, whole.shape);
  return pick({kOp, whole.shape, axis, Each::Element}, input, index);
}

Tensor take_along_dim(const Tensor& input, const Tensor& indices, std::optional<int64_t> dim) {
  constexpr const char* kOp = "take_along_dim";
  Shape whole = array_of(kOp, input).shape;
  Shape part = array_of(kOp, indices).shape;
  if (!dim) return take_along_dim(input.flatten(), indices.flatten(), 0);
  require(whole.size() == part.size() && !whole.empty(),
          "take_along_dim: the input and the indices must have as many dimensions, and at least one, but their shapes "
          "are {} and {}",
          whole, part);
  const int64_t axis = wrap_axis(kOp, *dim, whole.size());
  const Tensor index = wrapped_indices(kOp, indices, whole, axis);
  whole[axis] = part[axis];
  whole = part = broadcast_shapes(kOp, whole, part);
  whole[axis] = input.size(axis);
  return pick({kOp, whole, axis, Each::Element}, input.expand(whole), index.expand(part));
}

Tensor one_hot(const Tensor& input, int64_t num_classes) {
  const Array given = array_of("one_hot", input);
  require(given.dtype == DType::Int64, "one_hot: the indices must be int64, but are {}; convert them with to()",
          given.dtype);
  if (num_classes == -1) {
    onnx::require_constant("one_hot", input, "needs num_classes to have an ONNX form");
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
  return onnx::noted("one_hot", {&input}, wrap(result),
                     [&](onnx::Call& c) { return c.value_of(input.unsqueeze(-1) == arange(num_classes)); });
}

}  // namespace kiln
