// The plain loops of every type, which are the reference of float32's vectorized ones.

#include "elementwise/loops.h"

#include <kiln/settings.h>

#include <cmath>
#include <numbers>

#include "dispatch.h"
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
  }
  return loops;
}

template <class T>
constexpr Loops kPlain = plain_loops<T>();

}  // namespace

const Loops& loops_for(DType dtype) {
  if (dtype == DType::Float32 && onednn_enabled()) {
    static const Loops fast = vectorized(kPlain<float>);
    return fast;
  }
  return dispatch(dtype, []<class T>() -> const Loops& { return kPlain<T>; });
}

}  // namespace kiln::elementwise
