// New tensors, fixed or random.

#include "exported/table.h"
#include "reals.h"

namespace kiln::nn::exported {

std::vector<Row> creation_rows() {
  using enum Sharing;
  constexpr std::string_view kLike = "self dtype=";
  return {
      // What PyTorch leaves uninitialized is zero here, so that a run repeats.
      {"zeros empty empty_strided empty_permuted", "size dtype= ~stride ~physical_layout",
       [](const Shape& size, Type dtype) { return zeros(size, {dtype}); }},
      {"ones", "size dtype=", [](const Shape& size, Type dtype) { return ones(size, {dtype}); }},
      {"full scalar_tensor", "size= fill_value|s dtype=",
       [](const Shape& size, Scalar value, Type dtype) { return full(size, value, {dtype}); }},
      {"zeros_like empty_like", kLike, [](X x, Type dtype) { return zeros_like(x, {dtype}); }},
      {"ones_like", kLike, [](X x, Type dtype) { return ones_like(x, {dtype}); }},
      {"full_like",
       "self fill_value dtype=", [](X x, Scalar value, Type dtype) { return full_like(x, value, {dtype}); }},
      {"new_zeros new_empty",
       "self size dtype=", [](X x, const Shape& size, Type dtype) { return x.new_zeros(size, {dtype}); }},
      {"new_ones", "self size dtype=", [](X x, const Shape& size, Type dtype) { return x.new_ones(size, {dtype}); }},
      {"new_full", "self size fill_value dtype=",
       [](X x, const Shape& size, Scalar value, Type dtype) { return x.new_full(size, value, {dtype}); }},
      {"arange", "start=0 end step=1 dtype=",
       [](Scalar start, Scalar end, Scalar step, Type dtype) { return arange(start, end, step, {dtype}); }},
      {"linspace", "start end steps dtype=",
       [](X start, X end, int64_t steps, Type dtype) {
         return linspace(start.item<double>(), end.item<double>(), steps, {dtype});
       }},
      {"logspace", "start end steps base=10 dtype=",
       [](double start, double end, int64_t steps, double base, Type dtype) {
         return logspace(start, end, steps, base, {dtype});
       }},
      {"eye", "n m= dtype=", [](int64_t n, MaybeInt m, Type dtype) { return eye(n, m.value_or(n), {dtype}); }},
      {"tril_indices", "row col offset=0 ~dtype",
       [](int64_t rows, int64_t columns, int64_t offset) { return nonzero(tril(ones({rows, columns}), offset)).t(); }},
      {"triu_indices", "row col offset=0 ~dtype",
       [](int64_t rows, int64_t columns, int64_t offset) { return nonzero(triu(ones({rows, columns}), offset)).t(); }},

      {"rand", "size dtype=", [](const Shape& size, Type dtype) { return rand(size, {dtype}); }},
      {"randn", "size dtype=", [](const Shape& size, Type dtype) { return randn(size, {dtype}); }},
      {"rand_like", kLike, [](X x, Type dtype) { return rand_like(x, {dtype}); }},
      {"randn_like", kLike, [](X x, Type dtype) { return randn_like(x, {dtype}); }},
      {"randint", "low=0 high size dtype=",
       [](int64_t low, int64_t high, const Shape& size, Type dtype) { return randint(low, high, size, {dtype}); }},
      {"randint_like", "self low=0 high ~dtype",
       [](X x, int64_t low, int64_t high) { return randint(low, high, x.shape()); }},
      {"randperm", "n dtype=", [](int64_t n, Type dtype) { return randperm(n, {dtype}); }},
      {"bernoulli_", "self p=0.5", [](X x, X p) { return x.copy_(bernoulli(p.expand_as(x))); }, InPlace},
      {"bernoulli", "self", bernoulli},
      {"bernoulli", "self p", [](X x, X p) { return bernoulli(p.expand_as(x)).type_as(x); }},
      {"uniform", "self from=0 to=1", [](X x, double from, double to) { return empty_like(x).uniform_(from, to); }},
      {"exponential", "self lambd=1",
       [](X x, double rate) { return (log1p(-rand_like(x, {widened(x.dtype())})) / -rate).type_as(x); }},
      {"normal normal_functional", "self mean=0 std=1",
       [](X x, double mean, double deviation) { return empty_like(x).normal_(mean, deviation); }},
      {"normal", "mean std=1",
       [](Operand mean, Operand deviation) { return normal(std::move(mean), std::move(deviation)); }},
      {"normal", "mean std size dtype=",
       [](double mean, double deviation, const Shape& size, Type dtype) {
         return normal(mean, deviation, size, {dtype});
       }},
      {"multinomial", "self num_samples replacement=false",
       [](X x, int64_t count, bool replaces) { return multinomial(x, count, {replaces}); }},
  };
}

}  // namespace kiln::nn::exported
