#include "activation/vector.h"

#include <algorithm>
#include <array>
#include <numbers>

#include "simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "activation/vector.cpp"
#include <hwy/foreach_target.h>

#include <hwy/contrib/math/math-inl.h>

#include "kernels/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::HWY_NAMESPACE {
namespace {

using Kind = Activation::Kind;

/// From here on, mish's gate is 1 in float32.
constexpr float kMishIsLinear = 20;

HWY_INLINE auto is_positive(Vector x) { return hn::Gt(x, splat(0)); }
HWY_INLINE Vector plus(Vector x, float number) { return hn::Add(x, splat(number)); }
HWY_INLINE Vector one_minus(Vector x) { return hn::Sub(splat(1), x); }

/// The coefficients start with the constant one.
template <class... Higher>
HWY_INLINE Vector polynomial(Vector x, float first, Higher... higher) {
  if constexpr (sizeof...(higher) == 0) {
    return splat(first);
  } else {
    return hn::MulAdd(polynomial(x, higher...), x, splat(first));
  }
}

/// exp(min(x, most)). Highway's own turns NaN into 0.
HWY_INLINE Vector exp_up_to(float most, Vector x) {
  return hn::IfThenElse(hn::IsNaN(x), x, hn::Exp(kFloats, hn::Min(x, splat(most))));
}

HWY_INLINE Vector decay(Vector x) { return exp_up_to(0, hn::Neg(hn::Abs(x))); }

/// The logistic function of -|x|. That of |x| is what it lacks to 1.
HWY_INLINE Vector logistic_tail(Vector x) {
  const Vector power = decay(x);
  return hn::Div(power, plus(power, 1));
}

HWY_INLINE Vector logistic(Vector x) {
  const Vector tail = logistic_tail(x);
  return hn::IfThenElse(is_positive(x), one_minus(tail), tail);
}

/// The slope of x * logistic(u), given `stretch`, which is x times the slope of u.
HWY_INLINE Vector gated_slope(Vector u, Vector stretch) {
  const Vector tail = logistic_tail(u);
  const Vector body = one_minus(tail);
  const Vector rest = hn::IfThenElse(is_positive(u), tail, body);
  return hn::Mul(hn::IfThenElse(is_positive(u), body, tail), hn::MulAdd(stretch, rest, splat(1)));
}

/// With `power` 1, the u for which logistic(u) is the gate of GELU's approximation. With 3, its stretch.
HWY_INLINE Vector gelu_cubic(Vector x, double power) {
  const Vector cubic = splat(static_cast<float>(2 * kGeluScale * kGeluCubic * power));
  return hn::Mul(x, hn::MulAdd(hn::Mul(x, x), cubic, splat(static_cast<float>(2 * kGeluScale))));
}

HWY_INLINE Vector gelu_slope(Vector x) {
  // The cube of a huge x would overflow.
  const Vector bounded = hn::IfThenElse(hn::IsFinite(x), Bounds{splat(-100), splat(100)}.clamp(x), x);
  return gated_slope(gelu_cubic(bounded, 1), gelu_cubic(bounded, 3));
}

/// exp(2 |x|) - 1, as far as tanh is less than 1.
HWY_INLINE Vector tanh_growth(Vector x) {
  const Vector size = Bounds{splat(0), splat(10)}.clamp(hn::Abs(x));
  // 2 |x| = n log(2) + 2 rest. Adding this rounds n, and leaves the exponent of 2^n in the lowest bits.
  const Vector rounder = splat(0x1.8p23F + 127);
  const Vector rounded = hn::MulAdd(size, splat(2 * std::numbers::log2e_v<float>), rounder);
  const Vector rest = hn::NegMulAdd(hn::Sub(rounded, rounder), splat(std::numbers::ln2_v<float> / 2), size);
  const Vector power = hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::BitCast(hn::RebindToUnsigned<Floats>(), rounded)));
  // Fitted to (exp(2 rest) - 1) / rest.
  const Vector slope = polynomial(rest, 2, 2.00000002F, 1.33332327F, 0.666661638F, 0.267737296F, 0.0892233585F);
  return hn::MulAdd(hn::Mul(power, rest), slope, plus(power, -1));
}

