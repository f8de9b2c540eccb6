// The operators on tensors as such: mathematics, reductions, shapes, indexing and linear algebra.

#include "operator_table.h"

namespace kiln::table {
namespace {

using namespace indexing;

Tensor apply_steps(const Tensor& x) { return x * (floor(x) + ceil(x) + trunc(x) + round(x) + round(x, 1) + sign(x)); }
Tensor wide_sum(const Tensor& x) { return sum(x, 1, {.dtype = DType::Float64}).type_as(x); }
Tensor regular(const Tensor& x) { return x + (5 * eye(x.size(-1)).flip(0) + (2 * eye(x.size(-1)))).type_as(x); }
Tensor definite(const Tensor& x) { return x.matmul(x.mT()) + eye(x.size(-1)).type_as(x); }

Tensor windows_after_a_write(const Tensor& x) {
  const Tensor whole = x.clone();
  const Tensor windows = whole.unfold(2, 2, 1);
  whole *= 3;
  return windows.index_select(1, tensor({2, 0, 2}));
}

/// The gradient that reaches the write is in another order than the tensor.
Tensor write_then_transpose(const Tensor& x) {
  const Tensor whole = x.new_ones({3, 4});
  whole[1] = x * x;
  return whole.t().square()[Slice(1)];
}

std::vector<Row> function_rows() {
  const Input image = normal({2, 3, 2, 3});
  const Input unit = uniform({2, 3, 2, 3}, 0.1, 0.9);
  const Input positive = uniform({2, 3, 2, 3}, 0.5, 3);
  const Input channels = uniform({3, 1, 1}, 0.5, 2);
  const Input whole = labels({3, 4}, 9);
  return {
      {"sin", {image}, CALL(sin(x[0]))},
      {"cos", {image}, CALL(cos(x[0]))},
      {"atan", {image}, CALL(atan(x[0]))},
      {"sinh", {image}, CALL(sinh(x[0]))},
      {"cosh", {image}, CALL(cosh(x[0]))},
      {"erf", {image}, CALL(erf(x[0]))},
      {"expm1", {image}, CALL(expm1(x[0]))},
      {"exp2", {image}, CALL(exp2(x[0]))},
      {"square", {image}, CALL(square(x[0]))},
      {"logsigmoid", {image}, CALL(logsigmoid(x[0]))},
      {"selu", {image}, CALL(selu(x[0]))},
      {"softsign", {image}, CALL(softsign(x[0]))},
      {"tan", {unit}, CALL(tan(x[0]))},
      {"asin", {unit}, CALL(asin(x[0]))},
      {"acos", {unit}, CALL(acos(x[0]))},
      {"erfinv", {unit}, CALL(erfinv(x[0]))},
      {"logit", {unit}, CALL(logit(x[0]))},
      {"rsqrt", {positive}, CALL(rsqrt(x[0]))},
      {"reciprocal", {positive}, CALL(reciprocal(x[0]))},
      {"log1p", {positive}, CALL(log1p(x[0]))},
      {"log2", {positive}, CALL(log2(x[0]))},
      {"log10", {positive}, CALL(log10(x[0]))},
      {"lgamma", {positive}, CALL(lgamma(x[0]))},
      {"digamma", {positive}, CALL(digamma(x[0]))},
      {"digamma_negative", {uniform({7}, -2.8, -2.2)}, CALL(digamma(x[0]))},
      {"steps", {image}, CALL(apply_steps(x[0]))},
      {"logit_eps", {unit}, CALL(logit(x[0], 0.3))},
      {"celu", {image}, CALL(celu(x[0], {.alpha = 0.5})), {{"celu: alpha cannot be 0", CALL(celu(x[0], {0}))}}},
      {"glu", {image}, CALL(glu(x[0], 2)), {{"glu: dimension 1 must have an even size", CALL(glu(x[0], 1))}}},
      {"functions_in_place",
       {unit},
       CALL(x[0].asin_().cos_().rsqrt_().clone().log1p_().square_().erf_().reciprocal_().clone().exp2_())},
      {"atan2", {image, channels}, CALL(atan2(x[1], x[0]))},
      {"logaddexp", {image, channels}, CALL(logaddexp(x[0], x[1]))},
      {"xlogy", {image, channels}, CALL(xlogy(x[0], x[1]))},
      {"remainder", {image, channels}, CALL(x[0] * 3 % x[1]), {{"divided by zero", CALL(arange(3) % 0)}}},
      {"fmod_in_place", {image, channels}, CALL(fmod_(x[0], x[1]))},
      {"floor_divide",
       {whole},
       CALL(floor_divide(x[0] - 4, -3)),
       {{"divided by zero", CALL(floor_divide(1, x[0] * 0))}}},
      {"div_rounding",
       {image, channels},
       CALL(div(x[0], x[1], {.rounding_mode = "trunc"})),
       {{"rounding_mode must be", CALL(div(x[0], 2, {"ceil"}))}}},
      {"add_alpha",
       {image, channels},
       CALL(add(x[0], x[1], {.alpha = -2})),
       {{"must be an integer, but is 0.5", CALL(add(arange(3), 1, {0.5}))}}},
      {"sub_alpha_in_place", {image, channels}, CALL(x[0].sub_(x[1], {.alpha = 0.5}))},
      {"addcmul", {channels, image, image}, CALL(addcmul(x[0], x[1], x[2], {.value = 2}))},
      {"addcdiv_in_place", {image, image, channels}, CALL(addcdiv_(x[0], x[1], x[2], {.value = -0.5}))},
      {"lerp", {image, channels, unit}, CALL(lerp(x[0], x[1], x[2]))},
      {"nan_to_num", {image, without_grad(coarse({3}))}, CALL(nan_to_num(x[0] + 0 / floor(x[1]), {.nan = 2}))},
      {"clamp_tensors", {image, normal({3}), channels}, CALL(clamp(x[0], x[1], x[2]))},
      {"clamp_min_tensor", {image, channels}, CALL(clamp_max(clamp_min(x[0], -x[1]), 1))},
      {"isclose", {image, image}, CALL(isclose(x[0], x[1], {.rtol = 0.5}))},
      {"bitwise",
       {whole, whole},
       CALL((~x[0] & 12) | (x[1] ^ 5)),
       {{"bitwise_and: operand 0 is float32", CALL(ones({2}) & 1)}}},
      {"logical_xor", {whole, whole}, CALL(logical_xor(x[0], x[1]))},
  };
}

std::vector<Row> reduction_rows() {
  const Input image = normal({2, 3, 4, 3});
  const Input some = labels({2, 3, 4, 3}, 4);
  return {
      {"max", {image}, CALL(max(x[0])), {{"max: there are no elements", CALL(max(zeros({0})))}}},
      {"min_dim",
       {image},
       CALL(min(x[0], 1).values),
       {{"min: it takes no dtype", CALL(min(x[0], 1, {.dtype = DType::Int64}))}}},
      {"max_indices", {coarse({2, 3, 4, 3})}, CALL(max(x[0], -2, {.keepdim = true}).indices)},
      {"median", {image}, CALL(median(x[0]))},
      {"median_dim", {image}, CALL(median(x[0], 2).values)},
      {"prod", {image}, CALL(prod(x[0], {0, 2}))},
      {"prod_zeros", {coarse({2, 3, 4, 3})}, CALL(prod(x[0], 2, {.keepdim = true}))},
      {"sum_dtype", {image}, CALL(wide_sum(x[0]))},
      {"cumsum", {image}, CALL(cumsum(x[0], 1))},
      {"cumprod_zeros", {coarse({2, 3, 4, 3})}, CALL(cumprod(x[0], -2))},
      {"logsumexp", {image}, CALL(logsumexp(x[0], {1, 3}))},
      {"var_mean", {image}, CALL(var_mean(x[0], 0).var)},
      {"std_mean", {image}, CALL(std_mean(x[0], {1, 2}, {.correction = 0}).mean)},
      {"vector_norm", {image}, CALL(linalg::vector_norm(x[0], {.ord = 3, .dim = {0, 3}}))},
      {"count_nonzero", {some}, CALL(count_nonzero(x[0], {1, 2}))},
      {"diff", {image, normal({2, 1, 4, 3})}, CALL(diff(x[0], {.n = 2, .dim = 1, .prepend = x[1]}))},
      {"argsort", {coarse({2, 3, 4, 3})}, CALL(argsort(x[0], {.dim = 2, .descending = true}))},
      {"searchsorted",
       {image, normal({2, 3, 4, 5})},
       CALL(searchsorted(sort(x[0]).values, x[1])),
       {{"the shapes must match", CALL(searchsorted(x[0], ones({3})))}}},
      {"bucketize", {image}, CALL(bucketize(x[0], linspace(-1, 1, 5), {.right = true}))},
      {"bincount",
       {labels({9}, 4), normal({9})},
       CALL(bincount(x[0], {.weights = x[1], .minlength = 6})),
       {{"bincount: index -1", CALL(bincount(tensor({2, -1})))}}},
      {"unique", {some}, CALL(unique(x[0], {.return_inverse = true, .dim = 2}).inverse)},
  };
}

std::vector<Row> shape_rows() {
  const Input image = normal({2, 3, 4, 3});
  return {
      {"unbind", {image}, CALL(unbind(x[0], 2)[1])},
      {"unflatten",
       {image},
       CALL(unflatten(x[0], 2, {-1, 2})),
       {{"do not make up dimension 2", CALL(unflatten(x[0], 2, {3, -1}))}}},
      {"repeat",
       {image},
       CALL(repeat(x[0], {2, 1, 2, 1, 3})),
       {{"fewer dimensions", CALL(repeat(x[0], 2))}, {"2^56", CALL(tile(x[0], INT64_MAX))}}},
      {"tile", {image}, CALL(tile(x[0], 2))},
      {"repeat_interleave",
       {image},
       CALL(repeat_interleave(x[0], 2, 1)),
       {{"must be an integer", CALL(repeat_interleave(x[0], 1.5))}}},
      {"repeat_interleave_each",
       {image, labels({4}, 3)},
       CALL(repeat_interleave(x[0], x[1], 2)),
       {{"cannot repeat -1 times", CALL(repeat_interleave(x[0], tensor(-1), 2))}}},
      {"meshgrid", {normal({3}), normal({2})}, CALL(stack(meshgrid({x[0], x[1]}, {.indexing = "xy"})))},
      {"movedim",
       {image},
       CALL(swapaxes(movedim(x[0], {0, -1}, {2, 0}), 1, 3)),
       {{"names a dimension twice", CALL(movedim(x[0], {0, 1}, {2, 2}))}}},
      {"roll", {image}, CALL(roll(x[0], {1, -5}, {1, 2}))},
      {"unfold",
       {image},
       CALL(x[0].unfold(2, 3, 1)),
       {{"size must be from 0 to 4", CALL(x[0].unfold(2, 5, 1))}, {"overlap", CALL(x[0].unfold(2, 2, 1).add_(1))}}},
      {"unfold_after_a_write", {image}, CALL(windows_after_a_write(x[0]))},
      {"write_then_transpose", {normal({4})}, CALL(write_then_transpose(x[0]))},
      {"diagonal",
       {image},
       CALL(diagonal(x[0], -1, 2, 1)),
       {{"are the same dimension", CALL(diagonal(x[0], 0, 1, -3))}}},
      {"diag", {normal({4})}, CALL(diag(diag(x[0], 1).t(), -1))},
      {"diag_embed", {image}, CALL(diag_embed(x[0], 1, 0, 2))},
      {"broadcast_to", {normal({3, 1})}, CALL(broadcast_to(x[0], {2, 3, 4}))},
      {"tensor_split", {image}, CALL(tensor_split(x[0], 3, 2)[0])},
      {"stacks", {normal({3}), normal({2, 2}), normal({2, 1})}, CALL(vstack({x[0], hstack({x[1], x[2]})}))},
  };
}

std::vector<Row> indexing_rows() {
  const Input image = normal({2, 3, 4, 3});
  const Input source = normal({2, 5, 4, 3});
  const Input places = labels({2, 5, 3, 3}, 3);
  const Input rows = labels({5}, 3);
  const Input mask = labels({3, 4}, 2);
  std::vector<Row> all{
      {"subscript_views",
       {image},
       CALL(x[0].index({1, None, Slice(None, None, -2), Ellipsis, Slice(1)})),
       {{"names 5 dimensions", CALL(x[0].index({0, 0, 0, 0, 0}))},
        {"only one Ellipsis", CALL(x[0].index({Ellipsis, Ellipsis}))},
        {"cannot be 0", CALL(x[0][Slice(0, 1, 0)])}}},
      {"subscript_lists",
       {image, rows, labels({2, 1}, 3)},
       CALL(x[0].index({Slice(), x[1] - 2, Slice(), x[2]})),
       {{"index -3 is outside dimension 0", CALL(x[0][tensor({-3})])},
        {"must be int64 or bool", CALL(x[0][ones({1})])}}},
      {"subscript_mask",
       {image, mask},
       CALL(x[0].index({Slice(), x[1] == 1})),
       {{"the mask has shape [3, 4]", CALL(x[0][x[1] == 1])}}},
      {"index_put",
       {image, normal({3}), mask},
       CALL(x[0].index_put_({Slice(), x[2] == 1}, x[1])),
       {{"do not broadcast", CALL(x[0].index_put({0}, ones({2})))}}},
      {"index_put_accumulate",
       {image, normal({5, 1}), rows},
       CALL(index_put(x[0], {1, x[2], tensor({3})}, x[1], {.accumulate = true}))},
      {"take_along_dim", {image, labels({1, 3, 2, 1}, 4)}, CALL(take_along_dim(x[0], x[1], 2))},
      {"masked_select", {image, labels({4, 1}, 2)}, CALL(masked_select(x[0], x[1] == 1))},
      {"masked_fill_tensor", {image, normal({}), labels({3}, 2)}, CALL(masked_fill_(x[0], x[2] == 1, x[1]))},
      {"nonzero", {labels({2, 3, 4, 3}, 2)}, CALL(nonzero(x[0]))},
      {"scatter",
       {image, image, without_grad(normal({2, 3, 4, 2}))},
       CALL(scatter(x[0], 1, argsort(x[2], {.dim = 1}), x[1])),
       {{"scatter: index 3 is outside", CALL(scatter(x[0], 1, full({1, 1, 1, 1}, 3), 0))},
        {"no larger than src", CALL(scatter(x[0], 1, full({1, 4, 1, 1}, 0), x[1]))}}},
      {"scatter_number_in_place", {image, places}, CALL(scatter_(x[0], 1, x[1], 2))},
      {"scatter_add_in_place",
       {image, places, source},
       CALL(scatter_add_(x[0], 1, x[1], x[2])),
       {{"src", CALL(scatter_add(x[0], 1, x[1], x[1]))}}},
      {"index_add",
       {image, rows, source},
       CALL(index_add(x[0], 1, x[1], x[2], {.alpha = 2})),
       {{"the source must have shape", CALL(index_add(x[0], 1, x[1], x[0]))}}},
      {"index_copy_in_place", {image, normal({2, 3, 2, 3})}, CALL(index_copy_(x[0], 2, tensor({3, 1}), x[1]))},
      {"index_fill", {image, normal({})}, CALL(index_fill(x[0], 2, tensor({-1, 1}), x[1]))},
  };
  for (const std::string reduce : {"sum", "prod", "mean", "amax", "amin"}) {
    all.push_back({"scatter_" + reduce, {image, places, source}, CALL(scatter_reduce(x[0], 1, x[1], x[2], reduce))});
    all.push_back({"scatter_" + reduce + "_alone_in_place",
                   {image, places, source},
                   CALL(scatter_reduce_(x[0], 1, x[1], x[2], reduce, {.include_self = false}))});
  }
  return all;
}

std::vector<Row> matrix_rows() {
  const Input matrix = normal({3, 4});
  const Input stack = normal({2, 3, 4});
  const Input squares = normal({2, 1, 3, 3});
  std::vector<Row> all{
      {"mv",
       {matrix, normal({4})},
       CALL(mv(x[0], x[1])),
       {{"mm: the tensors must have 2 and 2", CALL(mm(x[0], x[1]))}}},
      {"dot", {normal({4}), normal({4})}, CALL(dot(x[0], x[1]))},
      {"outer", {normal({3}), normal({4})}, CALL(outer(x[0], x[1]))},
      {"addmm", {normal({2}), matrix, normal({4, 2})}, CALL(addmm(x[0], x[1], x[2], {.beta = 0.5, .alpha = 2}))},
      {"baddbmm",
       {normal({3, 1}), stack, normal({2, 4, 2})},
       CALL(baddbmm(x[0], x[1], x[2])),
       {{"equally long", CALL(bmm(x[1], x[2].slice(0, 1)))}}},
      {"einsum",
       {normal({2, 3, 4, 2}), normal({2, 1, 5, 2})},
       CALL(einsum("bhid,bhjd->bhji", {x[0], x[1]})),
       {{"i has the sizes 4 and 5", CALL(einsum("bhid,bhid", {x[0], x[1]}))},
        {"not for 1 operands", CALL(einsum("a,b", {x[0]}))},
        {"operand 0 has shape", CALL(einsum("ab", {x[0]}))},
        {"must be letters", CALL(einsum("a.bc", {x[0]}))},
        {"must appear in an operand", CALL(einsum("...->z", {x[0]}))}}},
      {"einsum_chain", {squares, matrix, normal({4})}, CALL(einsum("...ii,ij,j", {x[0], x[1], x[2]}))},
      {"cdist_product", {stack, normal({5, 4})}, CALL(cdist(x[0], x[1], {.compute_mode = "use_mm_for_euclid_dist"}))},
      {"cosine_similarity", {stack, normal({3, 1})}, CALL(cosine_similarity(x[0], x[1]))},
      {"normalize", {stack}, CALL(normalize(x[0], {.dim = -1}))},
      {"cross",
       {stack, normal({1, 3, 4})},
       CALL(linalg::cross(x[0], x[1], 1)),
       {{"size 3 in dimension -1", CALL(linalg::cross(x[0], x[1]))}}},
      {"solve",
       {squares, stack},
       CALL(linalg::solve(regular(x[0]), x[1])),
       {{"matrix 0 is singular", CALL(linalg::solve(x[0] * 0, x[1]))}, {"must be square", CALL(linalg::inv(x[1]))}}},
      {"solve_vector", {squares, normal({3})}, CALL(linalg::solve(regular(x[0]), x[1]))},
      {"inv", {squares}, CALL(linalg::inv(regular(x[0])))},
      {"solve_triangular",
       {squares, normal({4, 3})},
       CALL(linalg::solve_triangular(regular(x[0]), x[1], {.upper = true, .left = false})),
       {{"upper must be given", CALL(linalg::solve_triangular(x[0], x[0], {}))}}},
      {"solve_unitriangular",
       {squares, matrix},
       CALL(linalg::solve_triangular(x[0], x[1], {.upper = false, .unitriangular = true}))},
      {"cholesky",
       {squares},
       CALL(linalg::cholesky(definite(x[0]))),
       {{"not positive definite", CALL(linalg::cholesky(-definite(x[0])))}}},
      {"slogdet", {squares}, CALL(linalg::slogdet(regular(x[0])).logabsdet)},
  };
  for (const auto& [name, p] : {std::pair("1", 1.0), {"2", 2.0}, {"3", 3.0}, {"inf", INFINITY}}) {
    const CdistOptions options{p};
    all.push_back({std::string("cdist_") + name, {stack, normal({5, 4})}, CALL(cdist(x[0], x[1], options))});
  }
  return all;
}

OPERATOR_ROWS(Functions, function_rows());
OPERATOR_ROWS(MoreReductions, reduction_rows());
OPERATOR_ROWS(Shapes, shape_rows());
OPERATOR_ROWS(Scatters, indexing_rows());
OPERATOR_ROWS(Matrices, matrix_rows());

}  // namespace
}  // namespace kiln::table
