// The transcendental functions of float32 vectors: within a few ulp over the whole range, NaN and infinities included.
#if defined(KILN_FUNCTIONS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KILN_FUNCTIONS_INL_H
#undef KILN_FUNCTIONS_INL_H
#else
#define KILN_FUNCTIONS_INL_H
#endif

#include <hwy/contrib/math/math-inl.h>

#include <numbers>

#include "vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::HWY_NAMESPACE {

HWY_INLINE Vector plus(Vector x, float number) { return hn::Add(x, splat(number)); }

/// The coefficients start with the constant one.
template <class... Higher>
HWY_INLINE Vector polynomial(Vector x, float first, Higher... higher) {
  if constexpr (sizeof...(higher) == 0) {
    return splat(first);
  } else {
    return hn::MulAdd(polynomial(x, higher...), x, splat(first));
  }
}

// Highway's functions are defined only where the result is finite.
HWY_INLINE Vector full_exp(Vector x) {
  return hn::IfThenElse(hn::IsNaN(x), x, hn::Exp(kFloats, hn::Clamp(x, splat(-105), splat(89))));
}

HWY_INLINE Vector full_expm1(Vector x) {
  const auto is_small = hn::Lt(x, splat(20));
  const Vector small = hn::Expm1(kFloats, hn::Clamp(x, splat(-20), splat(20)));
  return hn::AllTrue(kFloats, is_small) ? small : hn::IfThenElse(is_small, small, full_exp(x));
}

HWY_INLINE Vector full_log(Vector x) {
  const Vector not_positive = hn::IfThenElse(hn::Eq(x, splat(0)), hn::Neg(hn::Inf(kFloats)), hn::NaN(kFloats));
  return hn::IfThenElse(hn::Le(x, splat(0)), not_positive, hn::IfThenElse(hn::IsFinite(x), hn::Log(kFloats, x), x));
}

/// The second term restores what rounding the sum has lost.
HWY_INLINE Vector full_log1p(Vector x) {
  const Vector sum = plus(x, 1);
  const Vector lost = hn::Div(hn::Sub(x, plus(sum, -1)), sum);
  return hn::Add(full_log(sum), hn::IfThenElseZero(hn::IsFinite(lost), lost));
}

/// `tail` is the value at -|x| of a function that rises from 0 to 1, and is symmetric about 0.
HWY_INLINE Vector from_tail(Vector x, Vector tail) {
  return hn::IfThenElse(hn::Gt(x, splat(0)), hn::Sub(splat(1), tail), tail);
}

HWY_INLINE Vector logistic(Vector x) {
  const Vector power = full_exp(hn::Neg(hn::Abs(x)));
  return from_tail(x, hn::Div(power, plus(power, 1)));
}

HWY_INLINE Vector normal_cdf(Vector x) {
  const Vector t = hn::Div(splat(1), hn::MulAdd(hn::Abs(x), splat(0.305F), splat(1)));
  // Fitted to the tail over t exp(-x^2 / 2), to a relative 1e-7.
  const Vector ratio = polynomial(t, 0.121640069F, 0.122461621F, 0.103453469F, 0.120913777F, -0.0377726531F,
                                  0.185495116F, -0.152859736F, 0.0366683839F);
  return from_tail(x, hn::Mul(hn::Mul(ratio, t), full_exp(hn::Mul(hn::Mul(x, splat(-0.5F)), x))));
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

/// growth / (growth + 2), with the sign of x. Near 1 it works out the distance to 1, which the gradient depends on.
HWY_INLINE Vector tanh_from(Vector growth, Vector x) {
  const auto is_near_one = hn::Gt(growth, splat(2));
  const Vector ratio = hn::Div(hn::IfThenElse(is_near_one, splat(-2), growth), plus(growth, 2));
  return hn::CopySignToAbs(hn::Add(ratio, hn::IfThenElseZero(is_near_one, splat(1))), x);
}

}  // namespace kiln::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
