// The transcendental functions of float32 vectors: within a few ulp over the whole range, NaN and infinities included.
#if defined(KILN_FUNCTIONS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KILN_FUNCTIONS_INL_H
#undef KILN_FUNCTIONS_INL_H
#else
#define KILN_FUNCTIONS_INL_H
#endif

#include <hwy/contrib/math/math-inl.h>

#include <cmath>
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

/// Highway's takes twice the instructions, and like its others is defined only where the result is finite.
HWY_INLINE Vector full_exp(Vector x) {
  x = Bounds{splat(-105), splat(89)}.clamp(x);
  // x = n log(2) + rest. Adding this rounds n, and leaves it in the lowest bits.
  const Vector rounder = splat(0x1.8p23F);
  const Vector rounded = hn::MulAdd(x, splat(std::numbers::log2e_v<float>), rounder);
  const Vector n = hn::Sub(rounded, rounder);
  const Vector rest = hn::MulAdd(n, splat(2.12194440e-4F), hn::NegMulAdd(n, splat(0.693359375F), x));
  // Fitted to a relative 4e-9.
  const Vector power = polynomial(rest, 1, 1, 0.499999934F, 0.166665205F, 0.0416683899F, 0.0083687357F, 0.00138145598F);
#if HWY_TARGET == HWY_AVX3
  return hn::MulByFloorPow2(power, n);
#else
  // In two factors, since 2^n itself may be out of range.
  const hn::RebindToSigned<Floats> whole;
  const auto exponent = hn::Sub(hn::BitCast(whole, rounded), hn::BitCast(whole, plus(rounder, -254)));
  const auto half = hn::ShiftRight<1>(exponent);
  const auto factor = [](auto biased) HWY_ATTR { return hn::BitCast(kFloats, hn::ShiftLeft<23>(biased)); };
  return hn::Mul(hn::Mul(power, factor(half)), factor(hn::Sub(exponent, half)));
#endif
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

/// With 1 + x = 2^k (1 + f), where f comes from x itself and so has the digits that the sum has lost.
HWY_INLINE Vector full_log1p(Vector x) {
  const hn::RebindToSigned<Floats> whole;
  const auto k = hn::ShiftRight<23>(hn::Sub(hn::BitCast(whole, plus(x, 1)), hn::BitCast(whole, splat(0.70710678F))));
  const Vector scale = hn::BitCast(kFloats, hn::Sub(hn::BitCast(whole, splat(1)), hn::ShiftLeft<23>(k)));
  const Vector f = hn::MulAdd(x, scale, plus(scale, -1));
  // log(1 + f) is 2 atanh(s).
  const Vector s = hn::Div(f, plus(f, 2));
  const Vector z = hn::Mul(s, s);
  const Vector rest = hn::NegMulAdd(z, polynomial(z, 2.0F / 3, 2.0F / 5, 2.0F / 7, 2.0F / 9), f);
  const Vector result =
      hn::MulAdd(hn::ConvertTo(kFloats, k), splat(std::numbers::ln2_v<float>), hn::NegMulAdd(s, rest, f));
  const auto is_usual = hn::And(hn::Gt(x, splat(-1)), hn::Lt(x, splat(0x1p100F)));
  return hn::AllTrue(kFloats, is_usual) ? result : hn::IfThenElse(is_usual, result, full_log(plus(x, 1)));
}

/// The power of two is kept apart, so that whole powers of the base give whole numbers. log(2) to that base is
/// `of_two + rest_of_two`, where the first has so few bits that its multiples are exact.
HWY_INLINE Vector log_to_base(Vector x, float of_two, float rest_of_two, float of_e) {
  const hn::RebindToSigned<Floats> whole;
  const auto power = hn::ShiftRight<23>(hn::Sub(hn::BitCast(whole, x), hn::BitCast(whole, splat(0.70710678F))));
  const auto is_normal = hn::And(hn::Ge(x, splat(0x1p-126F)), hn::IsFinite(x));
  const Vector reduced = hn::BitCast(kFloats, hn::Sub(hn::BitCast(whole, x), hn::ShiftLeft<23>(power)));
  const Vector exponent = hn::IfThenElseZero(is_normal, hn::ConvertTo(kFloats, power));
  const Vector rest =
      hn::MulAdd(full_log(hn::IfThenElse(is_normal, reduced, x)), splat(of_e), hn::Mul(exponent, splat(rest_of_two)));
  return hn::MulAdd(exponent, splat(of_two), rest);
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

HWY_INLINE Vector full_erf(Vector x) {
  const Vector square = hn::Mul(x, x);
  // The Taylor series.
  const Vector near_zero = polynomial(square, 1.12837917F, -0.376126389F, 0.112837917F, -0.0268661706F, 0.00522397763F,
                                      -0.000854832702F, 0.00012055333F, -1.49256504e-05F);
  const Vector tail = normal_cdf(hn::Mul(hn::Abs(x), splat(-std::numbers::sqrt2_v<float>)));
  return hn::IfThenElse(hn::Lt(square, splat(0.55F)), hn::Mul(x, near_zero),
                        hn::CopySignToAbs(hn::NegMulAdd(tail, splat(2), splat(1)), x));
}

/// For |x| < 1. Both polynomials are fitted to the result over x, to a relative 1e-7.
HWY_INLINE Vector inverse_erf(Vector x) {
  const Vector depth = hn::Neg(hn::Log(kFloats, hn::Mul(hn::Sub(splat(1), x), plus(x, 1))));
  const Vector middle =
      polynomial(plus(depth, -3), 1.62354208F, 0.241630308F, -0.00573858747F, -0.000836047466F, 0.000195480135F,
                 -1.27665504e-05F, -1.88601035e-06F, 4.56933071e-07F, -4.29723977e-09F, -5.89234281e-09F);
  const Vector tail = polynomial(plus(hn::Sqrt(depth), -3.25F), 3.08388565F, 1.00525828F, 0.00536899678F,
                                 -0.00373841655F, 0.00250412275F, -0.00175337622F, 0.000935586739F, -0.000233820124F);
  return hn::Mul(x, hn::IfThenElse(hn::Lt(depth, splat(6)), middle, tail));
}

/// Exact where the quotient is below 2^22, given a fused multiply-add. That may have been rounded up to a whole number.
HWY_INLINE Vector small_fmod(Vector a, Vector b) {
  const Vector divisor = hn::Abs(b);
  const Vector rest = hn::NegMulAdd(hn::Trunc(hn::Div(hn::Abs(a), divisor)), divisor, hn::Abs(a));
  return hn::CopySign(hn::Add(rest, hn::IfThenElseZero(hn::Lt(rest, splat(0)), divisor)), a);
}

/// For a base that is finite and positive. The logarithm needs more digits than the result.
HWY_INLINE Vector positive_pow(Vector base, Vector exponent) {
#if HWY_TARGET == HWY_SCALAR
  return splat(std::pow(hn::GetLane(base), hn::GetLane(exponent)));
#else
  const hn::Repartition<double, Floats> doubles;
  const hn::Half<Floats> half;
  const auto power = [&](auto a, auto b) HWY_ATTR {
    const auto scaled = hn::Mul(hn::Log(doubles, hn::PromoteTo(doubles, a)), hn::PromoteTo(doubles, b));
    return hn::DemoteTo(half, hn::Exp(doubles, hn::Clamp(scaled, hn::Set(doubles, -110), hn::Set(doubles, 90))));
  };
  return hn::Combine(kFloats, power(hn::UpperHalf(half, base), hn::UpperHalf(half, exponent)),
                     power(hn::LowerHalf(half, base), hn::LowerHalf(half, exponent)));
#endif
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
HWY_INLINE Vector full_tanh(Vector x) {
  const Vector growth = tanh_growth(x);
  const auto is_near_one = hn::Gt(growth, splat(2));
  const Vector ratio = hn::Div(hn::IfThenElse(is_near_one, splat(-2), growth), plus(growth, 2));
  return hn::CopySignToAbs(hn::Add(ratio, hn::IfThenElseZero(is_near_one, splat(1))), x);
}

}  // namespace kiln::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
