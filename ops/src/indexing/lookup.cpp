#include <kiln/ops/arithmetic.h>
#include <kiln/ops/creation.h>
#include <kiln/ops/indexing.h>

#include <algorithm>
#include <functional>
#include <limits>

#include "array_math.h"
#include "dispatch.h"
#include "indexing/picks.h"
#include "indexing/scatter.h"
#include "linear_map.h"

namespace kiln {
namespace {

std::span<const int64_t> values_of(const Array& indices) {
  return {indices.read<int64_t>(), static_cast<size_t>(indices.numel())};
}

Array indices_of(const char* op, const Array& array) {
  require(array.dtype == DType::Int64, "{}: the indices must be int64, but are {}; convert them with to()", op,
          array.dtype);
  return array;
}

Array checked_indices(const char* op, const Array& index, const Shape& shape, int64_t axis) {
  Array indices = to_contiguous(indices_of(op, index));
  for (const int64_t value : values_of(indices)) {
    require(value >= 0 && value < shape[axis], "{}: index {} is outside dimension {} of shape {}", op, value, axis,
            shape);
  }
  return indices;
}

constexpr int64_t kNoIndex = -1;

/// `choices` lays out the contiguous `indices` in the shape of `part`.
void pick(const Array& part, const Array& whole, const Array& indices, const Array& choices, int64_t axis) {
  dispatch(whole.dtype, [&]<class T> {
    const T* in = whole.read<T>();
    T* out = part.write<T>();
    const auto* index = indices.read<int64_t>();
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
void add_back(const Array& gradient, const Array& whole, const Array& indices, const Array& choices, int64_t axis,
              int64_t withheld) {
  const Array part = to_dtype(gradient, whole.dtype);
  dispatch_float(whole.dtype, [&]<class T> {
    const T* in = part.read<T>();
    T* out = whole.write<T>();
    const auto* index = indices.read<int64_t>();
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

/// Takes a part out of a whole or, transposed, adds it into zeros. Its second input holds the indices along `axis`: one
/// for each element of the part, or for each of its slices.
struct Pick final : autograd::Operator {
  Pick(const char* op, const Shape& of_whole, int64_t its_axis, bool slices)
      : Operator(op), whole(of_whole), axis(its_axis), by_slices(slices) {}

  Array forward(autograd::Forward& call) override {
    const Array& x = call.input(0);
    Array result = is_transposed ? filled(whole, 0, x.dtype) : part_for(x, call.input(1));
    require_room(result.storage->bytes());
    const Array indices = checked_indices(name, call.take(1), whole, axis);
    is_transposed ? add_back(x, result, indices, choices(x, indices), axis, kNoIndex)
                  : pick(result, x, indices, choices(result, indices), axis);
    // Indices that can change unseen would be used unchecked. Those of slices may be refilled, and the graph run again.
    const bool needs_own = indices.storage->pinned() || (by_slices && !indices.is_disposable());
    if (call.records()) call.save_input(1, needs_own ? clone(indices) : indices);
    return result;
  }

  void backward(autograd::Backward& pass) const override {
    if (is_transposed) return vjp(pass);
    add_back(pass.grad(), pass.total(0), pass.input(1), choices(pass.grad(), pass.input(1)), axis, withheld);
  }

  void vjp(autograd::Backward& pass) const override {
    Pick other(name, whole, axis, by_slices);
    other.is_transposed = !is_transposed;
    const Tensor indices = pass.tracked_input(1);
    Tensor dy = pass.tracked_grad();
    if (withheld != kNoIndex) dy = masked_fill(std::move(dy), indices.reshape({indices.numel(), 1}) == withheld, 0);
    pass.set(0, call(other, std::move(dy), indices));
  }

  /// Slices keep the order of the axes in memory.
  Array part_for(const Array& x, const Array& indices) const {
    if (!by_slices) return Array::empty(indices.shape, x.dtype);
    Shape shape = whole;
    shape[axis] = indices.numel();
    check_shape(name, shape);
    return Array::strided(shape, strides_in_order(shape, axes_by_stride(x.shape, x.strides)), x.dtype);
  }

  Array choices(const Array& part, const Array& indices) const {
    return by_slices ? choices_along(part, axis) : indices;
  }

  Shape whole;
  int64_t axis;
  bool by_slices;
  bool is_transposed = false;
  int64_t withheld = kNoIndex;  ///< A row of a matrix that gets no gradient.
};

struct Flip {
  Array apply(const Array& x) const {
    Array result = Array::like(x);
    copy(result, x.reversed(axes));
    return result;
  }
  Array transposed(const Array& dy, const Shape& /*input*/) const { return apply(dy); }

  Shape axes;
};

}  // namespace

Tensor embedding(const Tensor& input, const Tensor& weight, const EmbeddingOptions& options) {
  constexpr const char* kOp = "embedding";
  const Shape table = array_of(kOp, weight).shape;
  require(table.size() == 2, "embedding: weight must be [num_embeddings, embedding_dim], but has shape {}", table);
  const Shape shape = array_of(kOp, input).shape;
  Pick rows(kOp, table, 0, true);
  if (const auto row = options.padding_idx) {
    require(*row >= -table[0] && *row < table[0], "embedding: padding_idx {} is outside the {} rows of weight", *row,
            table[0]);
    rows.withheld = *row < 0 ? *row + table[0] : *row;
  }
  return call(rows, weight, input).reshape(join(shape, {table[1]}));
}

Tensor index_select(const Tensor& input, int64_t dim, const Tensor& index) {
  constexpr const char* kOp = "index_select";
  const Shape shape = array_of(kOp, input).shape;
  require(!shape.empty() && array_of(kOp, index).rank() <= 1,
          "index_select: the input must have a dimension and index at most one, but their shapes are {} and {}", shape,
          index.shape());
  return call(Pick(kOp, shape, wrap_axis(kOp, dim, shape.size()), true), input, index);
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
  return call(autograd::Linear("flip", Flip{axes}), input);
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
  return call(Pick(kOp, whole.shape, axis, false), input, index);
}

Tensor scatter_into_zeros(const Tensor& values, int64_t axis, const Tensor& index, const Shape& shape) {
  Pick scatter("scatter", shape, axis, false);
  scatter.is_transposed = true;
  return call(scatter, values, index);
}

Tensor one_hot(const Tensor& input, int64_t num_classes) {
  const Array given = indices_of("one_hot", array_of("one_hot", input));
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
