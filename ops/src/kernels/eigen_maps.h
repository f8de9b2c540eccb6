#pragma once

#define EIGEN_DONT_PARALLELIZE  // The reference kernels split their own work.
#include <Eigen/Core>

#include "array.h"

/// How the reference kernels see arrays.
namespace kiln {

template <class T>
using Matrix = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
template <class T>
using Table = Eigen::Array<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
template <class T>
using Row = Eigen::Array<T, 1, Eigen::Dynamic>;

/// A dense array's memory in rows of `width`. Those of a channels-last array are its pixels.
template <class T>
Eigen::Map<const Table<T>> rows_of(const Array& array, int64_t width) {
  return {array.read<T>(), width == 0 ? 0 : array.numel() / width, width};
}

template <class T>
Eigen::Map<Table<T>> writable_rows_of(const Array& array, int64_t width) {
  return {array.write<T>(), width == 0 ? 0 : array.numel() / width, width};
}

}  // namespace kiln
