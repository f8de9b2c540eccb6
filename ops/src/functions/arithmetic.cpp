#include <cmath>

#include "functions/function.h"
#include "tensor_arrays.h"

namespace kiln {
namespace elementwise {
namespace {

constinit const Function kAdd{{.value = [](X a, X b) { return a + b; },
                               .domain = Domain::All,
                               .stage = Stage::Sum,
                               .onednn = primitive<dnnl_binary_add>}};
constinit const Function kSub{
    {.value = [](X a, X b) { return a - b; }, .domain = Domain::Arithmetic, .onednn = primitive<dnnl_binary_sub>}};
constinit const Function kMul{
    {.value = [](X a, X b) { return a * b; }, .domain = Domain::All, .onednn = primitive<dnnl_binary_mul>}};
constinit const Function kDiv{{.value = [](X a, X b) { return a / b; }, .onednn = primitive<dnnl_binary_div>}};
constinit const Function kNeg{{[](X a) { return -a; }, Domain::Arithmetic}};
constinit const Function kAbs{
    {.value = [](X a) { return abs(a); }, .domain = Domain::Arithmetic, .onednn = primitive<dnnl_eltwise_abs>}};
constinit const Function kLog{{[](X a) { return log(a); }}};
constinit const Function kExp{
    {.value = [](X a) { return exp(a); }, .gradients = {[](X y, X g) { return g * y; }}, .saves = Saves::Result}};
constinit const Function kSqrt{{.value = [](X a) { return sqrt(a); },
                                .gradients = {[](X y, X g) { return g / (2 * y); }},
                                .saves = Saves::Result,
                                .onednn = primitive<dnnl_eltwise_sqrt_use_dst_for_bwd>}};

constinit const Function kPow{
    {.value = [](X a, X b) { return pow(a, b); }, .domain = Domain::All, .roles = {Role::Term, Role::Exponent}}};
constinit const Function kSquare{{[](X a, X /*two*/) { return a * a; }, Domain::All}};
constinit const Function kCube{{[](X a, X /*three*/) { return a * a * a; }, Domain::All}};
// As in PyTorch, the powers 0.5 and -0.5 are roots, which are NaN at negative infinity.
constinit const Function kRoot{{[](X a, X /*half*/) { return sqrt(a); }}};
constinit const Function kInverseRoot{{.value = [](X a, X /*half*/) { return 1 / sqrt(a); },
                                       .gradients = {[](X a, X half, X g) { return g * (half * pow(a, half - 1)); }}}};

constinit const Function kMaximum{{.value = [](X a, X b) { return max(a, b); },
                                   .domain = Domain::All,
                                   .roles = {Role::LowerBound, Role::LowerBound}}};
constinit const Function kMinimum{{.value = [](X a, X b) { return min(a, b); },
                                   .domain = Domain::All,
                                   .roles = {Role::UpperBound, Role::UpperBound}}};
constinit const Function kClampBelow{{.value = [](X a, X low) { return max(a, low); },
                                      .domain = Domain::All,
                                      .gradients = {[](X a, X low, X g) { return where(a > low, g, 0); }},
                                      .roles = {Role::Term, Role::LowerBound}}};
constinit const Function kClampAbove{{.value = [](X a, X high) { return min(a, high); },
                                      .domain = Domain::All,
                                      .gradients = {[](X a, X high, X g) { return where(a < high, g, 0); }},
                                      .roles = {Role::Term, Role::UpperBound}}};
constinit const Function kClamp{
    {.value = [](X a, X low, X high) { return clip(a, low, high); },
     .domain = Domain::All,
     .gradients = {[](X a, X low, X high, X g) { return where(both(a > low, a < high), g, 0); }},
     .roles = {Role::Term, Role::LowerBound, Role::UpperBound}}};
constinit const Function kWhere{{.value = [](X a, X b, X condition) { return where(condition, a, b); },
                                 .domain = Domain::All,
                                 .roles = {Role::Stored, Role::Stored}}};

/// For bounds that are tensors. A value that ties with one shares its gradient with it, unless the two are equal.
Expr between(X a, X low, X high) {
  const Expr bounded = where(low == high, where(a < low, low, where(a > high, high, a)), clip(a, low, high));
  // A bound that is NaN gives NaN, through which no gradient flows.
  return where(either(low <= high, low > high), bounded, floor(low + high));
}
constinit const Function kClampBetween{{.value = [](X a, X low, X high) { return between(a, low, high); },
                                        .domain = Domain::All,
                                        .roles = {Role::Term, Role::LowerBound, Role::UpperBound}}};

constinit const Function kAddScaled{{[](X a, X b, X alpha) { return a + (alpha * b); }, Domain::All}};
constinit const Function kSubScaled{{[](X a, X b, X alpha) { return a - (alpha * b); }, Domain::Arithmetic}};
constinit const Function kAddcmul{{[](X a, X b, X c, X value) { return a + (value * b * c); }, Domain::Numeric}};
constinit const Function kAddcdiv{{[](X a, X b, X c, X value) { return a + (value * b / c); }}};
// Exact at both ends.
constinit const Function kLerp{{[](X a, X b, X weight) {
  return where(abs(weight) < 0.5, a + (weight * (b - a)), b - ((b - a) * (1 - weight)));
}}};

/// 1 where rounding the quotient down differs from rounding it towards zero.
Expr rounds_further(X a, X b) { return both(fmod(a, b) != 0, (fmod(a, b) < 0) != (b < 0)); }
Expr floor_quotient(X a, X b) { return round(where(b == 0, a / b, ((a - fmod(a, b)) / b) - rounds_further(a, b))); }

constinit const Function kFmod{{[](X a, X b) { return fmod(a, b); }, Domain::Numeric}};
constinit const Function kRemainder{{
    .value = [](X a, X b) { return fmod(a, b) + where(rounds_further(a, b), b, 0); },
    .domain = Domain::Numeric,
    .gradients = {Formula(), [](X a, X b, X g) { return -(g * floor_quotient(a, b)); }},
}};
constinit const Function kFloorDivide{{[](X a, X b) { return floor_quotient(a, b); }, Domain::Numeric}};
constinit const Function kTruncDivide{{[](X a, X b) { return trunc(a / b); }, Domain::Numeric}};

constinit const Function kAnd{{[](X a, X b) { return Expr(Op::And, a, b); }, Domain::Whole}};
constinit const Function kOr{{[](X a, X b) { return Expr(Op::Or, a, b); }, Domain::Whole}};
constinit const Function kXor{{[](X a, X b) { return Expr(Op::Xor, a, b); }, Domain::Whole}};

/// A factor that is a fraction must not turn integers into floating-point numbers.
template <class... Each>
Tensor scaled(const char* op, const Function& function, bool in_place, Scalar factor, Each... operands) {
  const auto is_floating = [&](const Operand& operand) {
    const std::optional<Scalar> number = Operands::number_of(operand);
    return number ? !number->is_integer() : is_floating_point(array_of(op, Operands::tensor_of(operand)).dtype);
  };
  require(factor.is_integer() || (is_floating(operands) || ...),
          "{}: the factor of integer tensors must be an integer, but is {}", op, factor.as<double>());
  // Nor must a whole one turn bools into integers.
  const auto is_bool = [](const Operand& operand) {
    return Operands::tensor_of(operand).defined() && Operands::tensor_of(operand).dtype() == DType::Bool;
  };
  const Operand scale = (is_bool(operands) && ...) ? Operand(factor.as<double>() != 0) : Operand(factor);
  return Operands(std::move(operands)..., scale).call(op, function, in_place);
}

const Function& division(const DivOptions& options) {
  const std::string& mode = options.rounding_mode;
  require(mode.empty() || mode == "trunc" || mode == "floor",
          R"(div: rounding_mode must be "trunc", "floor" or empty, but is "{}")", mode);
  if (mode.empty()) return kDiv;
  return mode == "trunc" ? kTruncDivide : kFloorDivide;
}

const Function& power_function(const char* op, const Operand& base, const Operand& exponent) {
  const std::optional<Scalar> number = Operands::number_of(exponent);
  if (!number) return kPow;
  const Tensor& tensor = Operands::tensor_of(base);
  const auto value = number->as<double>();
  require(!number->is_integer() || value >= 0 || !tensor.defined() || is_floating_point(tensor.dtype()),
          "{}: an integer tensor cannot be raised to the negative integer power {}", op, number->as<int64_t>());
  if (std::abs(value) == 0.5) return value > 0 ? kRoot : kInverseRoot;
  if (value == 2 || value == 3) return value == 2 ? kSquare : kCube;
  return kPow;
}

Tensor clamped(const char* op, Tensor input, std::optional<Operand> min, std::optional<Operand> max, bool in_place) {
  bool has_tensor = false;
  for (auto* bound : {&min, &max}) {
    if (!*bound || Operands::number_of(**bound)) continue;
    if (Operands::tensor_of(**bound).defined()) {
      has_tensor = true;
    } else {
      bound->reset();
    }
  }
  if (min && max) return Operands(std::move(input), *min, *max).call(op, has_tensor ? kClampBetween : kClamp, in_place);
  if (min) return Operands(std::move(input), *min).call(op, has_tensor ? kMaximum : kClampBelow, in_place);
  if (max) return Operands(std::move(input), *max).call(op, has_tensor ? kMinimum : kClampAbove, in_place);
  fail("{}: at least one of min and max must be given", op);
}

}  // namespace
}  // namespace elementwise

using namespace elementwise;

KILN_BINARY_FUNCTION(add, kAdd)
KILN_BINARY_FUNCTION(sub, kSub)
KILN_BINARY_FUNCTION(mul, kMul)
KILN_BINARY_FUNCTION(div, kDiv)
KILN_BINARY_FUNCTION(floor_divide, kFloorDivide)
KILN_BINARY_FUNCTION(remainder, kRemainder)
KILN_BINARY_FUNCTION(fmod, kFmod)

Tensor maximum(Operand input, Operand other) { return apply("maximum", kMaximum, std::move(input), std::move(other)); }
Tensor minimum(Operand input, Operand other) { return apply("minimum", kMinimum, std::move(input), std::move(other)); }

KILN_UNARY_FUNCTION(neg, kNeg)
KILN_UNARY_FUNCTION(abs, kAbs)
KILN_UNARY_FUNCTION(exp, kExp)
KILN_UNARY_FUNCTION(log, kLog)
KILN_UNARY_FUNCTION(sqrt, kSqrt)

Tensor add(Operand input, Operand other, const AlphaOptions& options) {
  return scaled("add", kAddScaled, false, options.alpha, std::move(input), std::move(other));
}
Tensor add_(Tensor self, Operand other, const AlphaOptions& options) {
  return scaled("add_", kAddScaled, true, options.alpha, std::move(self), std::move(other));
}
Tensor sub(Operand input, Operand other, const AlphaOptions& options) {
  return scaled("sub", kSubScaled, false, options.alpha, std::move(input), std::move(other));
}
Tensor sub_(Tensor self, Operand other, const AlphaOptions& options) {
  return scaled("sub_", kSubScaled, true, options.alpha, std::move(self), std::move(other));
}
Tensor addcmul(Tensor input, Tensor a, Tensor b, const AddcOptions& options) {
  return scaled("addcmul", kAddcmul, false, options.value, std::move(input), std::move(a), std::move(b));
}
Tensor addcmul_(Tensor self, Tensor a, Tensor b, const AddcOptions& options) {
  return scaled("addcmul_", kAddcmul, true, options.value, std::move(self), std::move(a), std::move(b));
}
Tensor addcdiv(Tensor input, Tensor a, Tensor b, const AddcOptions& options) {
  return scaled("addcdiv", kAddcdiv, false, options.value, std::move(input), std::move(a), std::move(b));
}
Tensor addcdiv_(Tensor self, Tensor a, Tensor b, const AddcOptions& options) {
  return scaled("addcdiv_", kAddcdiv, true, options.value, std::move(self), std::move(a), std::move(b));
}
Tensor div(Operand input, Operand other, const DivOptions& options) {
  return apply("div", division(options), std::move(input), std::move(other));
}
Tensor div_(Tensor self, Operand other, const DivOptions& options) {
  return apply_in_place("div_", division(options), std::move(self), std::move(other));
}
Tensor lerp(Tensor input, Tensor end, Operand weight) {
  return apply("lerp", kLerp, std::move(input), std::move(end), std::move(weight));
}
Tensor lerp_(Tensor self, Tensor end, Operand weight) {
  return apply_in_place("lerp_", kLerp, std::move(self), std::move(end), std::move(weight));
}

Tensor bitwise_and(Operand input, Operand other) {
  return apply("bitwise_and", kAnd, std::move(input), std::move(other));
}
Tensor operator&=(Tensor self, Operand other) { return apply_in_place("&=", kAnd, std::move(self), std::move(other)); }
Tensor bitwise_or(Operand input, Operand other) { return apply("bitwise_or", kOr, std::move(input), std::move(other)); }
Tensor operator|=(Tensor self, Operand other) { return apply_in_place("|=", kOr, std::move(self), std::move(other)); }
Tensor bitwise_xor(Operand input, Operand other) {
  return apply("bitwise_xor", kXor, std::move(input), std::move(other));
}
Tensor operator^=(Tensor self, Operand other) { return apply_in_place("^=", kXor, std::move(self), std::move(other)); }

Tensor bitwise_not(Tensor input) {
  const Operand all_bits = array_of("bitwise_not", input).dtype == DType::Bool ? Operand(true) : Operand(-1);
  return apply("bitwise_not", kXor, std::move(input), all_bits);
}

Tensor pow(Operand input, Operand exponent) {
  const Function& function = power_function("pow", input, exponent);
  return apply("pow", function, std::move(input), std::move(exponent));
}

Tensor pow_(Tensor self, Operand exponent) {
  const Function& function = power_function("pow_", self, exponent);
  return apply_in_place("pow_", function, std::move(self), std::move(exponent));
}

Tensor clamp(Tensor input, std::optional<Operand> min, std::optional<Operand> max) {
  return clamped("clamp", std::move(input), std::move(min), std::move(max), false);
}
Tensor clamp_(Tensor self, std::optional<Operand> min, std::optional<Operand> max) {
  return clamped("clamp_", std::move(self), std::move(min), std::move(max), true);
}
Tensor clamp_min(Tensor input, Operand min) { return clamp(std::move(input), std::move(min)); }
Tensor clamp_min_(Tensor self, Operand min) { return clamp_(std::move(self), std::move(min)); }
Tensor clamp_max(Tensor input, Operand max) { return clamp(std::move(input), {}, std::move(max)); }
Tensor clamp_max_(Tensor self, Operand max) { return clamp_(std::move(self), {}, std::move(max)); }

Tensor where(const Tensor& condition, Operand input, Operand other) {
  const DType dtype = array_of("where", condition).dtype;
  require(dtype == DType::Bool, "where: the condition must be bool, but is {}", dtype);
  return apply("where", kWhere, std::move(input), std::move(other), condition);
}

}  // namespace kiln
