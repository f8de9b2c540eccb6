#include <kiln/ops/arithmetic.h>
#include <kiln/ops/creation.h>
#include <kiln/ops/indexing.h>

#include <algorithm>
#include <limits>

#include "array_math.h"
#include "dispatch.h"
#include "elementwise.h"
#include "indexing/axis_map.h"
#include "parallel.h"
#include "recorder.h"

namespace kiln {
namespace {

std::span<const int64_t> values_of(const Array& indices) {
  return {indices.read<int64_t>(), static_cast<size_t>(indices.numel())};
}

Array contiguous_indices(const char* op, const Tensor& index) {
  const Array& array = array_of(op, index);
  require(array.dtype == DType::Int64, "{}: the indices must be int64, but are {}; convert them with to()", op,
          array.dtype);
  return to_contiguous(array);
}

Array checked_indices(const char* op, const Tensor& index, const Shape& shape, int64_t axis) {
  Array indices = contiguous_indices(op, index);
  for (const int64_t value : values_of(indices)) {
    require(value >= 0 && value < shape[axis], "{}: index {} is outside dimension {} of shape {}", op, value, axis,
            shape);
  }
  return indices;
}

AxisMap picking(const char* op, const Tensor& index, const Shape& shape, int64_t axis) {
  const Array indices = checked_indices(op, index, shape, axis);
  AxisMap map(axis, shape[axis]);
  for (const int64_t value : values_of(indices)) map.pick(value);
  return map;
}

/// Calls `visit(position in indices, position in whole)` for each index. `indices` is contiguous.
template <class Visit>
void for_each_gathered(const Array& indices, const Array& whole, int64_t axis, const Visit& visit) {
  Array beside = whole.as_strided(indices.shape, whole.strides, 0);
  const int64_t stride = std::exchange(beside.strides[axis], 0);
  const auto* index = indices.read<int64_t>();
  for_each_run(std::array<const Array*, 2>{&indices, &beside}, [&](const Run& run) {
    for (int64_t i = 0; i < run.length; ++i) {
      visit(run.start[0] + i, run.start[1] + (i * run.step[1]) + (index[run.start[0] + i] * stride));
    }
  });
}

Array scatter_added(const Array& values, const Array& indices, const Shape& shape, int64_t axis) {
  Array result = filled(shape, 0, values.dtype);
  dispatch_float(values.dtype, [&]<class T> {
    const T* in = values.read<T>();
    T* out = result.write<T>();
    const SerialScope serial;  // Indices may repeat.
    for_each_gathered(indices, result, axis, [&](int64_t from, int64_t to) { out[to] += in[from]; });
  });
  return result;
}

}  // namespace

Tensor embedding(const Tensor& input, const Tensor& weight, const EmbeddingOptions& options) {
  constexpr const char* kOp = "embedding";
  const Shape table = array_of(kOp, weight).shape;
  require(table.size() == 2, "embedding: weight must be [num_embeddings, embedding_dim], but has shape {}", table);
  std::vector<AxisMap> maps;
  maps.push_back(picking(kOp, input, table, 0));
  if (const auto row = options.padding_idx) {
    require(*row >= -table[0] && *row < table[0], "embedding: padding_idx {} is outside the {} rows of weight", *row,
            table[0]);
    maps[0].withhold_gradient_from(*row < 0 ? *row + table[0] : *row);
  }
  return remap(kOp, weight, std::move(maps)).reshape(join(input.shape(), {table[1]}));
}

Tensor index_select(const Tensor& input, int64_t dim, const Tensor& index) {
  constexpr const char* kOp = "index_select";
  const Shape shape = array_of(kOp, input).shape;
  require(!shape.empty() && array_of(kOp, index).rank() <= 1,
          "index_select: the input must have a dimension and index at most one, but their shapes are {} and {}", shape,
          index.shape());
  return remap(kOp, input, {picking(kOp, index, shape, wrap_axis(kOp, dim, shape.size()))});
}

Tensor flip(const Tensor& input, const IntOrList& dims) {
  const Shape shape = array_of("flip", input).shape;
  std::array<bool, Shape::kMaxRank> is_flipped{};
  std::vector<AxisMap> maps;
  for (const int64_t dim : dims) {
    const int64_t axis = wrap_axis("flip", dim, shape.size());
    require(!std::exchange(is_flipped[axis], true), "flip: {} names a dimension twice", dims);
    if (input.numel() <= 1) continue;
    AxisMap& map = maps.emplace_back(axis, shape[axis]);
    for (int64_t i = shape[axis] - 1; i >= 0; --i) map.pick(i);
  }
  return remap("flip", input, std::move(maps));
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
  const Array indices = checked_indices(kOp, index, whole.shape, axis);
  Array result = Array::empty(shape, whole.dtype);
  dispatch(whole.dtype, [&]<class T> {
    const T* in = whole.read<T>();
    T* out = result.write<T>();
    for_each_gathered(indices, whole, axis, [&](int64_t to, int64_t from) { out[to] = in[from]; });
  });
  autograd::Recorder record(kOp, {&input});
  record.save({indices});
  return record.finish(std::move(result), [axis, before = whole.shape](autograd::Backward& pass) {
    pass.set(0, scatter_added(to_contiguous(pass.grad()), pass.saved(0), before, axis));
  });
}

Tensor one_hot(const Tensor& input, int64_t num_classes) {
  const Array indices = contiguous_indices("one_hot", input);
  const auto labels = values_of(indices);
  if (num_classes == -1) {
    require(!labels.empty(), "one_hot: the input is empty, so num_classes must be given");
    num_classes = std::clamp<int64_t>(std::ranges::max(labels), 0, std::numeric_limits<int64_t>::max() - 1) + 1;
  }
  const Shape shape = join(indices.shape, {num_classes});
  check_shape("one_hot", shape);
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
