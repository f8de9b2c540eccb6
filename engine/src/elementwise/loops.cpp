// The plain loops of every type, which are the reference of float32's vectorized ones.

#include "elementwise/loops.h"

#include <kiln/settings.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "dispatch.h"
#include "elementwise/scramble.h"
#include "elementwise/special.h"
#include "elementwise/vector_loops.h"

namespace kiln::elementwise {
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

template <class T, class Function>
void each(void* out, const void* a, const void* b, const void* c, int64_t count) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) {
    const auto at = [i](const void* values) { return static_cast<const T*>(values)[i]; };
    T& result = static_cast<T*>(out)[i];
    if constexpr (std::is_invocable_v<Function, T>) {
      result = static_cast<T>(Function()(at(a)));
    } else if constexpr (std::is_invocable_v<Function, T, T>) {
      result = static_cast<T>(Function()(at(a), at(b)));
    } else {
      result = static_cast<T>(Function()(at(a), at(b), at(c)));
    }
  }
}

template <class T, bool GivesRest>
void divide(void* out, const void* a, const void* b, const void* c, int64_t count) {
  require(std::count(static_cast<const T*>(b), static_cast<const T*>(b) + count, 0) == 0,
          "an integer tensor was divided by zero");
  const auto function = [](T above, T below) {
    // The CPU traps on the lowest number over -1.
    if (static_cast<int64_t>(below) == -1) return static_cast<T>(GivesRest ? 0 : -wide(above));
    return static_cast<T>(GivesRest ? above % below : above / below);
  };
  each<T, decltype(function)>(out, a, b, c, count);
}

template <class T>
constexpr Loops plain_loops() {
  Loops loops{};
  const auto set = [&]<class Function>(Op op, Function) { loops[static_cast<size_t>(op)] = each<T, Function>; };
  set(Op::Add, [](T a, T b) { return wide(a) + wide(b); });
  set(Op::Sub, [](T a, T b) { return wide(a) - wide(b); });
  set(Op::Mul, [](T a, T b) { return static_cast<decltype(wide(a))>(wide(a) * wide(b)); });
  set(Op::Neg, [](T a) { return -wide(a); });
  set(Op::Abs, [](T a) { return std::signbit(a) ? -wide(a) : wide(a); });
  set(Op::Pow, [](T a, T b) { return power(a, b); });
  set(Op::Max, [](T a, T b) { return a > b || std::isnan(a) ? a : b; });
  set(Op::Min, [](T a, T b) { return a < b || std::isnan(a) ? a : b; });
  set(Op::Less, [](T a, T b) { return a < b; });
  set(Op::LessEqual, [](T a, T b) { return a <= b; });
  set(Op::Equal, [](T a, T b) { return a == b; });
  set(Op::NotEqual, [](T a, T b) { return a != b; });
  set(Op::Select, [](T a, T b, T c) { return a != 0 ? b : c; });
  if constexpr (std::is_floating_point_v<T>) {
    set(Op::Div, [](T a, T b) { return a / b; });
    set(Op::MulAdd, [](double a, double b, double c) { return (a * b) + c; });
    set(Op::NegMulAdd, [](double a, double b, double c) { return c - (a * b); });
    set(Op::Sqrt, [](T a) { return std::sqrt(a); });
    set(Op::Exp, [](double a) { return std::exp(a); });
    set(Op::Expm1, [](double a) { return std::expm1(a); });
    set(Op::Log, [](double a) { return std::log(a); });
    set(Op::Log1p, [](double a) { return std::log1p(a); });
    set(Op::Tanh, [](double a) { return std::tanh(a); });
    set(Op::Logistic, [](double a) { return 1 / (1 + std::exp(-a)); });
    set(Op::NormalCdf, [](double a) { return std::erfc(-a / std::numbers::sqrt2) / 2; });
    set(Op::Exp2, [](double a) { return std::exp2(a); });
    set(Op::Log2, [](double a) { return std::log2(a); });
    set(Op::Log10, [](double a) { return std::log10(a); });
    set(Op::Sin, [](double a) { return std::sin(a); });
    set(Op::Cos, [](double a) { return std::cos(a); });
    set(Op::Asin, [](double a) { return std::asin(a); });
    set(Op::Acos, [](double a) { return std::acos(a); });
    set(Op::Atan2, [](double a, double b) { return std::atan2(a, b); });
    set(Op::Erf, [](double a) { return std::erf(a); });
    set(Op::Erfinv, [](double a) { return inverse_erf(a); });
    set(Op::Lgamma, [](T a) {
      int sign = 0;  // std::lgamma would write it to a global variable.
      return std::is_same_v<T, float> ? lgammaf_r(static_cast<float>(a), &sign) : lgamma_r(a, &sign);
    });
    set(Op::Polygamma, [](double a, double order) { return polygamma(static_cast<int>(order), a); });
    set(Op::Floor, [](T a) { return std::floor(a); });
    set(Op::Round, [](T a) { return std::rint(a); });
    set(Op::Trunc, [](T a) { return std::trunc(a); });
    set(Op::Fmod, [](T a, T b) { return std::fmod(a, b); });
    if constexpr (std::is_same_v<T, float>) {
      set(Op::Scramble, [](T a, T b, T c) { return scramble(a, b, c); });
      set(Op::Narrow, [](T a) { return BFloat16(a); });
    }
  } else {
    loops[static_cast<size_t>(Op::Div)] = divide<T, false>;
    loops[static_cast<size_t>(Op::Fmod)] = divide<T, true>;
    set(Op::MulAdd, [](T a, T b, T c) { return (wide(a) * wide(b)) + wide(c); });
    set(Op::NegMulAdd, [](T a, T b, T c) { return wide(c) - (wide(a) * wide(b)); });
    for (const Op rounding : {Op::Floor, Op::Round, Op::Trunc}) set(rounding, [](T a) { return a; });
    set(Op::And, [](T a, T b) { return a & b; });
    set(Op::Or, [](T a, T b) { return a | b; });
    set(Op::Xor, [](T a, T b) { return a ^ b; });
  }
  return loops;
}

template <class T>
constexpr Loops kPlain = plain_loops<T>();

}  // namespace

Loop plain_float_loop(Op op) { return kPlain<float>[static_cast<size_t>(op)]; }

const Loops& loops_for(DType dtype) {
  if ((dtype == DType::Float32 || dtype == DType::Float64) && onednn_enabled()) {
    static const std::array fast{vectorized(DType::Float32, kPlain<float>), vectorized(DType::Float64, kPlain<double>)};
    return fast[dtype == DType::Float32 ? 0 : 1];
  }
  return dispatch(dtype, []<class T>() -> const Loops& { return kPlain<T>; });
}

}  // namespace kiln::elementwise
