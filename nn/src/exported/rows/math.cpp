// Operators that go element by element.

#include <numbers>

#include "exported/table.h"
#include "shapes.h"

namespace kiln::nn::exported {
namespace {

bool is_one(Scalar number) { return number.as<double>() == 1; }

Tensor plus(Tensor a, Operand b, Scalar alpha) {
  if (is_one(alpha)) return std::move(a) + std::move(b);
  return std::move(a).add(std::move(b), {alpha});
}

Tensor minus(Operand a, Operand b, Scalar alpha) {
  if (is_one(alpha)) return std::move(a) - std::move(b);
  return std::move(a) - (std::move(b) * alpha);
}

/// In float64, for a formula that would lose digits.
template <Tensor (*Formula)(X)>
Tensor precisely(X x) {
  return Formula(x.to(DType::Float64)).to(x.dtype() == DType::Float64 ? DType::Float64 : DType::Float32);
}

Tensor inverse_sinh(X x) {
  const Tensor side = where(x < 0, -1, 1);
  return side * log1p((x * side) + (square(x) / (1 + sqrt(1 + square(x)))));
}
Tensor inverse_cosh(X x) { return log(x + sqrt((x - 1) * (x + 1))); }
Tensor inverse_tanh(X x) { return (log1p(x) - log1p(-x)) / 2; }
Tensor complementary_erf(X x) { return 1 - erf(x); }

}  // namespace

std::vector<Row> math_rows() {
  return {
      {"abs absolute", "self", abs},
      {"neg negative", "self", neg},
      {"exp", "self", exp},
      {"exp2 special_exp2", "self", exp2},
      {"expm1 special_expm1", "self", expm1},
      {"log", "self", log},
      {"log2", "self", log2},
      {"log10", "self", log10},
      {"log1p special_log1p", "self", log1p},
      {"sqrt", "self", sqrt},
      {"rsqrt", "self", rsqrt},
      {"reciprocal", "self", reciprocal},
      {"square", "self", square},
      {"sin", "self", sin},
      {"cos", "self", cos},
      {"tan", "self", tan},
      {"asin arcsin", "self", asin},
      {"acos arccos", "self", acos},
      {"atan arctan", "self", atan},
      {"sinh", "self", sinh},
      {"cosh", "self", cosh},
      {"tanh", "self", tanh},
      {"erf special_erf", "self", erf},
      {"erfinv special_erfinv", "self", erfinv},
      {"lgamma special_gammaln", "self", lgamma},
      {"digamma special_digamma special_psi", "self", digamma},
      {"sign sgn", "self", sign},
      {"floor", "self", floor},
      {"ceil", "self", ceil},
      {"trunc fix", "self", trunc},
      {"relu", "self", relu},
      {"relu6", "self", relu6},
      {"silu", "self", silu},
      {"mish", "self", mish},
      {"selu", "self", selu},
      {"sigmoid special_expit", "self", sigmoid},
      {"hardswish", "self", hardswish},
      {"hardsigmoid", "self", hardsigmoid},
      {"isnan", "self", isnan},
      {"isinf", "self", isinf},
      {"isfinite", "self", isfinite},
      {"logical_not", "self", logical_not},
      {"bitwise_not", "self", bitwise_not},
      {"mul multiply", "self other", mul},
      {"floor_divide", "self other", floor_divide},
      {"remainder", "self other", remainder},
      {"fmod", "self other", fmod},
      {"maximum max", "self other", maximum},
      {"minimum min", "self other", minimum},
      {"atan2 arctan2", "self other", atan2},
      {"logaddexp", "self other", logaddexp},
      {"xlogy special_xlogy", "self other", xlogy},
      {"eq", "self other", eq},
      {"ne not_equal", "self other", ne},
      {"lt less", "self other", lt},
      {"le less_equal", "self other", le},
      {"gt greater", "self other", gt},
      {"ge greater_equal", "self other", ge},
      {"bitwise_and __and__", "self other", bitwise_and},
      {"bitwise_or __or__", "self other", bitwise_or},
      {"bitwise_xor __xor__", "self other", bitwise_xor},
      {"logical_and", "self other", logical_and},
      {"logical_or", "self other", logical_or},
      {"logical_xor", "self other", logical_xor},
      {"log_sigmoid log_sigmoid_forward", "self", logsigmoid},
      {"asinh arcsinh", "self", precisely<inverse_sinh>},
      {"acosh arccosh", "self", precisely<inverse_cosh>},
      {"atanh arctanh", "self", precisely<inverse_tanh>},
      {"erfc special_erfc", "self", precisely<complementary_erf>},
      {"frac", "self", [](X x) { return x - trunc(x); }},
      {"deg2rad", "self", [](X x) { return x * (std::numbers::pi / 180); }},
      {"rad2deg", "self", [](X x) { return x * (180 / std::numbers::pi); }},
      {"isposinf", "self", [](X x) { return x == INFINITY; }},
      {"isneginf", "self", [](X x) { return x == -INFINITY; }},
      {"hypot", "self other",
       [](X a, X b) { return sqrt(square(a.to(DType::Float64)) + square(b.to(DType::Float64))).type_as(a); }},
      {"add", "self other alpha=1", plus},
      {"sub subtract", "self other alpha=1", minus},
      {"rsub", "other self alpha=1", minus},
      {"div divide true_divide", "self other rounding_mode==", div},
      {"div divide", "self other rounding_mode",
       [](Tensor a, Operand b, Text mode) { return std::move(a).div(std::move(b), {mode}); }},
      {"pow", "self exponent", pow},
      {"__lshift__ bitwise_left_shift", "self other", [](X a, Operand b) { return a * pow(2, std::move(b)); }},
      {"__rshift__ bitwise_right_shift", "self other",
       [](X a, Operand b) { return floor_divide(a, pow(2, std::move(b))); }},
      {"clamp clip", "self min= max=", clamp},
      {"clamp_min", "self min", clamp_min},
      {"clamp_max", "self max", clamp_max},
      {"lerp", "self end weight", lerp},
      {"where", "condition self other",
       [](X holds, Operand a, Operand b) { return where(holds.to(DType::Bool), std::move(a), std::move(b)); }},
      {"masked_fill", "self mask value", masked_fill},
      {"tril", "self diagonal=0", tril},
      {"triu", "self diagonal=0", triu},
      {"round special_round", "self decimals=0", round},
      {"logit special_logit", "self eps=", logit},
      {"addcmul", "self tensor1 tensor2 value=1",
       [](Tensor x, X a, X b, Scalar value) { return addcmul(std::move(x), a, b, {value}); }},
      {"addcdiv", "self tensor1 tensor2 value=1",
       [](Tensor x, X a, X b, Scalar value) { return addcdiv(std::move(x), a, b, {value}); }},
      {"nan_to_num", "self nan=0 posinf= neginf=",
       [](Tensor x, double nan, MaybeReal high, MaybeReal low) { return nan_to_num(std::move(x), {nan, high, low}); }},
      {"isclose", "self other rtol=1e-5 atol=1e-8 equal_nan=false",
       [](X a, X b, double rtol, double atol, bool nan) { return isclose(a, b, {rtol, atol, nan}); }},
      {"allclose", "self other rtol=1e-5 atol=1e-8 equal_nan=false",
       [](X a, X b, double rtol, double atol, bool nan) { return allclose(a, b, {rtol, atol, nan}); }},
      {"isin", "elements|element test_elements|test_element invert=false ~assume_unique",
       [](X x, X tests, bool inverts) { return any(x.unsqueeze(-1) == tests.flatten(), -1) != inverts; }},
      {"hardtanh", "self min_val=-1 max_val=1",
       [](Tensor x, double low, double high) { return hardtanh(std::move(x), {low, high}); }},
      {"leaky_relu", "self negative_slope=0.01",
       [](Tensor x, double slope) { return leaky_relu(std::move(x), {slope}); }},
      {"elu", "self alpha=1 scale==1 input_scale==1",
       [](Tensor x, double alpha) { return elu(std::move(x), {alpha}); }},
      {"elu", "self alpha=1 scale=1 input_scale=1",
       [](X x, double alpha, double scale, double inner) { return where(x > 0, x, elu(x * inner, {alpha})) * scale; }},
      {"celu", "self alpha=1", [](Tensor x, double alpha) { return celu(std::move(x), {alpha}); }},
      {"gelu", "self approximate=none", [](Tensor x, Text approximate) { return gelu(std::move(x), {approximate}); }},
      {"softplus", "self beta=1 threshold=20",
       [](Tensor x, double beta, double limit) { return softplus(std::move(x), {beta, limit}); }},
      {"threshold", "self threshold value",
       [](X x, Scalar limit, Scalar value) { return where(x <= limit, value, x); }},
      {"hardshrink", "self lambd=0.5", [](X x, double limit) { return where(abs(x) <= limit, 0, x); }},
      {"softshrink", "self lambd=0.5",
       [](X x, double limit) { return where(abs(x) <= limit, 0, x - (sign(x) * limit)); }},
      {"glu", "self dim=-1", glu},
      {"prelu", "self weight", prelu},
  };
}

}  // namespace kiln::nn::exported
