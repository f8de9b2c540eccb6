#pragma once

#include <kiln/tensor.h>

namespace kiln {

/// The product of the last two dimensions; the others broadcast. A vector is a row on the left, a column on the right.
Tensor matmul(const Tensor& input, const Tensor& other);
// The same for two matrices, two stacks of as many, a matrix and a vector, and two vectors.
Tensor mm(const Tensor& input, const Tensor& other);
Tensor bmm(const Tensor& input, const Tensor& other);
Tensor mv(const Tensor& input, const Tensor& other);
Tensor dot(const Tensor& input, const Tensor& other);
Tensor outer(const Tensor& input, const Tensor& other);

struct AddmmOptions {
  double beta = 1;
  double alpha = 1;
};

/// beta * input + alpha * the product. If beta is 0, NaN in `input` does not count.
Tensor addmm(const Tensor& input, const Tensor& mat1, const Tensor& mat2, const AddmmOptions& options = {});
Tensor baddbmm(const Tensor& input, const Tensor& batch1, const Tensor& batch2, const AddmmOptions& options = {});

/// As in `einsum("bhid,bhjd->bhij", {q, k})`. Of several operands, the two with the smallest product go first.
Tensor einsum(std::string_view equation, const std::vector<Tensor>& operands);

struct CdistOptions {
  double p = 2;
  /// For p = 2. A matrix product is quicker, but less precise for points that are close. Or "use_mm_for_euclid_dist",
  /// or "donot_use_mm_for_euclid_dist".
  std::string compute_mode = "use_mm_for_euclid_dist_if_necessary";
};

/// The distances [..., P, R] between the rows of x1 [..., P, M] and those of x2 [..., R, M].
Tensor cdist(const Tensor& x1, const Tensor& x2, const CdistOptions& options = {});

struct CosineSimilarityOptions {
  int64_t dim = 1;
  double eps = 1e-8;
};
struct NormalizeOptions {
  double p = 2;
  IntOrList dim = 1;
  double eps = 1e-12;
};

// A norm below `eps` counts as that.
Tensor cosine_similarity(const Tensor& x1, const Tensor& x2, const CosineSimilarityOptions& options = {});
Tensor normalize(const Tensor& input, const NormalizeOptions& options = {});

}  // namespace kiln
