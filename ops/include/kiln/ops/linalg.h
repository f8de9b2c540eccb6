#pragma once

#include <kiln/tensor.h>

/// Matrices are the last two dimensions. The others are a batch, and broadcast.
namespace kiln::linalg {

struct SolveOptions {
  bool left = true;  ///< Whether it solves A X = B, or X A = B.
};

/// `b` may be one vector, or one for each matrix. Like `inv`, it throws for a singular matrix.
Tensor solve(const Tensor& a, const Tensor& b, const SolveOptions& options = {});
Tensor inv(const Tensor& a);

struct SolveTriangularOptions {
  std::optional<bool> upper;  ///< It must be given.
  bool left = true;
  bool unitriangular = false;
};

/// It reads only one triangle of `a`.
Tensor solve_triangular(const Tensor& a, const Tensor& b, const SolveTriangularOptions& options);

struct CholeskyOptions {
  bool upper = false;
};

/// It reads only that triangle, and throws unless the matrix is positive definite.
Tensor cholesky(const Tensor& a, const CholeskyOptions& options = {});

struct SignAndLogarithm {
  Tensor sign;
  Tensor logabsdet;
};

SignAndLogarithm slogdet(const Tensor& a);

struct VectorNormOptions {
  double ord = 2;
  IntOrList dim;
  bool keepdim = false;
  std::optional<DType> dtype;
};

Tensor vector_norm(const Tensor& x, const VectorNormOptions& options = {});
Tensor cross(const Tensor& input, const Tensor& other, int64_t dim = -1);

}  // namespace kiln::linalg