/// growth / (growth + 2). Near 1 it works out the distance to 1, which the gradient depends on.
HWY_INLINE Vector tanh_of_size(Vector growth) {
  const auto is_near_one = hn::Gt(growth, splat(2));
  const Vector ratio = hn::Div(hn::IfThenElse(is_near_one, splat(-2), growth), plus(growth, 2));
  return hn::Add(ratio, hn::IfThenElseZero(is_near_one, splat(1)));
}

/// In two loops, since the CPU overlaps short chains of instructions better than a long one.
void tanh_floats(const float* in, float* out, int64_t count) {
  constexpr int64_t kStretch = 512;
  std::array<float, kStretch> growths;
  for (; count > 0; count -= kStretch) {
    const int64_t length = std::min(count, kStretch);
    for_each_vector(
        length, [&](auto lanes, int64_t i) HWY_ATTR { Whole().store(tanh_growth(lanes.load(in + i)), &growths[i]); });
    for_each_vector(length, [&](auto lanes, int64_t i) HWY_ATTR {
      lanes.store(hn::CopySignToAbs(tanh_of_size(Whole().load(&growths[i])), lanes.load(in + i)), out + i);
    });
    in += length;
    out += length;
  }
}

/// log(1 + x) from 0 to 1, by the series of 2 atanh(x / (2 + x)).
HWY_INLINE Vector log_of_one_plus(Vector x) {
  const Vector ratio = hn::Div(x, hn::MulAdd(x, splat(0.5F), splat(1)));
  const Vector square = hn::Mul(hn::Mul(ratio, ratio), splat(0.25F));
  return hn::Mul(ratio, polynomial(square, 1, 1.0F / 3, 1.0F / 5, 1.0F / 7, 1.0F / 9, 1.0F / 11, 1.0F / 13));
}

HWY_INLINE Vector softplus(Vector x, Vector beta, Vector threshold) {
  const Vector scaled = hn::Mul(x, beta);
  const Vector soft = hn::Add(hn::IfThenElseZero(is_positive(scaled), scaled), log_of_one_plus(decay(scaled)));
  return hn::IfThenElse(hn::Gt(scaled, threshold), x, hn::Div(soft, beta));
}

// With n = e^x (e^x + 2), tanh(softplus(x)) is n / (n + 2).

HWY_INLINE Vector mish(Vector x) {
  const Vector power = exp_up_to(kMishIsLinear, x);
  const Vector n = hn::Mul(power, plus(power, 2));
  return hn::Mul(x, hn::Div(n, plus(n, 2)));
}

HWY_INLINE Vector mish_slope(Vector x) {
  const Vector power = exp_up_to(kMishIsLinear, x);
  const Vector n = hn::Mul(power, plus(power, 2));
  const Vector below = plus(n, 2);
  const Vector of_gate = hn::Div(hn::Mul(hn::Mul(splat(4), power), plus(power, 1)), hn::Mul(below, below));
  return hn::MulAdd(x, hn::IfThenZeroElse(hn::Ge(x, splat(kMishIsLinear)), of_gate), hn::Div(n, below));
}

HWY_INLINE Vector hard_gate(Vector x) { return hn::Div(Bounds{splat(0), splat(6)}.clamp(plus(x, 3)), splat(6)); }

