// Operators that go element by element.

#include <algorithm>
#include <cmath>
#include <numbers>

#include "exported/table.h"
#include "onnx_trace.h"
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

/// A function of the standard library, in float64, with its derivative and its name in ONNX, if it has one.
Tensor mapped(const char* name, const char* in_onnx, X input, double (*function)(double), Tensor (*slope)(X)) {
  const Tensor x = is_floating_point(input.dtype()) ? input : input.to(DType::Float32);
  const auto forward = [&](auto& context) {
    context.save_for_backward({x});
    Tensor y;
    {
      const onnx::Untraced inside;
      Floats values = x.to(DType::Float64).to_vector<double>();
      std::ranges::transform(values, values.begin(), function);
      y = tensor(values, {x.dtype()}).view(x.shape());
    }
    return onnx::noted(name, {&x}, y,
                       [&](onnx::Call& c) { return in_onnx != nullptr ? c.node(in_onnx, c.inputs()) : onnx::Value(); });
  };
  return autograd::apply(name, {x}, forward,
                         [slope](auto& context, X gradient) { return Tensors{gradient * slope(context.saved(0))}; });
}

Tensor inverse_sinh(X input) {
  return mapped("asinh", "Asinh", input, std::asinh, [](X x) { return rsqrt(square(x) + 1); });
}
Tensor inverse_cosh(X input) {
  return mapped("acosh", "Acosh", input, std::acosh, [](X x) { return rsqrt((x - 1) * (x + 1)); });
}
Tensor inverse_tanh(X input) {
  return mapped("atanh", "Atanh", input, std::atanh, [](X x) { return 1 / ((1 - x) * (1 + x)); });
}
Tensor complementary_erf(X input) {
  return mapped("erfc", nullptr, input, std::erfc,
                [](X x) { return exp(-square(x)) * (-2 * std::numbers::inv_sqrtpi); });
}

/// Two to the power of a count, as two factors that each fit. A negative count shifts every bit out.
std::pair<Tensor, Tensor> shift_factors(X count) {
  const Tensor wide = count.to(DType::Int64);
  const Tensor bits = where(wide < 0, 64, clamp_max(wide, 64));
  const Tensor half = floor_divide(bits, 2);
  return {pow(2, half), pow(2, bits - half)};
}

Tensor shifted_left(X x, X count) {
  const auto [first, second] = shift_factors(count);
  return x.to(DType::Int64) * first * second;
}

Tensor shifted_right(X x, X count) {
  const auto [first, second] = shift_factors(count);
  return floor_divide(floor_divide(x.to(DType::Int64), first), second);
}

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
      {"asinh arcsinh", "self", inverse_sinh},
      {"acosh arccosh", "self", inverse_cosh},
      {"atanh arctanh", "self", inverse_tanh},
      {"erfc special_erfc", "self", complementary_erf},
      {"special_ndtr", "self", [](X x) { return complementary_erf(x / -std::numbers::sqrt2) / 2; }},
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
      {"__lshift__ bitwise_left_shift", "self other", shifted_left},
      {"__rshift__ bitwise_right_shift", "self other", shifted_right},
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
  };
}

}  // namespace kiln::nn::exported
