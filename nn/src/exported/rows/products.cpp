// Products, distances and linear algebra.

#include <algorithm>

#include "exported/table.h"
#include "shapes.h"

namespace kiln::nn::exported {
namespace {

/// Kiln multiplies floating-point matrices only.
Tensor real(X x) { return is_floating_point(x.dtype()) ? x : x.to(DType::Float64); }

Tensor contract(X a, X b, const Shape& of_a, const Shape& of_b) {
  require(of_a.size() == of_b.size(), "both lists of dimensions must be equally long");
  std::string left = std::string("abcdefgh").substr(0, a.dim());
  std::string right = std::string("ABCDEFGH").substr(0, b.dim());
  for (int64_t i = 0; i < of_a.size(); ++i)
    right[wrap_axis("tensordot", of_b[i], b.dim())] = left[wrap_axis("tensordot", of_a[i], a.dim())];
  std::string kept = left + right;
  std::erase_if(kept, [&](char label) {
    return left.find(label) != std::string::npos && right.find(label) != std::string::npos;
  });
  return einsum(left + ',' + right + "->" + kept, {real(a), real(b)});
}

Tensor distances(X a, X b, double p, int64_t mode) {
  constexpr std::array kModes{"use_mm_for_euclid_dist_if_necessary", "use_mm_for_euclid_dist",
                              "donot_use_mm_for_euclid_dist"};
  return cdist(a, b, {p, kModes[std::clamp<int64_t>(mode, 0, 2)]});
}

Tensor cross_product(X a, X b, MaybeInt dim) {
  const Shape shape = a.shape();
  return linalg::cross(a, b, dim.value_or(std::ranges::find(shape, 3) - shape.begin()));
}

Tensors signed_logarithm(X a) {
  const auto [sign, logarithm] = linalg::slogdet(a);
  return {sign, logarithm};
}

/// A fault throws, so the `info` beside the result is all zeros.
Tensors with_info(X result, X a) { return {result, zeros(a.shape().slice(0, a.dim() - 2), {DType::Int64})}; }

}  // namespace

std::vector<Row> product_rows() {
  constexpr std::string_view kAddProduct = "self mat1|batch1|mat|vec1 mat2|batch2|vec|vec2 beta=1 alpha=1";
  return {
      {"matmul linalg_matmul mm bmm mv dot vdot", "self other|mat2|vec|tensor",
       [](X a, X b) { return matmul(real(a), real(b)); }},
      {"outer ger", "self vec2", outer},
      {"inner", "self other",
       [](X a, X b) { return a.dim() == 0 || b.dim() == 0 ? a * b : contract(a, b, {-1}, {-1}); }},
      {"tensordot", "self other dims_self dims_other", contract},
      {"linalg_vecdot", "x y dim=-1", [](X a, X b, int64_t dim) { return sum(a * b, dim); }},
      {"addmm", kAddProduct,
       [](X x, X a, X b, double beta, double alpha) { return addmm(real(x), real(a), real(b), {beta, alpha}); }},
      {"baddbmm", kAddProduct,
       [](X x, X a, X b, double beta, double alpha) { return baddbmm(real(x), real(a), real(b), {beta, alpha}); }},
      {"addbmm", kAddProduct,
       [](X x, X a, X b, double beta, double alpha) {
         return addmm(real(x), real(a).transpose(0, 1).flatten(1), real(b).flatten(0, 1), {beta, alpha});
       }},
      {"addmv", kAddProduct,
       [](X x, X a, X b, double beta, double alpha) {
         return addmm(real(x).unsqueeze(-1), real(a), real(b).unsqueeze(1), {beta, alpha}).squeeze(1);
       }},
      {"addr", kAddProduct,
       [](X x, X a, X b, double beta, double alpha) {
         return addmm(real(x), real(a).unsqueeze(1), real(b).unsqueeze(0), {beta, alpha});
       }},
      {"einsum", "equation tensors ~path",
       [](Text equation, Tensors operands) {
         std::ranges::transform(operands, operands.begin(), real);
         return einsum(equation, operands);
       },
       Sharing::EachView},
      {"bilinear", "input1 input2 weight bias=",
       [](X a, X b, X weight, X bias) {
         const Tensor y = einsum("...i,oij,...j->...o", {a, weight, b});
         return bias.defined() ? y + bias : y;
       }},
      {"cdist _cdist_forward", "x1 x2 p=2 compute_mode=0", distances},
      {"pairwise_distance", "x1 x2 p=2 eps=1e-6 keepdim=false",
       [](X a, X b, double p, double eps, bool keepdim) { return norm(a - b + eps, p, -1, {keepdim}); }},
      {"dist", "self other p=2", [](X a, X b, double p) { return norm(a - b, p); }},
      {"cosine_similarity", "x1 x2 dim=1 eps=1e-8",
       [](X a, X b, int64_t dim, double eps) { return cosine_similarity(a, b, {dim, eps}); }},
      {"cross", "self other dim=", cross_product},
      {"linalg_cross", "self other dim=-1", cross_product},
      {"linalg_solve", "A B left=true", [](X a, X b, bool left) { return linalg::solve(a, b, {left}); }},
      {"linalg_solve_ex", "A B left=true ~check_errors",
       [](X a, X b, bool left) { return with_info(linalg::solve(a, b, {left}), a); }},
      {"linalg_inv inverse", "A|self", linalg::inv},
      {"linalg_inv_ex", "A ~check_errors", [](X a) { return with_info(linalg::inv(a), a); }},
      {"linalg_solve_triangular", "self B upper left=true unitriangular=false",
       [](X a, X b, bool upper, bool left, bool unit) { return linalg::solve_triangular(a, b, {upper, left, unit}); }},
      {"linalg_cholesky", "self upper=false", [](X a, bool upper) { return linalg::cholesky(a, {upper}); }},
      {"linalg_cholesky_ex", "self upper=false ~check_errors",
       [](X a, bool upper) { return with_info(linalg::cholesky(a, {upper}), a); }},
      {"linalg_slogdet slogdet", "A|self", signed_logarithm},
      {"logdet", "self",
       [](X a) {
         const Tensors parts = signed_logarithm(a);
         return parts[1] + where(parts[0] < 0, NAN, 0);
       }},
  };
}

}  // namespace kiln::nn::exported