void activate_floats(const Activation& activation, const float* in, float* out, int64_t count) {
  const Vector alpha = splat(static_cast<float>(activation.alpha));
  const Vector beta = splat(static_cast<float>(activation.beta));
  const auto each = [=](const auto& function) HWY_ATTR {
    for_each_vector(count, [=](auto lanes, int64_t i) HWY_ATTR { lanes.store(function(lanes.load(in + i)), out + i); });
  };
  switch (activation.kind) {
    case Kind::Elu:
      return each([=](Vector x) HWY_ATTR {
        return hn::IfThenElse(hn::Le(x, splat(0)), hn::Mul(alpha, hn::Expm1(kFloats, hn::Min(x, splat(0)))), x);
      });
    case Kind::GeluTanh:
      return each([](Vector x) HWY_ATTR { return hn::Mul(x, logistic(gelu_cubic(x, 1))); });
    case Kind::Silu:
      return each([](Vector x) HWY_ATTR { return hn::Mul(x, logistic(x)); });
    case Kind::Mish:
      return each([](Vector x) HWY_ATTR { return mish(x); });
    case Kind::Softplus:
      return each([=](Vector x) HWY_ATTR { return softplus(x, alpha, beta); });
    case Kind::Sigmoid:
      return each([](Vector x) HWY_ATTR { return logistic(x); });
    case Kind::Tanh:
      return tanh_floats(in, out, count);
    case Kind::Hardswish:
      return each([](Vector x) HWY_ATTR { return hn::Mul(x, hard_gate(x)); });
    case Kind::Hardsigmoid:
      return each([](Vector x) HWY_ATTR { return hard_gate(x); });
    default:
      fail("activation {} has no vector kernel", static_cast<int>(activation.kind));
  }
}

/// A flat stretch gives 0 even for a gradient that is not finite.
void differentiate_floats(const Activation& activation, const float* saved, const float* upstream, float* out,
                          int64_t count) {
  const Vector alpha = splat(static_cast<float>(activation.alpha));
  const Vector beta = splat(static_cast<float>(activation.beta));
  const auto each = [=](const auto& function) HWY_ATTR {
    for_each_vector(count, [=](auto lanes, int64_t i) HWY_ATTR {
      lanes.store(function(lanes.load(streamed(saved + i)), lanes.load(streamed(upstream + i))), out + i);
    });
  };
  switch (activation.kind) {
    case Kind::Elu:
      return each([=](Vector x, Vector dy) HWY_ATTR {
        return hn::IfThenElse(is_positive(x), dy, hn::Mul(dy, hn::Mul(alpha, exp_up_to(0, x))));
      });
    case Kind::GeluTanh:
      return each([](Vector x, Vector dy) HWY_ATTR { return hn::Mul(dy, gelu_slope(x)); });
    case Kind::Silu:
      return each([](Vector x, Vector dy) HWY_ATTR { return hn::Mul(dy, gated_slope(x, x)); });
    case Kind::Mish:
      return each([](Vector x, Vector dy) HWY_ATTR { return hn::Mul(dy, mish_slope(x)); });
    case Kind::Softplus:
      return each([=](Vector x, Vector dy) HWY_ATTR {
        const Vector scaled = hn::Mul(x, alpha);
        return hn::IfThenElse(hn::Gt(scaled, beta), dy, hn::Mul(dy, logistic(scaled)));
      });
    case Kind::Sigmoid:
      return each([](Vector y, Vector dy) HWY_ATTR { return hn::Mul(dy, hn::Mul(y, one_minus(y))); });
    case Kind::Tanh:
      return each([](Vector y, Vector dy) HWY_ATTR { return hn::Mul(dy, hn::NegMulAdd(y, y, splat(1))); });
    case Kind::Hardswish:
      return each([](Vector x, Vector dy) HWY_ATTR {
        const Vector slope = hn::IfThenElse(hn::Ge(x, splat(3)), splat(1), hn::Div(plus(x, 1.5F), splat(3)));
        return hn::IfThenZeroElse(hn::Le(x, splat(-3)), hn::Mul(dy, slope));
      });
    case Kind::Hardsigmoid:
      return each([](Vector x, Vector dy)
                      HWY_ATTR { return hn::IfThenElseZero(hn::Lt(hn::Abs(x), splat(3)), hn::Div(dy, splat(6))); });
    default:
      fail("activation {} has no vector kernel", static_cast<int>(activation.kind));
  }
}

}  // namespace
}  // namespace kiln::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln {

HWY_EXPORT(activate_floats);
HWY_EXPORT(differentiate_floats);

void vector_activate(const Activation& activation, const float* x, float* y, int64_t count) {
  KILN_SIMD(activate_floats)(activation, x, y, count);
}

void vector_activate_backward(const Activation& activation, const float* saved, const float* dy, float* dx,
                              int64_t count) {
  KILN_SIMD(differentiate_floats)(activation, saved, dy, dx, count);
}

}  // namespace kiln
#endif
