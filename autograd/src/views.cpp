#include <kiln/tensor.h>

#include <algorithm>

#include "array_math.h"
#include "recorder.h"

namespace kiln {
namespace {

using autograd::Backward;
using autograd::Recorder;

/// `view` is what `pick` gives for the array of `source`, or a copy if it gives nothing.
template <class Pick, class Gradient>
Tensor make_view(std::string_view op, const Tensor& source, Array view, const Pick& pick, Gradient backward) {
  // A view of a tensor in the graph that is made with the graph off is as good as detached.
  const bool follows_base =
      view.storage == array_of(op, source).storage && (is_grad_enabled() || !source.requires_grad());
  Tensor result = Recorder(Recorder::View(), op, source).finish(std::move(view), std::move(backward));
  TensorImpl& impl = *TensorImpl::of(op, result);
  if (impl.node) impl.node->view = pick;
  if (follows_base) {
    const auto& parent = TensorImpl::of(op, source);
    impl.base = parent->base ? parent->base : parent;
    impl.rewrites = impl.base->rewrites;
  }
  return result;
}

/// For a view that `pick` makes of all of an array. `undo` turns its gradient into that of `source`.
template <class Pick, class Undo>
Tensor all_of(std::string_view op, const Tensor& source, Pick pick, Undo undo) {
  return make_view(op, source, pick(array_of(op, source)), pick,
                   [undo](Backward& pass) { pass.set(0, undo(pass.grad())); });
}

/// For a view that `pick` cuts out of an array.
template <class Pick>
Tensor part_of(std::string_view op, const Tensor& source, Pick pick) {
  return make_view(op, source, pick(array_of(op, source)), pick,
                   [pick](Backward& pass) { add_into(pick(pass.total(0)), pass.grad()); });
}

Tensor reshaped(std::string_view op, const Tensor& source, const Shape& shape) {
  const Array& array = array_of(op, source);
  const auto pick = [shape](const Array& whole) {
    const auto strides = view_strides(whole.shape, whole.strides, shape);
    return strides ? std::optional(whole.as_strided(shape, *strides, whole.offset)) : std::nullopt;
  };
  return make_view(op, source, array.reshape(shape), pick,
                   [before = array.shape](Backward& pass) { pass.set(0, pass.grad().reshape(before)); });
}

int64_t existing_axis(std::string_view op, const Array& array, int64_t dim) {
  require(array.rank() > 0, "{}: the tensor has no dimensions", op);
  return wrap_axis(op, dim, array.rank());
}

}  // namespace

Tensor Tensor::reshape(const Shape& shape) const {
  const Array& array = array_of("reshape", *this);
  Shape sizes = shape;
  int64_t* open = std::ranges::find(sizes, -1);
  if (open != sizes.end()) *open = 1;
  require(std::ranges::all_of(sizes, [](int64_t size) { return size >= 0; }),
          "reshape: only one size may be -1 and none lower, but the shape is {}", shape);
  check_shape("reshape", sizes);
  if (open != sizes.end()) {
    require(sizes.numel() > 0, "reshape: the -1 in {} could be any size", shape);
    *open = array.numel() / sizes.numel();
  }
  require(sizes.numel() == array.numel(), "reshape: shape {} does not fit the {} elements of a tensor of shape {}",
          shape, array.numel(), array.shape);
  return reshaped("reshape", *this, sizes);
}

Tensor Tensor::flatten(int64_t start_dim, int64_t end_dim) const {
  const Shape& sizes = array_of("flatten", *this).shape;
  const int64_t first = wrap_axis("flatten", start_dim, sizes.size());
  const int64_t last = wrap_axis("flatten", end_dim, sizes.size());
  require(first <= last, "flatten: start_dim {} comes after end_dim {} in shape {}", start_dim, end_dim, sizes);
  if (sizes.empty()) return reshaped("flatten", *this, {1});
  Shape flat = sizes.slice(0, first);
  flat.push_back(sizes.slice(first, last + 1).numel());
  return reshaped("flatten", *this, join(flat, sizes.slice(last + 1, sizes.size())));
}

Tensor Tensor::permute(const Shape& dims) const {
  const Array& array = array_of("permute", *this);
  require(dims.size() == array.rank(), "permute: {} must list every dimension of shape {}", dims, array.shape);
  Shape axes = dims;
  Shape inverse = Shape::filled(dims.size(), -1);
  for (int64_t i = 0; i < dims.size(); ++i) {
    axes[i] = wrap_axis("permute", dims[i], array.rank());
    require(inverse[axes[i]] < 0, "permute: {} names a dimension twice", dims);
    inverse[axes[i]] = i;
  }
  return all_of(
      "permute", *this, [axes](const Array& whole) { return whole.permute(axes); },
      [inverse](const Array& grad) { return grad.permute(inverse); });
}

Tensor Tensor::transpose(int64_t dim0, int64_t dim1) const {
  const Array& array = array_of("transpose", *this);
  const int64_t a = wrap_axis("transpose", dim0, array.rank());
  const int64_t b = wrap_axis("transpose", dim1, array.rank());
  const auto swapped = [a, b](const Array& whole) { return whole.transpose(a, b); };
  return all_of("transpose", *this, swapped, swapped);
}

Tensor Tensor::t() const {
  require(dim() <= 2, "t: the tensor must have at most 2 dimensions, but has shape {}", shape());
  return transpose(0, -1);
}

Tensor Tensor::squeeze() const {
  Shape sizes;
  for (const int64_t size : array_of("squeeze", *this).shape) {
    if (size != 1) sizes.push_back(size);
  }
  return reshaped("squeeze", *this, sizes);
}

Tensor Tensor::squeeze(int64_t dim) const {
  Shape sizes = array_of("squeeze", *this).shape;
  const int64_t axis = wrap_axis("squeeze", dim, sizes.size());
  if (!sizes.empty() && sizes[axis] == 1) sizes.erase(axis);
  return reshaped("squeeze", *this, sizes);
}

Tensor Tensor::unsqueeze(int64_t dim) const {
  Shape sizes = array_of("unsqueeze", *this).shape;
  require(sizes.size() < Shape::kMaxRank, "unsqueeze: a tensor has at most {} dimensions, and the shape is already {}",
          Shape::kMaxRank, sizes);
  sizes.insert(wrap_axis("unsqueeze", dim, sizes.size() + 1), 1);
  return reshaped("unsqueeze", *this, sizes);
}

Tensor Tensor::expand(const Shape& shape) const {
  const Array& array = array_of("expand", *this);
  const int64_t added = shape.size() - array.rank();
  require(added >= 0, "expand: {} has fewer dimensions than the tensor's shape {}", shape, array.shape);
  Shape sizes = shape;
  for (int64_t axis = 0; axis < array.rank(); ++axis) {
    int64_t& size = sizes[added + axis];
    if (size == -1) size = array.shape[axis];
    require(size == array.shape[axis] || array.shape[axis] == 1,
            "expand: only sizes of 1 can grow, but the shape is {} and the target {}", array.shape, shape);
  }
  check_shape("expand", sizes);
  return all_of(
      "expand", *this, [sizes](const Array& whole) { return whole.expand(sizes); },
      [](const Array& grad) { return grad; });
}

Tensor Tensor::slice(int64_t dim, int64_t start, int64_t end, int64_t step) const {
  const Array& array = array_of("slice", *this);
  const int64_t axis = existing_axis("slice", array, dim);
  require(step > 0, "slice: step must be positive, but is {}", step);
  const int64_t size = array.shape[axis];
  const auto place = [size](int64_t index) { return std::clamp<int64_t>(index < 0 ? index + size : index, 0, size); };
  const int64_t first = place(start);
  const int64_t length = place(end) > first ? ((place(end) - first - 1) / step) + 1 : 0;
  return part_of("slice", *this, [=](const Array& whole) { return whole.slice(axis, first, length, step); });
}

Tensor Tensor::narrow(int64_t dim, int64_t start, int64_t length) const {
  const Array& array = array_of("narrow", *this);
  const int64_t size = array.shape[existing_axis("narrow", array, dim)];
  const int64_t first = start < 0 ? start + size : start;
  require(first >= 0 && length >= 0 && length <= size - first,
          "narrow: {} elements from {} do not fit in dimension {} of shape {}", length, start, dim, array.shape);
  return slice(dim, first, first + length);
}

Tensor Tensor::select(int64_t dim, int64_t index) const {
  const Array& array = array_of("select", *this);
  const int64_t axis = existing_axis("select", array, dim);
  const int64_t size = array.shape[axis];
  require(index >= -size && index < size, "select: index {} is outside dimension {} of shape {}", index, dim,
          array.shape);
  const int64_t position = index < 0 ? index + size : index;
  return part_of("select", *this, [=](const Array& whole) { return whole.select(axis, position); });
}

}  // namespace kiln
