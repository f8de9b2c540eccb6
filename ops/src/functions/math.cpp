#include <kiln/ops/math.h>

#include <limits>

#include "functions/function.h"
#include "tensor_arrays.h"

namespace kiln {
namespace elementwise {
namespace {

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr double kInfinity = std::numeric_limits<double>::infinity();

template <Op Which>
constinit const Function kPrimitive{{[](X x) { return Expr(Which, x); }}};

constinit const Function kTan{{.value = [](X x) { return sin(x) / cos(x); },
                               .gradients = {[](X y, X g) { return g * (1 + (y * y)); }},
                               .saves = Saves::Result,
                               .onnx = "Tan"}};
constinit const Function kAtan{{[](X x) { return Expr(Op::Atan2, x, 1); }}};
constinit const Function kAtan2{{[](X y, X x) { return Expr(Op::Atan2, y, x); }}};
constinit const Function kDigamma{{[](X x) { return Expr(Op::Polygamma, x, 0); }}};

// As a product of two roots, exp(x) / 2 does not overflow before it must.
Expr half_exp(X x) { return exp(x * 0.5) * 0.5 * exp(x * 0.5); }
Expr hyperbolic_cosine(X x) { return half_exp(x) + half_exp(-x); }
Expr hyperbolic_sine(X x) {
  const Expr growth = expm1(x);
  return where(abs(x) < 1, (growth + (growth / (growth + 1))) * 0.5, half_exp(x) - half_exp(-x));
}
constinit const Function kSinh{{.value = [](X x) { return hyperbolic_sine(x); },
                                .gradients = {[](X x, X g) { return g * hyperbolic_cosine(x); }},
                                .onnx = "Sinh"}};
constinit const Function kCosh{{.value = [](X x) { return hyperbolic_cosine(x); },
                                .gradients = {[](X x, X g) { return g * hyperbolic_sine(x); }},
                                .onnx = "Cosh"}};

constinit const Function kRsqrt{{.value = [](X x) { return 1 / sqrt(x); },
                                 .gradients = {[](X y, X g) { return g * -0.5 * y * y * y; }},
                                 .saves = Saves::Result}};
constinit const Function kReciprocal{
    {.value = [](X x) { return 1 / x; }, .gradients = {[](X y, X g) { return -g * y * y; }}, .saves = Saves::Result}};

constinit const Function kSquare{
    {.value = [](X x) { return x * x; }, .domain = Domain::Arithmetic, .onednn = primitive<dnnl_eltwise_square>}};
constinit const Function kSign{{[](X x) { return sign(x); }, Domain::All}};
constinit const Function kFloor{{[](X x) { return floor(x); }, Domain::Arithmetic}};
constinit const Function kCeil{{[](X x) { return -floor(-x); }, Domain::Arithmetic}};
constinit const Function kTrunc{{[](X x) { return trunc(x); }, Domain::Arithmetic}};
constinit const Function kRound{
    {.value = [](X x) { return round(x); }, .domain = Domain::Arithmetic, .onednn = primitive<dnnl_eltwise_round>}};
constinit const Function kRoundAt{
    {[](X x, X up, X down) { return round(x * up / down) * down / up; }, Domain::FloatingOnly}};

constinit const Function kLogaddexp{{
    .value = [](X a, X b) { return max(a, b) + log1p(exp(where(a == b, 0, min(a, b) - max(a, b)))); },
    .gradients = {[](X a, X b, X g) { return g * logistic(a - b); }, [](X a, X b, X g) { return g * logistic(b - a); }},
}};

Expr times_log(X a, X b) { return where(both(a == 0, b == b), 0, a * log(b)); }  // NOLINT(misc-redundant-expression)
constinit const Function kXlogy{{
    .value = [](X a, X b) { return times_log(a, b); },
    .gradients = {[](X a, X b, X g) { return where(both(a == 0, b <= 0), 0, g * log(b)); },
                  [](X a, X b, X g) { return g * a / b; }},
}};

Expr log_odds(X p) { return log(p / (1 - p)); }
constinit const Function kLogit{{
    .value = [](X p) { return log_odds(p); },
    .gradients = {[](X p, X g) { return where(either(p < 0, p > 1), kNan, g / (p * (1 - p))); }},
}};
constinit const Function kClampedLogit{{
    .value = [](X p, X eps) { return log_odds(where(p < eps, eps, min(p, 1 - eps))); },
    .gradients = {[](X p, X eps, X g) { return where(either(p < eps, p > 1 - eps), 0, g / (p * (1 - p))); }},
}};

constinit const Function kNanToNum{{
    .value =
        [](X x, X nan, X high, X low) {
          // NOLINTNEXTLINE(misc-redundant-expression)
          return where(x != x, nan, where(x == kInfinity, high, where(x == -kInfinity, low, x)));
        },
    .domain = Domain::FloatingOnly,
    .roles = {Role::Term, Role::Stored, Role::Stored, Role::Stored},
}};

Tensor rounded(const char* op, Tensor input, int64_t decimals, bool in_place) {
  if (decimals == 0) return Operands(std::move(input)).call(op, kRound, in_place);
  const auto power = [](double exponent) { return std::pow(10.0, std::max(exponent, 0.0)); };
  const auto digits = static_cast<double>(decimals);
  return Operands(std::move(input), power(digits), power(-digits)).call(op, kRoundAt, in_place);
}

Tensor made_finite(const char* op, Tensor input, const NanToNumOptions& options, bool in_place) {
  const DType dtype = array_of(op, input).dtype;
  if (!is_floating_point(dtype)) return in_place ? input : input.clone();
  const double largest = is_real(dtype) ? std::numeric_limits<float>::max() : std::numeric_limits<double>::max();
  return Operands(std::move(input), options.nan, options.posinf.value_or(largest), options.neginf.value_or(-largest))
      .call(op, kNanToNum, in_place);
}

}  // namespace
}  // namespace elementwise

using namespace elementwise;

KILN_UNARY_FUNCTION(sin, kPrimitive<Op::Sin>)
KILN_UNARY_FUNCTION(cos, kPrimitive<Op::Cos>)
KILN_UNARY_FUNCTION(tan, kTan)
KILN_UNARY_FUNCTION(asin, kPrimitive<Op::Asin>)
KILN_UNARY_FUNCTION(acos, kPrimitive<Op::Acos>)
KILN_UNARY_FUNCTION(atan, kAtan)
KILN_UNARY_FUNCTION(sinh, kSinh)
KILN_UNARY_FUNCTION(cosh, kCosh)
KILN_UNARY_FUNCTION(erf, kPrimitive<Op::Erf>)
KILN_UNARY_FUNCTION(erfinv, kPrimitive<Op::Erfinv>)
KILN_UNARY_FUNCTION(lgamma, kPrimitive<Op::Lgamma>)
KILN_UNARY_FUNCTION(digamma, kDigamma)
KILN_UNARY_FUNCTION(log1p, kPrimitive<Op::Log1p>)
KILN_UNARY_FUNCTION(expm1, kPrimitive<Op::Expm1>)
KILN_UNARY_FUNCTION(log2, kPrimitive<Op::Log2>)
KILN_UNARY_FUNCTION(log10, kPrimitive<Op::Log10>)
KILN_UNARY_FUNCTION(exp2, kPrimitive<Op::Exp2>)
KILN_UNARY_FUNCTION(rsqrt, kRsqrt)
KILN_UNARY_FUNCTION(reciprocal, kReciprocal)
KILN_UNARY_FUNCTION(sign, kSign)
KILN_UNARY_FUNCTION(floor, kFloor)
KILN_UNARY_FUNCTION(ceil, kCeil)
KILN_UNARY_FUNCTION(trunc, kTrunc)
KILN_BINARY_FUNCTION(atan2, kAtan2)

Tensor square(Tensor input) {
  if (array_of("square", input).dtype == DType::Bool) return input.to(DType::Int64);
  return apply("square", kSquare, std::move(input));
}
Tensor square_(Tensor self) { return apply_in_place("square_", kSquare, std::move(self)); }

Tensor logaddexp(Operand input, Operand other) {
  return apply("logaddexp", kLogaddexp, std::move(input), std::move(other));
}
Tensor xlogy(Operand input, Operand other) { return apply("xlogy", kXlogy, std::move(input), std::move(other)); }

Tensor logit(Tensor input, std::optional<double> eps) {
  return eps && *eps >= 0 ? apply("logit", kClampedLogit, std::move(input), *eps)
                          : apply("logit", kLogit, std::move(input));
}

Tensor round(Tensor input, int64_t decimals) { return rounded("round", std::move(input), decimals, false); }
Tensor round_(Tensor self, int64_t decimals) { return rounded("round_", std::move(self), decimals, true); }

Tensor nan_to_num(Tensor input, const NanToNumOptions& options) {
  return made_finite("nan_to_num", std::move(input), options, false);
}
Tensor nan_to_num_(Tensor self, const NanToNumOptions& options) {
  return made_finite("nan_to_num_", std::move(self), options, true);
}

}  // namespace kiln
