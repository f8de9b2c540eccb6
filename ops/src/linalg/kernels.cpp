#include "linalg/kernels.h"

#include "kernels/eigen_maps.h"
// After that header's settings.
#include <Eigen/Cholesky>
#include <Eigen/LU>

#include "array_math.h"
#include "dispatch.h"
#include "parallel.h"

namespace kiln::linalg {
namespace {

/// The matrices of a stack. Those of an expanded one are not copied.
template <class T>
class Stack {
 public:
  explicit Stack(const Array& array)
      : array_(to_contiguous(array.strides[0] == 0 ? array.slice(0, 0, 1) : array)), data_(array_.read<T>()) {}

  Eigen::Map<const Matrix<T>> operator[](int64_t index) const {
    const int64_t rows = array_.shape[1];
    const int64_t columns = array_.shape[2];
    return {data_ + (is_one() ? 0 : index * rows * columns), rows, columns};
  }
  bool is_one() const { return array_.shape[0] == 1; }

 private:
  Array array_;
  const T* data_;
};

/// Gives `body` a range of matrices, and a function that maps each one's result.
template <class T, class Body>
void for_matrices(const Array& result, int64_t side, const Body& body) {
  if (result.numel() == 0) return;
  T* out = result.write<T>();
  const int64_t rows = result.shape[1];
  const int64_t columns = result.shape[2];
  const auto result_of = [=](int64_t i) { return Eigen::Map<Matrix<T>>(out + (i * rows * columns), rows, columns); };
  constexpr int64_t kOverhead = 256;
  parallel_for(result.shape[0], kGrain / (kOverhead + (side * side * std::max(side, columns) / 4)),
               [&](int64_t begin, int64_t end) { body(begin, end, result_of); });
}

template <class T>
void solve_in_place(Form form, const Eigen::Map<const Matrix<T>>& a, Eigen::Map<Matrix<T>> x) {
  if (form == Form::Lower) a.template triangularView<Eigen::Lower>().solveInPlace(x);
  if (form == Form::UnitLower) a.template triangularView<Eigen::UnitLower>().solveInPlace(x);
  if (form == Form::Upper) a.template triangularView<Eigen::Upper>().solveInPlace(x);
  if (form == Form::UnitUpper) a.template triangularView<Eigen::UnitUpper>().solveInPlace(x);
}

}  // namespace

Array solved(const char* op, Form form, const Array& a, const Array& b, bool refuses_singular) {
  Array x = Array::empty(b.shape, b.dtype);
  if (x.numel() == 0) return x;
  const int64_t side = a.shape[1];
  dispatch_float(a.dtype, [&]<class T> {
    const Stack<T> matrices(a);
    const Stack<T> sides(b);
    for_matrices<T>(x, side, [&](int64_t begin, int64_t end, const auto& result_of) {
      Eigen::PartialPivLU<Matrix<T>> lu;
      for (int64_t i = begin; i < end; ++i) {
        if (form != Form::General) {
          solve_in_place<T>(form, matrices[i], result_of(i) = sides[i]);
          continue;
        }
        if (i == begin || !matrices.is_one()) lu.compute(matrices[i]);
        require(!refuses_singular || (lu.matrixLU().diagonal().array() != 0).all(), "{}: matrix {} is singular", op, i);
        result_of(i).noalias() = lu.permutationP() * sides[i];
        for (const Form factor : {Form::UnitLower, Form::Upper})
          solve_in_place<T>(factor, {lu.matrixLU().data(), side, side}, result_of(i));
      }
    });
  });
  return x;
}

Array factored(const char* op, const Array& a) {
  Array factors = Array::empty(a.shape, a.dtype);
  if (factors.numel() == 0) return factors;
  dispatch_float(a.dtype, [&]<class T> {
    const Stack<T> matrices(a);
    for_matrices<T>(factors, a.shape[1], [&](int64_t begin, int64_t end, const auto& result_of) {
      Eigen::LLT<Matrix<T>> llt;
      for (int64_t i = begin; i < end; ++i) {
        llt.compute(matrices[i]);
        require(llt.info() == Eigen::Success && (llt.matrixLLT().diagonal().array() > 0).all(),
                "{}: matrix {} is not positive definite", op, i);
        result_of(i) = llt.matrixL();
      }
    });
  });
  return factors;
}

Array determinants(const Array& a) {
  const Array results = Array::empty({a.shape[0], 1, 2}, a.dtype);
  dispatch_float(a.dtype, [&]<class T> {
    const Stack<T> matrices(a);
    for_matrices<T>(results, a.shape[1], [&](int64_t begin, int64_t end, const auto& result_of) {
      Eigen::PartialPivLU<Matrix<T>> lu;
      for (int64_t i = begin; i < end; ++i) {
        double sign = a.shape[1] == 0 ? 1 : lu.compute(matrices[i]).permutationP().determinant();
        double logarithm = 0;
        for (int64_t k = 0; k < a.shape[1]; ++k) {
          const double pivot = lu.matrixLU()(k, k);
          sign *= static_cast<int>(pivot > 0) - static_cast<int>(pivot < 0);
          logarithm += std::log(std::abs(pivot));
        }
        result_of(i) << static_cast<T>(sign), static_cast<T>(logarithm);
      }
    });
  });
  return results.select(1, 0);
}

}  // namespace kiln::linalg
