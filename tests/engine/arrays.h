#pragma once

#include <numeric>
#include <vector>

#include "array_math.h"
#include "dispatch.h"

namespace kiln {

using Values = std::vector<double>;

/// 0, 1, 2 and so on.
inline Array counting(const Shape& shape, DType dtype = DType::Float32) {
  const Array array = Array::empty(shape, DType::Float64);
  std::iota(array.write<double>(), array.write<double>() + array.numel(), 0);
  return to_dtype(array, dtype);
}

/// The elements in the order of their indices, found without the kernels under test.
inline Values values_of(const Array& array) {
  Values values(static_cast<size_t>(array.numel()));
  dispatch(array.dtype, [&]<class T> {
    const T* data = array.read<T>();
    for (size_t i = 0; i < values.size(); ++i) {
      int64_t at = 0;
      auto rest = static_cast<int64_t>(i);
      for (int64_t axis = array.rank() - 1; axis >= 0; rest /= array.shape[axis--]) {
        at += rest % array.shape[axis] * array.strides[axis];
      }
      values[i] = static_cast<double>(data[at]);
    }
  });
  return values;
}

}  // namespace kiln
