// Operators that Kiln has no function for, and that are a few lines of those that it has.

#include <numbers>

#include "exported/table.h"
#include "shapes.h"

namespace kiln::nn::exported {
namespace {

Tensor has_sign_bit(X x) { return (x < 0) | (1 / x.detach() < 0); }

Tensor cardinal_sine(X x) {
  const Tensor angle = x.to(DType::Float64) * std::numbers::pi;
  const Tensor is_tiny = abs(angle) < 1e-4;
  const Tensor safe = masked_fill(angle, is_tiny, 1);
  const Tensor y = where(is_tiny, 1 - (square(angle) / 6), sin(safe) / safe);
  return y.to(is_floating_point(x.dtype()) ? x.dtype() : DType::Float32);
}

Tensor determinant(X a) {
  const auto [sign, logarithm] = linalg::slogdet(a.to(DType::Float64));
  return (sign * exp(logarithm)).type_as(a);
}

Tensor kronecker(X a, X b) {
  Shape left;
  Shape right;
  Shape both;
  for (int64_t axis = -std::max(a.dim(), b.dim()); axis < 0; ++axis) {
    const auto size = [axis](X x) { return -axis <= x.dim() ? x.size(axis) : 1; };
    left = join(left, {size(a), 1});
    right = join(right, {1, size(b)});
    both.push_back(size(a) * size(b));
  }
  return (a.reshape(left) * b.reshape(right)).reshape(both);
}

Tensor block_diagonal(Tensors blocks) {
  int64_t width = 0;
  for (Tensor& block : blocks) {
    if (block.dim() < 2) block = block.reshape({1, block.numel()});
    width += block.size(1);
  }
  for (int64_t before = 0; Tensor& block : blocks) {
    const int64_t own = block.size(1);
    block = pad(block, {before, width - before - own});
    before += own;
  }
  return cat(blocks);
}

Tensor all_combinations(const Tensors& lines) {
  return lines.size() == 1 ? lines[0] : stack(meshgrid(lines), -1).flatten(0, -2);
}

Tensor summed_to(X x, const Shape& size) {
  Tensor result = x;
  while (result.dim() > size.size()) result = sum(result, 0);
  for (int64_t axis = 0; axis < result.dim(); ++axis) {
    if (result.size(axis) != size[axis]) result = sum(result, axis, {true});
  }
  return result;
}

Tensor chained(const Tensors& matrices) {
  require(!matrices.empty(), "it needs matrices");
  Tensor product = matrices[0];
  for (X next : std::span(matrices).subspan(1)) product = matmul(product, next);
  return product;
}

Tensor solved_by_factor(X b, X factor, bool upper) {
  const Tensor lower = upper ? factor.mT() : factor;
  return linalg::solve_triangular(lower.mT(), linalg::solve_triangular(lower, b, {false}), {true});
}

/// Each round doubles how far back a value reaches.
Tensor running_logsumexp(X x, int64_t dim) {
  Tensor result = x;
  for (int64_t reach = 1; x.dim() > 0 && reach < x.size(dim); reach *= 2) {
    result = cat({result.slice(dim, 0, reach), logaddexp(result.slice(dim, reach), result.slice(dim, 0, -reach))}, dim);
  }
  return result;
}

Tensor renormed(X x, double p, int64_t dim, double most) {
  const Tensor rows = x.movedim(dim, -1);
  const Tensor norms = norm(rows.flatten(0, -2), p, 0);
  return (rows * where(norms > most, most / (norms + 1e-7), 1)).movedim(-1, dim);
}

Tensor row_distances(X x, double p) {
  const Tensor pairs = nonzero(triu(ones({x.size(0), x.size(0)}), 1));
  return norm(x.index_select(0, pairs.select(1, 0)) - x.index_select(0, pairs.select(1, 1)), p, 1);
}

Tensor histogram(X input, int64_t bins, double low, double high) {
  const Tensor x = input.detach().flatten();
  if (low == high && x.numel() > 0) std::tie(low, high) = std::pair(amin(x).item<double>(), amax(x).item<double>());
  if (low == high) --low, ++high;
  const Tensor places = (masked_select(x, (x >= low) & (x <= high)) - low) * bins / (high - low);
  return bincount(clamp_max(places.to(DType::Int64), bins - 1), {.minlength = bins}).type_as(x);
}

/// Each run of rows, up to its end, times its own matrix: the experts of a mixture.
Tensor grouped_product(X x, X matrices, X ends) {
  require(x.dim() == 2 && matrices.dim() == 3 && ends.numel() == matrices.size(0),
          "it needs rows, and a matrix for each group");
  Tensors groups = tensor_split(x, ends.to_vector<int64_t>());
  for (size_t i = 0; X matrix : unbind(matrices)) groups[i] = matmul(groups[i], matrix), ++i;
  groups.back() = x.new_zeros({groups.back().size(0), matrices.size(2)});
  return cat(groups);
}

}  // namespace

std::vector<Row> formula_rows() {
  return {
      {"fmax", "self other", [](X a, X b) { return where(isnan(b) | (a >= b), a, b); }},
      {"fmin", "self other", [](X a, X b) { return where(isnan(b) | (a <= b), a, b); }},
      {"signbit", "self", has_sign_bit},
      {"copysign", "self other", [](X a, X b) { return abs(a) * where(has_sign_bit(b), -1, 1); }},
      {"float_power", "self exponent", [](X a, X b) { return pow(a.to(DType::Float64), b.to(DType::Float64)); }},
      {"nanmean", "self dim= keepdim=false dtype=",
       [](X x, Dims dim, bool keepdim, Type dtype) {
         return sum(masked_fill(x, isnan(x), 0), dim, {keepdim, dtype}) / sum(logical_not(isnan(x)), dim, {keepdim});
       }},
      {"msort", "self", [](X x) { return sort(x, {.dim = 0}).values; }},
      {"diagflat", "self offset=0", [](X x, int64_t offset) { return diag(x.flatten(), offset); }},
      {"sinc special_sinc", "self", cardinal_sine},
      {"linalg_det det", "A|self", determinant},
      {"kron", "self other", kronecker},
      {"block_diag", "tensors", block_diagonal},
      {"cartesian_prod", "tensors", all_combinations},
      {"sum_to_size", "self size", summed_to},
      {"linalg_multi_dot", "tensors", chained},
      {"cholesky_solve", "self input2 upper=false", solved_by_factor},
      {"logcumsumexp", "self dim", running_logsumexp},
      {"renorm", "self p dim maxnorm", renormed},
      {"pdist _pdist_forward", "self p=2", row_distances},
      {"histc", "self bins=100 min=0 max=0", histogram},
      {"_grouped_mm transformers.grouped_mm_fallback.default", "self mat2 offs", grouped_product},
  };
}

}  // namespace kiln::nn::exported
