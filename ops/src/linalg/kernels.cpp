#include "linalg/kernels.h"

#include "kernels/eigen_maps.h"
// After that header's settings.
#include <Eigen/Cholesky>
#include <Eigen/LU>

#include "array_math.h"
#include "dispatch.h"
#include "kernels/gemm.h"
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
using Part = Eigen::Ref<const Matrix<T>>;
template <class T>
using WritablePart = Eigen::Ref<Matrix<T>>;

// Eigen is compiled for the oldest CPUs. So large problems are halved, which leaves most of the work to products.
constexpr int64_t kSmall = 32;

/// c -= a b
template <class T>
void subtract_product(const Part<T>& a, const Part<T>& b, WritablePart<T> c) {
  if constexpr (std::is_same_v<T, float>) {
    if (c.size() > 0 && onednn_enabled()) {
      return parallel_for(c.rows(), 16 * kGrain / b.size(), [&](int64_t begin, int64_t end) {
        const Matrix<T> factors = -a.middleRows(begin, end - begin);
        gemm::multiply({.rows = end - begin,
                        .columns = c.cols(),
                        .depth = a.cols(),
                        .a = factors.data(),
                        .a_rows = {a.cols()},
                        .b = b.data(),
                        .b_step = b.outerStride(),
                        .c = &c(begin, 0),
                        .c_rows = {c.outerStride()},
                        .accumulate = true});
      });
    }
  }
  c.noalias() -= a * b;
}

template <class T>
void substitute(Form form, const Part<T>& a, WritablePart<T> x) {
  if (a.rows() > kSmall && x.cols() >= kSmall / 2) {
    const bool is_lower = form == Form::Lower || form == Form::UnitLower;
    const int64_t known = a.rows() / 2;
    const int64_t rest = a.rows() - known;
    const int64_t first = is_lower ? 0 : rest;
    const int64_t second = is_lower ? known : 0;
    substitute<T>(form, a.block(first, first, known, known), x.middleRows(first, known));
    subtract_product<T>(a.block(second, first, rest, known), x.middleRows(first, known), x.middleRows(second, rest));
    return substitute<T>(form, a.block(second, second, rest, rest), x.middleRows(second, rest));
  }
  if (form == Form::Lower) a.template triangularView<Eigen::Lower>().solveInPlace(x);
  if (form == Form::UnitLower) a.template triangularView<Eigen::UnitLower>().solveInPlace(x);
  if (form == Form::Upper) a.template triangularView<Eigen::Upper>().solveInPlace(x);
  if (form == Form::UnitUpper) a.template triangularView<Eigen::UnitUpper>().solveInPlace(x);
}

/// In strips of columns, which threads share where there is only one matrix.
template <class T>
void solve_in_place(Form form, const Part<T>& a, WritablePart<T> x) {
  constexpr int64_t kStrip = 128;
  parallel_for(ceil_div(x.cols(), kStrip), kGrain / (a.size() + 1), [&](int64_t begin, int64_t end) {
    for (int64_t first = begin * kStrip; first < end * kStrip; first += kStrip) {
      substitute<T>(form, a, x.middleCols(first, std::min(kStrip, x.cols() - first)));
    }
  });
}

/// P A = L U, with both factors in one matrix.
template <class T>
class Lu {
 public:
  void compute(const Part<T>& a) {
    if (a.rows() <= 2 * kSmall) {
      factors = small_.compute(a).matrixLU();
      order = small_.permutationP();
      return;
    }
    factors = a;
    Eigen::Transpositions<Eigen::Dynamic> swaps(a.rows());
    eliminate(0, a.rows(), swaps);
    order = swaps;
  }

  Matrix<T> factors;
  Eigen::PermutationMatrix<Eigen::Dynamic> order;

 private:
  /// Below the diagonal, in `count` columns from `first` on.
  void eliminate(int64_t first, int64_t count, Eigen::Transpositions<Eigen::Dynamic>& swaps) {
    const int64_t height = factors.rows() - first;
    if (count > kSmall / 2) {
      const int64_t half = count / 2;
      eliminate(first, half, swaps);
      auto above = factors.block(first, first + half, half, count - half);
      solve_in_place<T>(Form::UnitLower, factors.block(first, first, half, half), above);
      subtract_product<T>(factors.block(first + half, first, height - half, half), above,
                          factors.block(first + half, first + half, height - half, count - half));
      return eliminate(first + half, count - half, swaps);
    }
    Eigen::MatrixX<T> panel = factors.block(first, first, height, count);
    for (int64_t k = 0; k < count; ++k) {
      Eigen::Index pivot = 0;
      panel.col(k).tail(height - k).cwiseAbs().maxCoeff(&pivot);
      swaps[first + k] = static_cast<int>(first + k + pivot);
      panel.row(k).swap(panel.row(k + pivot));
      factors.row(first + k).swap(factors.row(first + k + pivot));
      auto below = panel.col(k).tail(height - k - 1);
      if (panel(k, k) != 0) below /= panel(k, k);
      for (int64_t j = k + 1; j < count; ++j) panel.col(j).tail(below.size()) -= panel(k, j) * below;
    }
    factors.block(first, first, height, count) = panel;
  }

  Eigen::PartialPivLU<Eigen::MatrixX<T>> small_;
};

}  // namespace

Array solved(const char* op, Form form, const Array& a, const Array& b, bool refuses_singular) {
  Array x = Array::empty(b.shape, b.dtype);
  if (x.numel() == 0) return x;
  const int64_t side = a.shape[1];
  dispatch_float(a.dtype, [&]<class T> {
    const Stack<T> matrices(a);
    const Stack<T> sides(b);
    for_matrices<T>(x, side, [&](int64_t begin, int64_t end, const auto& result_of) {
      Lu<T> lu;
      for (int64_t i = begin; i < end; ++i) {
        if (form != Form::General) {
          solve_in_place<T>(form, matrices[i], result_of(i) = sides[i]);
          continue;
        }
        if (i == begin || !matrices.is_one()) lu.compute(matrices[i]);
        require(!refuses_singular || (lu.factors.diagonal().array() != 0).all(), "{}: matrix {} is singular", op, i);
        auto unknowns = result_of(i);
        for (int64_t row = 0; row < side; ++row) unknowns.row(lu.order.indices()[row]) = sides[i].row(row);
        for (const Form factor : {Form::UnitLower, Form::Upper}) solve_in_place<T>(factor, lu.factors, unknowns);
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
      Lu<T> lu;
      for (int64_t i = begin; i < end; ++i) {
        if (a.shape[1] > 0) lu.compute(matrices[i]);
        auto sign = static_cast<double>(lu.order.determinant());
        double logarithm = 0;
        for (int64_t k = 0; k < a.shape[1]; ++k) {
          const double pivot = lu.factors(k, k);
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
