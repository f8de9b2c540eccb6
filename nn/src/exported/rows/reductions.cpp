// Reductions and sorting.

#include <algorithm>

#include "exported/table.h"
#include "shapes.h"

namespace kiln::nn::exported {
namespace {

Tensor as(X x, Type dtype) { return x.to(dtype.value_or(x.dtype())); }

/// No dimensions at all is not the same as None.
template <Tensor (*Reduce)(X, Dims, const ReduceOptions&)>
Tensor truths(X x, const std::optional<IntOrList>& dim, bool keepdim) {
  return dim && dim->empty() ? x != 0 : Reduce(x, dim.value_or(IntOrList()), {keepdim});
}

template <Tensor (*Reduce)(X, Dims, const ReduceOptions&)>
Tensor reduced(X x, Dims dim, bool keepdim, Type dtype) {
  return Reduce(x, dim, {keepdim, dtype});
}

template <Tensor (*Find)(X, MaybeInt, const ReduceOptions&)>
Tensor found(X x, MaybeInt dim, bool keepdim) {
  return Find(x, dim, {keepdim});
}

template <Tensor (*Spread)(X, Dims, const VarOptions&)>
Tensor spread(X x, Dims dim, double correction, bool keepdim) {
  return Spread(x, dim, {correction, keepdim});
}

template <Tensor (*Spread)(X, Dims, const VarOptions&)>
Tensors spread_and_mean(X x, Dims dim, double correction, bool keepdim) {
  return {Spread(x, dim, {correction, keepdim}), mean(x, dim, {keepdim})};
}

Tensor vector_norm(X x, double ord, Dims dim, bool keepdim, Type dtype) { return norm(x, ord, dim, {keepdim, dtype}); }

Tensor any_norm(X x, const Value& ord, const Shape& dims, bool keepdim, Type dtype) {
  const auto* name = std::get_if<std::string>(&ord);
  if (ord.index() == 0 || (name != nullptr && *name == "fro")) return norm(x, 2, dims, {keepdim, dtype});
  const double p = name == nullptr ? convert<double>(Value(ord)) : 0;
  if ((dims.empty() ? x.dim() : dims.size()) == 1) return norm(x, p, dims, {keepdim, dtype});
  require(std::abs(p) == 1 || std::isinf(p), "Kiln lacks the norms of a matrix that need its singular values");
  const Shape both = dims.empty() ? Shape{0, 1} : dims;
  require(both.size() == 2, "a matrix has two dimensions");
  const Tensor sums = sum(abs(as(x, dtype)), both[std::isinf(p) ? 1 : 0], {true});
  return p > 0 ? amax(sums, both, {keepdim}) : amin(sums, both, {keepdim});
}

Tensor safe_softmax(X x, int64_t dim, Type dtype) {
  const Tensor is_empty = all(x == -INFINITY, dim, {.keepdim = true});
  return masked_fill(softmax(masked_fill(as(x, dtype), is_empty, 0), dim), is_empty, 0);
}

ValuesAndIndices kth_value(X x, int64_t k, int64_t dim, bool keepdim) {
  const auto [values, indices] = topk(x, k, {.dim = dim, .largest = false});
  const auto last = [&](X all) { return x.dim() == 0 ? all : keepdim ? all.slice(dim, -1) : all.select(dim, -1); };
  return {last(values), last(indices)};
}

Tensors distinct(X x, bool has_inverse, bool has_counts, MaybeInt dim) {
  const auto [values, inverse, counts] = unique(x, {true, has_inverse, has_counts, dim});
  return {values, inverse, counts};
}

}  // namespace

std::vector<Row> reduction_rows() {
  constexpr std::string_view kReduce = "self dim= keepdim=false dtype=";
  constexpr std::string_view kSpread = "self dim= correction|unbiased=1 keepdim=false";
  return {
      {"sum", kReduce, reduced<sum>},
      {"mean", kReduce, reduced<mean>},
      {"prod", kReduce, reduced<prod>},
      {"amax max", "self dim== keepdim==false", [](X x) { return amax(x); }},
      {"amin min", "self dim== keepdim==false", [](X x) { return amin(x); }},
      {"amax", kReduce, reduced<amax>},
      {"amin", kReduce, reduced<amin>},
      {"logsumexp special_logsumexp", kReduce, reduced<logsumexp>},
      {"count_nonzero", kReduce, reduced<count_nonzero>},
      {"nansum", kReduce,
       [](X x, Dims dim, bool keepdim, Type dtype) { return sum(masked_fill(x, isnan(x), 0), dim, {keepdim, dtype}); }},
      {"aminmax", "self dim= keepdim=false",
       [](X x, Dims dim, bool keepdim) { return Tensors{amin(x, dim, {keepdim}), amax(x, dim, {keepdim})}; }},
      {"any", "self dim= keepdim=false", truths<any>},
      {"all", "self dim= keepdim=false", truths<all>},
      {"argmax", "self dim= keepdim=false", found<argmax>},
      {"argmin", "self dim= keepdim=false", found<argmin>},
      {"max", "self dim keepdim=false", [](X x, int64_t dim, bool keepdim) { return max(x, dim, {keepdim}); }},
      {"min", "self dim keepdim=false", [](X x, int64_t dim, bool keepdim) { return min(x, dim, {keepdim}); }},
      {"median", "self", [](X x) { return median(x); }},
      {"median", "self dim keepdim=false", [](X x, int64_t dim, bool keepdim) { return median(x, dim, {keepdim}); }},
      {"var", kSpread, spread<var>},
      {"std", kSpread, spread<kiln::std>},
      {"var_mean", kSpread, spread_and_mean<var>},
      {"std_mean", kSpread, spread_and_mean<kiln::std>},
      {"norm linalg_vector_norm frobenius_norm", "self p|ord=2 dim= keepdim=false dtype=", vector_norm},
      {"linalg_norm", "self ord= dim= keepdim=false dtype=", any_norm},
      {"linalg_matrix_norm", "self ord= dim= keepdim=false dtype=",
       [](X x, const Value& ord, const Shape& dims, bool keepdim, Type dtype) {
         return any_norm(x, ord, dims.empty() ? Shape{-2, -1} : dims, keepdim, dtype);
       }},
      {"cumsum", "self dim dtype=", [](X x, int64_t dim, Type dtype) { return cumsum(x, dim, {dtype}); }},
      {"cumprod", "self dim dtype=", [](X x, int64_t dim, Type dtype) { return cumprod(x, dim, {dtype}); }},
      {"diff", "self n=1 dim=-1 prepend= append=",
       [](X x, int64_t n, int64_t dim, X before, X after) { return diff(x, {n, dim, before, after}); }},
      {"trace", "self", [](X x) { return sum(x.diagonal()); }},
      {"softmax _softmax special_softmax", "self dim dtype== ~half_to_float", softmax},
      {"softmax special_softmax", "self dim dtype",
       [](Tensor x, int64_t dim, DType dtype) { return softmax(std::exchange(x, Tensor()).to(dtype), dim); }},
      {"log_softmax _log_softmax special_log_softmax", "self dim dtype= ~half_to_float",
       [](X x, int64_t dim, Type dtype) { return log_softmax(as(x, dtype), dim); }},
      {"_safe_softmax", "self dim dtype=", safe_softmax},

      {"sort", "self dim=-1 descending=false ~stable",
       [](X x, int64_t dim, bool down) { return sort(x, {dim, down}); }},
      {"argsort", "self dim=-1 descending=false ~stable",
       [](X x, int64_t dim, bool down) { return argsort(x, {dim, down}); }},
      {"topk", "self k dim=-1 largest=true ~sorted",
       [](X x, int64_t k, int64_t dim, bool largest) { return topk(x, k, {dim, largest}); }},
      {"kthvalue", "self k dim=-1 keepdim=false", kth_value},
      {"searchsorted", "sorted_sequence self right=false side= sorter= ~out_int32",
       [](X sorted, Operand x, bool right, Text side, X sorter) {
         return searchsorted(sorted, std::move(x), {right, side, sorter});
       }},
      {"bucketize", "self boundaries right=false ~out_int32",
       [](Operand x, X bounds, bool right) { return bucketize(std::move(x), bounds, {right}); }},
      {"bincount", "self weights= minlength=0",
       [](X x, X weights, int64_t least) { return bincount(x, {weights, least}); }},
      {"_unique _unique2 unique_dim", "self return_inverse=false return_counts=false dim= ~sorted", distinct},
  };
}

}  // namespace kiln::nn::exported
