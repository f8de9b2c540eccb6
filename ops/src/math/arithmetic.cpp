#include <kiln/ops/arithmetic.h>
#include <kiln/settings.h>

#include <cmath>

#include "math/formula.h"
#include "math/vector_math.h"
#include "tensor_impl.h"

namespace kiln {
namespace {

/// Integers as unsigned, so that overflow wraps round as in PyTorch.
template <class T>
auto wide(T value) {
  return static_cast<std::conditional_t<std::is_integral_v<T>, uint64_t, T>>(value);
}

template <class T>
T power(T base, T exponent) {
  if constexpr (std::is_floating_point_v<T>) {
    return std::pow(base, exponent);
  } else {
    // A negative power rounds to zero, unless the base is 1 or -1.
    if (static_cast<int64_t>(exponent) < 0 && wide(base) != 1 && static_cast<int64_t>(base) != -1) return 0;
    uint64_t result = 1;
    for (uint64_t factor = wide(base), bits = wide(exponent); bits != 0; bits >>= 1U, factor *= factor) {
      if ((bits & 1U) != 0) result *= factor;
    }
    return static_cast<T>(result);
  }
}

/// The loops of `Function`, with `Vectorized` for float32 unless the reference kernels are asked for.
template <auto Vectorized, class Function>
constexpr Loops vectorized(Function function) {
  Loops result = float_loops<1>(function);
  result[DType::Float32] = [](void* out, const void* const* in, int64_t count) {
    if (onednn_enabled()) {
      Vectorized(static_cast<float*>(out), static_cast<const float*>(in[0]), count);
    } else {
      float_loops<1>(Function())[DType::Float32](out, in, count);
    }
  };
  return result;
}

constexpr auto kTimes = [](auto a, auto b) { return wide(a) * wide(b); };
constexpr auto kOver = [](auto a, auto b) { return a / b; };
constexpr auto kNegated = [](auto a) { return -wide(a); };
// These two give NaN if either value is.
constexpr auto kLarger = [](auto a, auto b) { return a > b || std::isnan(a) ? a : b; };
constexpr auto kSmaller = [](auto a, auto b) { return a < b || std::isnan(a) ? a : b; };
// In a tie, each side gets half.
constexpr auto kUnlessLess = [](auto g, auto a, auto b) { return a < b ? 0 : g * (a == b ? 0.5F : 1); };
constexpr auto kUnlessGreater = [](auto g, auto a, auto b) { return kUnlessLess(g, b, a); };
constexpr unsigned kBoth = kFirst | kSecond;

constexpr Formula kAdd{.value = loops<2>([](auto a, auto b) { return wide(a) + wide(b); }),
                       .on_onednn = dnnl_binary_add,
                       .is_residual_sum = true};
constexpr Formula kSub{Domain::Numbers,
                       loops<2>([](auto a, auto b) { return wide(a) - wide(b); }),
                       {Derivative(), derivative(kNegated)},
                       {},
                       dnnl_binary_sub};
constexpr Formula kMul{
    Domain::All, loops<2>(kTimes), {derivative<kSecond>(kTimes), derivative<kFirst>(kTimes)}, {}, dnnl_binary_mul};
constexpr Formula kDiv{
    Domain::Floating,
    float_loops<2>(kOver),
    {derivative<kSecond>(kOver), derivative<kBoth>([](auto g, auto a, auto b) { return -g * (a / b / b); })},
    {},
    dnnl_binary_div};
constexpr Formula kPow{
    Domain::All,
    loops<2>([](auto a, auto b) { return power(a, b); }),
    {derivative<kBoth>([](auto g, auto a, auto b) { return b == 0 ? 0 : g * (b * std::pow(a, b - 1)); }),
     derivative<kBoth>([](auto g, auto a, auto b) { return a == 0 && b >= 0 ? 0 : g * std::pow(a, b) * std::log(a); })},
    {Role::Term, Role::Exponent}};
constexpr Formula kSquare{Domain::All,
                          loops<2>([](auto a, auto /*two*/) { return kTimes(a, a); }),
                          {derivative<kFirst>([](auto g, auto a) { return g * (2 * a); })}};
// As in PyTorch, the powers 0.5 and -0.5 are roots, which are NaN at negative infinity.
constexpr Formula kRoot{Domain::Floating,
                        float_loops<2>([](auto a, auto half) { return half > 0 ? std::sqrt(a) : 1 / std::sqrt(a); }),
                        {derivative<kBoth>([](auto g, auto a, auto half) {
                          return g * (half * (half > 0 ? 1 / std::sqrt(a) : std::pow(a, half - 1)));
                        })}};
constexpr Formula kMaximum{Domain::All,
                           loops<2>(kLarger),
                           {derivative<kBoth>(kUnlessLess), derivative<kBoth>(kUnlessGreater)},
                           {Role::LowerBound, Role::LowerBound}};
constexpr Formula kMinimum{Domain::All,
                           loops<2>(kSmaller),
                           {derivative<kBoth>(kUnlessGreater), derivative<kBoth>(kUnlessLess)},
                           {Role::UpperBound, Role::UpperBound}};

constexpr Formula kNeg{Domain::Numbers, loops<1>(kNegated), {derivative(kNegated)}};
constexpr Formula kAbs{
    Domain::Numbers,
    loops<1>([](auto a) { return std::signbit(a) ? -wide(a) : wide(a); }),
    {derivative<kFirst>([](auto g, auto a) { return g * ((a > 0 ? 1.0F : 0) - (a < 0 ? 1.0F : 0)); })},
    {},
    dnnl_eltwise_abs};
constexpr Formula kExp{
    Domain::Floating, vectorized<vector_exp>([](auto a) { return std::exp(a); }), {derivative<kResult>(kTimes)}};
constexpr Formula kLog{
    Domain::Floating, vectorized<vector_log>([](auto a) { return std::log(a); }), {derivative<kFirst>(kOver)}};
constexpr Formula kSqrt{Domain::Floating,
                        float_loops<1>([](auto a) { return std::sqrt(a); }),
                        {derivative<kResult>([](auto g, auto root) { return g / (2 * root); })},
                        {},
                        dnnl_eltwise_sqrt};

constexpr Formula kClampBelow{Domain::All,
                              loops<2>(kLarger),
                              {derivative<kBoth>([](auto g, auto a, auto low) { return a > low ? g : 0; })},
                              {Role::Term, Role::LowerBound}};
constexpr Formula kClampAbove{Domain::All,
                              loops<2>(kSmaller),
                              {derivative<kBoth>([](auto g, auto a, auto high) { return a < high ? g : 0; })},
                              {Role::Term, Role::UpperBound}};
constexpr Formula kClamp{
    Domain::All,
    loops<3>([](auto a, auto low, auto high) { return kSmaller(kLarger(a, low), high); }),
    {derivative<kBoth | kThird>([](auto g, auto a, auto low, auto high) { return a > low && a < high ? g : 0; })},
    {Role::Term, Role::LowerBound, Role::UpperBound}};
constexpr Formula kWhere{Domain::All,
                         loops<3>([](auto a, auto b, auto condition) { return condition != 0 ? a : b; }),
                         {derivative<kThird>([](auto g, auto condition) { return condition != 0 ? g : 0; }),
                          derivative<kThird>([](auto g, auto condition) { return condition != 0 ? 0 : g; })},
                         {Role::Stored, Role::Stored}};

const Formula& power_formula(const char* op, const Operand& base, const Operand& exponent) {
  const std::optional<Scalar> number = Terms::number_of(exponent);
  if (!number) return kPow;
  const Tensor& tensor = Terms::tensor_of(base);
  require(!number->is_integer() || number->as<double>() >= 0 || !tensor.defined() || is_floating_point(tensor.dtype()),
          "{}: an integer tensor cannot be raised to the negative integer power {}", op, number->as<int64_t>());
  if (std::abs(number->as<double>()) == 0.5) return kRoot;
  return number->as<double>() == 2 ? kSquare : kPow;
}

std::pair<Terms, const Formula&> clamping(const char* op, Tensor input, std::optional<Scalar> min,
                                          std::optional<Scalar> max) {
  if (min && max) return {Terms(std::move(input), *min, *max), kClamp};
  if (min) return {Terms(std::move(input), *min), kClampBelow};
  if (max) return {Terms(std::move(input), *max), kClampAbove};
  fail("{}: at least one of min and max must be given", op);
}

}  // namespace

Tensor add(Operand input, Operand other) { return Terms(std::move(input), std::move(other)).apply("add", kAdd); }
Tensor sub(Operand input, Operand other) { return Terms(std::move(input), std::move(other)).apply("sub", kSub); }
Tensor mul(Operand input, Operand other) { return Terms(std::move(input), std::move(other)).apply("mul", kMul); }
Tensor div(Operand input, Operand other) { return Terms(std::move(input), std::move(other)).apply("div", kDiv); }
Tensor neg(Tensor input) { return Terms(std::move(input)).apply("neg", kNeg); }
Tensor abs(Tensor input) { return Terms(std::move(input)).apply("abs", kAbs); }
Tensor exp(Tensor input) { return Terms(std::move(input)).apply("exp", kExp); }
Tensor log(Tensor input) { return Terms(std::move(input)).apply("log", kLog); }
Tensor sqrt(Tensor input) { return Terms(std::move(input)).apply("sqrt", kSqrt); }

Tensor add_(Tensor self, Operand other) {
  return Terms(std::move(self), std::move(other)).apply_in_place("add_", kAdd);
}
Tensor sub_(Tensor self, Operand other) {
  return Terms(std::move(self), std::move(other)).apply_in_place("sub_", kSub);
}
Tensor mul_(Tensor self, Operand other) {
  return Terms(std::move(self), std::move(other)).apply_in_place("mul_", kMul);
}
Tensor div_(Tensor self, Operand other) {
  return Terms(std::move(self), std::move(other)).apply_in_place("div_", kDiv);
}
Tensor neg_(Tensor self) { return Terms(std::move(self)).apply_in_place("neg_", kNeg); }
Tensor abs_(Tensor self) { return Terms(std::move(self)).apply_in_place("abs_", kAbs); }
Tensor exp_(Tensor self) { return Terms(std::move(self)).apply_in_place("exp_", kExp); }
Tensor log_(Tensor self) { return Terms(std::move(self)).apply_in_place("log_", kLog); }
Tensor sqrt_(Tensor self) { return Terms(std::move(self)).apply_in_place("sqrt_", kSqrt); }

Tensor maximum(Operand input, Operand other) {
  return Terms(std::move(input), std::move(other)).apply("maximum", kMaximum);
}

Tensor minimum(Operand input, Operand other) {
  return Terms(std::move(input), std::move(other)).apply("minimum", kMinimum);
}

Tensor pow(Operand input, Operand exponent) {
  const Formula& formula = power_formula("pow", input, exponent);
  return Terms(std::move(input), std::move(exponent)).apply("pow", formula);
}

Tensor pow_(Tensor self, Operand exponent) {
  const Formula& formula = power_formula("pow_", self, exponent);
  return Terms(std::move(self), std::move(exponent)).apply_in_place("pow_", formula);
}

Tensor clamp(Tensor input, std::optional<Scalar> min, std::optional<Scalar> max) {
  auto [terms, formula] = clamping("clamp", std::move(input), min, max);
  return std::move(terms).apply("clamp", formula);
}

Tensor clamp_(Tensor self, std::optional<Scalar> min, std::optional<Scalar> max) {
  auto [terms, formula] = clamping("clamp_", std::move(self), min, max);
  return std::move(terms).apply_in_place("clamp_", formula);
}

Tensor where(const Tensor& condition, Operand input, Operand other) {
  const DType dtype = array_of("where", condition).dtype;
  require(dtype == DType::Bool, "where: the condition must be bool, but is {}", dtype);
  return Terms(std::move(input), std::move(other), condition).apply("where", kWhere);
}

}  // namespace kiln
