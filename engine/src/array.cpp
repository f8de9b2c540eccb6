#include "array.h"

#include "array_math.h"
#include "require.h"

namespace kiln {

Array Array::strided(const Shape& shape, const Shape& strides, DType dtype) {
  check_shape("tensor", shape);
  int64_t extent = 1;
  for (int64_t axis = 0; axis < shape.size(); ++axis) extent += (shape[axis] - 1) * strides[axis];
  const size_t bytes = shape.numel() == 0 ? 0 : static_cast<size_t>(extent) * size_of(dtype);
  return {std::make_shared<Storage>(bytes), dtype, shape, strides};
}

Array Array::empty(const Shape& shape, DType dtype) {
  check_shape("tensor", shape);
  return strided(shape, contiguous_strides(shape), dtype);
}

Array Array::channels_last(const Shape& shape, DType dtype) {
  check_shape("tensor", shape);
  return strided(shape, channels_last_strides(shape), dtype);
}

Array Array::like(const Array& other, DType dtype) {
  return strided(other.shape, strides_in_order(other.shape, axes_by_stride(other.shape, other.strides)), dtype);
}

void Array::refuse_dtype(DType wanted) const { fail("a kernel for {} was given {}", wanted, dtype); }

bool Array::has_strides(const Shape& other) const {
  for (int64_t axis = 0; axis < rank(); ++axis) {
    if (shape[axis] > 1 && strides[axis] != other[axis]) return numel() == 0;
  }
  return true;
}

bool Array::is_contiguous() const {
  int64_t step = 1;
  for (int64_t axis = rank() - 1; axis >= 0; step *= shape[axis--]) {
    if (shape[axis] > 1 && strides[axis] != step) return numel() == 0;
  }
  return true;
}

bool Array::is_dense() const {
  return is_contiguous() || has_strides(strides_in_order(shape, axes_by_stride(shape, strides)));
}

bool Array::covers_storage() const {
  return offset == 0 && static_cast<size_t>(numel()) * size_of(dtype) == storage->bytes() && is_dense();
}

bool Array::has_repeats() const {
  for (int64_t axis = 0; axis < rank(); ++axis) {
    if (shape[axis] > 1 && strides[axis] == 0) return true;
  }
  return false;
}

bool Array::may_overlap() const {
  if (is_contiguous()) return false;
  const Shape axes = axes_by_stride(shape, strides);
  int64_t extent = 1;
  for (int64_t i = rank() - 1; i >= 0; --i) {
    if (shape[axes[i]] > 1 && strides[axes[i]] < extent) return true;
    extent += (shape[axes[i]] - 1) * strides[axes[i]];
  }
  return false;
}

Array Array::as_strided(const Shape& new_shape, const Shape& new_strides, int64_t new_offset) const {
  return {storage, dtype, new_shape, new_strides, new_offset};
}

Array Array::permute(const Shape& axes) const {
  Array view = *this;
  for (int64_t i = 0; i < rank(); ++i) {
    view.shape[i] = shape[axes[i]];
    view.strides[i] = strides[axes[i]];
  }
  return view;
}

Array Array::transpose(int64_t a, int64_t b) const {
  Array view = *this;
  std::swap(view.shape[a], view.shape[b]);
  std::swap(view.strides[a], view.strides[b]);
  return view;
}

Array Array::slice(int64_t axis, int64_t start, int64_t length, int64_t step) const {
  Array view = *this;
  view.shape[axis] = length;
  if (length > 1) view.strides[axis] *= step;
  if (view.numel() > 0) view.offset += start * strides[axis];
  return view;
}

Array Array::select(int64_t axis, int64_t index) const {
  Array view = slice(axis, index, 1);
  view.shape.erase(axis);
  view.strides.erase(axis);
  return view;
}

Array Array::unsqueeze(int64_t axis) const {
  Array view = *this;
  view.shape.insert(axis, 1);
  view.strides.insert(axis, axis < rank() ? shape[axis] * strides[axis] : 1);
  return view;
}

Array Array::expand(const Shape& new_shape) const {
  Shape new_strides = Shape::filled(new_shape.size(), 0);
  const int64_t added = new_shape.size() - rank();
  for (int64_t axis = 0; axis < rank(); ++axis) {
    if (shape[axis] == new_shape[added + axis]) new_strides[added + axis] = strides[axis];
  }
  return as_strided(new_shape, new_strides, offset);
}

Array Array::reversed(const Shape& axes) const {
  Array view = *this;
  for (const int64_t axis : axes) view = view.slice(axis, shape[axis] - 1, shape[axis], -1);
  return view;
}

Array Array::without_repeats() const {
  Array view = *this;
  for (int64_t axis = 0; axis < rank(); ++axis) {
    if (shape[axis] > 1 && strides[axis] == 0) view.shape[axis] = 1;
  }
  return view;
}

Array Array::reshape(const Shape& new_shape) const {
  if (const auto new_strides = view_strides(shape, strides, new_shape))
    return as_strided(new_shape, *new_strides, offset);
  return to_contiguous(*this).as_strided(new_shape, contiguous_strides(new_shape), 0);
}

}  // namespace kiln
