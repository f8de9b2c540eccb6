#include <cmath>

#include "functions/function.h"
#include "tensor_arrays.h"

namespace kiln {
namespace elementwise {
namespace {

template <dnnl_alg_kind_t Algorithm>
OnOneDnn primitive(const Numbers& /*numbers*/) {
  return {.algorithm = Algorithm, .post_op = OnOneDnn::PostOp::Never};
}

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

Tensor clamped(const char* op, Tensor input, std::optional<Scalar> min, std::optional<Scalar> max, bool in_place) {
  if (min && max) return Operands(std::move(input), *min, *max).call(op, kClamp, in_place);
  if (min) return Operands(std::move(input), *min).call(op, kClampBelow, in_place);
  if (max) return Operands(std::move(input), *max).call(op, kClampAbove, in_place);
  fail("{}: at least one of min and max must be given", op);
}

}  // namespace
}  // namespace elementwise

using namespace elementwise;

Tensor add(Operand input, Operand other) { return apply("add", kAdd, std::move(input), std::move(other)); }
Tensor add_(Tensor self, Operand other) { return apply_in_place("add_", kAdd, std::move(self), std::move(other)); }
Tensor sub(Operand input, Operand other) { return apply("sub", kSub, std::move(input), std::move(other)); }
Tensor sub_(Tensor self, Operand other) { return apply_in_place("sub_", kSub, std::move(self), std::move(other)); }
Tensor mul(Operand input, Operand other) { return apply("mul", kMul, std::move(input), std::move(other)); }
Tensor mul_(Tensor self, Operand other) { return apply_in_place("mul_", kMul, std::move(self), std::move(other)); }
Tensor div(Operand input, Operand other) { return apply("div", kDiv, std::move(input), std::move(other)); }
Tensor div_(Tensor self, Operand other) { return apply_in_place("div_", kDiv, std::move(self), std::move(other)); }
Tensor maximum(Operand input, Operand other) { return apply("maximum", kMaximum, std::move(input), std::move(other)); }
Tensor minimum(Operand input, Operand other) { return apply("minimum", kMinimum, std::move(input), std::move(other)); }

Tensor neg(Tensor input) { return apply("neg", kNeg, std::move(input)); }
Tensor neg_(Tensor self) { return apply_in_place("neg_", kNeg, std::move(self)); }
Tensor abs(Tensor input) { return apply("abs", kAbs, std::move(input)); }
Tensor abs_(Tensor self) { return apply_in_place("abs_", kAbs, std::move(self)); }
Tensor exp(Tensor input) { return apply("exp", kExp, std::move(input)); }
Tensor exp_(Tensor self) { return apply_in_place("exp_", kExp, std::move(self)); }
Tensor log(Tensor input) { return apply("log", kLog, std::move(input)); }
Tensor log_(Tensor self) { return apply_in_place("log_", kLog, std::move(self)); }
Tensor sqrt(Tensor input) { return apply("sqrt", kSqrt, std::move(input)); }
Tensor sqrt_(Tensor self) { return apply_in_place("sqrt_", kSqrt, std::move(self)); }

Tensor pow(Operand input, Operand exponent) {
  const Function& function = power_function("pow", input, exponent);
  return apply("pow", function, std::move(input), std::move(exponent));
}

Tensor pow_(Tensor self, Operand exponent) {
  const Function& function = power_function("pow_", self, exponent);
  return apply_in_place("pow_", function, std::move(self), std::move(exponent));
}

Tensor clamp(Tensor input, std::optional<Scalar> min, std::optional<Scalar> max) {
  return clamped("clamp", std::move(input), min, max, false);
}
Tensor clamp_(Tensor self, std::optional<Scalar> min, std::optional<Scalar> max) {
  return clamped("clamp_", std::move(self), min, max, true);
}

Tensor where(const Tensor& condition, Operand input, Operand other) {
  const DType dtype = array_of("where", condition).dtype;
  require(dtype == DType::Bool, "where: the condition must be bool, but is {}", dtype);
  return apply("where", kWhere, std::move(input), std::move(other), condition);
}

}  // namespace kiln
