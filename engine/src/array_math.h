#pragma once

#include "array.h"

/// The few kernels that everything above needs, autograd included.
namespace kiln {

/// The one whose elements lie closest together in memory.
int64_t innermost_axis(const Array& array);

void fill(const Array& to, Scalar value);
Array filled(const Shape& shape, Scalar value, DType dtype = DType::Float32);

/// Broadcasts and converts as needed. The two may overlap.
void copy(const Array& to, const Array& from);
/// A dense copy with the same order of axes in memory.
Array clone(const Array& array);

/// Each of these returns its argument if that already is as asked.
Array to_dtype(const Array& array, DType dtype);
Array to_strides(const Array& array, const Shape& strides);
Array to_contiguous(const Array& array);
Array to_channels_last(const Array& array);
Array to_dense(const Array& array);
/// bfloat16 as float32, and any other type as it is.
inline Array widened(const Array& array) { return to_dtype(array, widened(array.dtype)); }
/// As bfloat16, for reading. For as long as anything holds the copy and `array` is unchanged, each call gives the same
/// one. So a weight is rounded once a step, however often it is used.
Array narrowed(const Array& array);
/// With these strides, and in a storage that nothing else sees.
Array to_writable(Array array, const Shape& strides);
/// `array`, or a copy if writing to `target` element by element could change elements of it that are still to be read.
Array apart_from(const Array& array, const Array& target);

/// to += from, for floating-point arrays. The two may overlap. An element that `to` repeats gets all of its terms.
void add_into(const Array& to, const Array& from);
/// to = from * factor, for floating-point arrays. The two may be the same, but not overlap otherwise.
void multiply_into(const Array& to, const Array& from, double factor);
/// Sums over the axes along which `shape` would be broadcast. Integers add up as int64.
Array sum_to(const Array& array, const Shape& shape);

}  // namespace kiln
