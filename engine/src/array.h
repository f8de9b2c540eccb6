#pragma once

#include <kiln/dtype.h>
#include <kiln/shape.h>

#include <memory>

#include "reals.h"
#include "shapes.h"
#include "storage.h"

namespace kiln {

/// A strided view of a Storage: a tensor without its place in the autograd graph. Kernels take and return these.
/// Copies share the values. The view functions trust their arguments.
struct Array {
  std::shared_ptr<Storage> storage;
  DType dtype = DType::Float32;
  Shape shape;
  Shape strides;  ///< In elements. Negative only after `reversed`.
  int64_t offset = 0;

  /// These four are uninitialized.
  static Array empty(const Shape& shape, DType dtype = DType::Float32);
  static Array strided(const Shape& shape, const Shape& strides, DType dtype);
  static Array channels_last(const Shape& shape, DType dtype = DType::Float32);
  /// With its axes in memory in the order of `other`'s.
  static Array like(const Array& other, DType dtype);
  static Array like(const Array& other) { return like(other, other.dtype); }

  bool defined() const { return storage != nullptr; }
  int64_t rank() const { return shape.size(); }
  int64_t numel() const { return shape.numel(); }

  /// Whether the strides are these, axes of size 1 aside.
  bool has_strides(const Shape& other) const;
  bool is_contiguous() const;
  bool is_channels_last() const { return rank() >= 2 && has_strides(channels_last_strides(shape)); }
  /// Without gaps or overlaps, in any order of axes.
  bool is_dense() const;
  bool covers_storage() const;
  bool has_repeats() const;
  /// Whether the axes interleave in memory, as those of sliding windows do, so that elements may share a place.
  bool may_overlap() const;
  /// Whether nothing else can see the values, so that a kernel may write its result over them.
  bool is_disposable() const { return storage.use_count() == 1 && !storage->pinned() && covers_storage(); }

  /// These two throw unless `T` is the type of the elements.
  template <Element T>
  const T* read() const {
    require_dtype(dtype_of<T>());
    return reinterpret_cast<const T*>(read_bytes());
  }
  template <Element T>
  T* write() const {
    require_dtype(dtype_of<T>());
    return reinterpret_cast<T*>(write_bytes());
  }
  /// The same for float32 and bfloat16 alike.
  ConstReals read_reals() const {
    require_dtype(is_real(dtype) ? dtype : DType::Float32);
    return {read_bytes(), dtype};
  }
  Reals write_reals() const {
    require_dtype(is_real(dtype) ? dtype : DType::Float32);
    return {write_bytes(), dtype};
  }
  /// Null for an undefined array, which is how kernels get an optional argument.
  const std::byte* read_bytes() const { return defined() ? storage->read() + byte_offset() : nullptr; }
  std::byte* write_bytes() const { return defined() ? storage->write() + byte_offset() : nullptr; }

  /// Runs a pending computation, and leaves packed values as they are.
  void materialize() const {
    if (defined() && storage->pending()) storage->read();
  }

  Array as_strided(const Shape& new_shape, const Shape& new_strides, int64_t new_offset) const;
  Array permute(const Shape& axes) const;
  Array transpose(int64_t a, int64_t b) const;
  Array slice(int64_t axis, int64_t start, int64_t length, int64_t step = 1) const;
  Array select(int64_t axis, int64_t index) const;
  Array unsqueeze(int64_t axis) const;
  Array expand(const Shape& new_shape) const;
  /// Backwards along some axes. Only `copy` and `add_into` can read the result.
  Array reversed(const Shape& axes) const;
  /// With a size of 1 for each axis that repeats its elements.
  Array without_repeats() const;
  /// A view where the strides allow it, else a copy.
  Array reshape(const Shape& new_shape) const;

 private:
  void require_dtype(DType wanted) const {
    if (dtype != wanted && defined()) refuse_dtype(wanted);
  }
  [[noreturn]] void refuse_dtype(DType wanted) const;
  int64_t byte_offset() const { return offset == 0 ? 0 : offset * static_cast<int64_t>(size_of(dtype)); }
};

}  // namespace kiln
