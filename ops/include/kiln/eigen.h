#pragma once

// Views between tensors and Eigen's matrices, without a copy. kiln.h leaves this header out, since it needs Eigen.

#include <kiln/error.h>
#include <kiln/ops/creation.h>

#include <Eigen/Core>
#include <memory>
#include <type_traits>

namespace kiln {

/// A tensor over the memory of a matrix, array, map or block, which must outlive it. A matrix or array that is passed
/// as an rvalue is moved into the tensor. A type that is a vector gives one dimension, and any other two.
template <class Dense>
  requires std::is_base_of_v<Eigen::DenseBase<std::remove_cvref_t<Dense>>, std::remove_cvref_t<Dense>>
Tensor from_eigen(Dense&& dense, std::shared_ptr<void> owner = {}) {
  using Plain = std::remove_cvref_t<Dense>;
  static_assert((Plain::Flags & Eigen::DirectAccessBit) != 0, "from_eigen: an expression has no memory; call eval()");
  if constexpr (!std::is_lvalue_reference_v<Dense> && std::is_base_of_v<Eigen::PlainObjectBase<Plain>, Plain>) {
    const auto kept = std::make_shared<Plain>(std::forward<Dense>(dense));
    return from_eigen(*kept, kept);
  } else {
    static_assert(!std::is_const_v<std::remove_pointer_t<decltype(dense.data())>>,
                  "from_eigen: a tensor can be written to, so the matrix must not be const; pass a copy");
    if constexpr (Plain::IsVectorAtCompileTime) {
      return from_blob(dense.data(), {dense.size()}, {{dense.innerStride()}, std::move(owner)});
    } else {
      return from_blob(dense.data(), {dense.rows(), dense.cols()},
                       {{dense.rowStride(), dense.colStride()}, std::move(owner)});
    }
  }
}

template <Element T>
using EigenRows = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

namespace detail {

template <class Matrix, class T>
Eigen::Map<Matrix> map_rows(T* data, const Shape& shape) {
  if (shape.size() > 2) {
    throw Error("as_eigen: the tensor must have at most 2 dimensions, but has shape " + to_string(shape));
  }
  return {data, shape.empty() ? 1 : shape[0], shape.size() < 2 ? 1 : shape[1]};
}

}  // namespace detail

/// A contiguous tensor's memory as a matrix, valid while the tensor lives. A vector is a column.
template <Element T = float>
Eigen::Map<const EigenRows<T>> as_eigen(const Tensor& tensor) {
  return detail::map_rows<const EigenRows<T>>(tensor.data<T>().data(), tensor.shape());
}

/// The same, for writing. Autograd does not see these writes.
template <Element T = float>
Eigen::Map<EigenRows<T>> as_mutable_eigen(const Tensor& tensor) {
  return detail::map_rows<EigenRows<T>>(tensor.mutable_data<T>().data(), tensor.shape());
}

template <Element T = float>
void as_eigen(const Tensor&&) = delete;
template <Element T = float>
void as_mutable_eigen(const Tensor&&) = delete;

}  // namespace kiln
