#include "simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "math/vector_math.cpp"
#include <hwy/foreach_target.h>

#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

#include "kernels/vectors-inl.h"
#include "math/vector_math.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::HWY_NAMESPACE {
namespace {

// Highway's functions are defined only where the result is finite.

HWY_INLINE Vector full_exp(Vector x) {
  const Floats d;
  const Vector bounded = hn::Clamp(x, hn::Set(d, -105.0F), hn::Set(d, 89.0F));
  return hn::IfThenElse(hn::IsNaN(x), x, hn::Exp(d, bounded));
}

HWY_INLINE Vector full_log(Vector x) {
  const Floats d;
  const Vector zero = hn::Zero(d);
  const Vector at_or_below_zero = hn::IfThenElse(hn::Eq(x, zero), hn::Neg(hn::Inf(d)), hn::NaN(d));
  return hn::IfThenElse(hn::Le(x, zero), at_or_below_zero, hn::IfThenElse(hn::IsFinite(x), hn::Log(d, x), x));
}

/// A ratio of two polynomials, fitted for a relative error of 3e-7. From 9 on, tanh is 1 in float32.
HWY_INLINE Vector full_tanh(Vector x) {
  x = Bounds{splat(-9), splat(9)}.clamp(x);
  const Vector square = hn::Mul(x, x);
  const auto polynomial = [&](float a, float b, float c, float d) HWY_ATTR {
    const Vector high = hn::MulAdd(hn::MulAdd(splat(d), square, splat(c)), square, splat(b));
    return hn::MulAdd(hn::MulAdd(high, square, splat(a)), square, splat(1));
  };
  const Vector above = polynomial(0.134158598F, 0.00353707899F, 2.12993915e-5F, 1.4333034e-8F);
  const Vector below = polynomial(0.467491861F, 0.0260344927F, 0.000335377309F, 8.17189223e-7F);
  const Vector ratio = Bounds{splat(-1), splat(1)}.clamp(hn::Div(hn::Mul(x, above), below));
  return hn::IfThenElse(hn::Eq(square, splat(81)), hn::CopySign(splat(1), x), ratio);
}

template <Vector (*Function)(Vector)>
void transform(float* out, const float* in, int64_t count) {
  for_each_vector(count, [&](auto lanes, int64_t i) HWY_ATTR { lanes.store(Function(lanes.load(in + i)), out + i); });
}

void tanh_gradients(float* out, const float* y, const float* dy, int64_t count) {
  for_each_vector(count, [&](auto lanes, int64_t i) HWY_ATTR {
    const Vector value = lanes.load(streamed(y + i));
    lanes.store(hn::Mul(lanes.load(streamed(dy + i)), hn::NegMulAdd(value, value, splat(1))), out + i);
  });
}

void softmax_gradients(float* out, const float* y, const float* dy, int64_t count, bool is_log) {
  Vector sums = splat(0);
  for_each_vector(count, [&](auto lanes, int64_t i) HWY_ATTR {
    sums = hn::MulAdd(lanes.load(dy + i), is_log ? splat(1) : lanes.load(y + i), sums);
  });
  const Vector total = hn::SumOfLanes(kFloats, sums);
  for_each_vector(count, [&](auto lanes, int64_t i) HWY_ATTR {
    const Vector value = lanes.load(y + i);
    const Vector upstream = lanes.load(dy + i);
    lanes.store(is_log ? hn::NegMulAdd(full_exp(value), total, upstream) : hn::Mul(value, hn::Sub(upstream, total)),
                out + i);
  });
}

void tanh_floats(float* out, const float* in, int64_t count) { transform<full_tanh>(out, in, count); }
void exp_floats(float* out, const float* in, int64_t count) { transform<full_exp>(out, in, count); }
void log_floats(float* out, const float* in, int64_t count) { transform<full_log>(out, in, count); }

}  // namespace
}  // namespace kiln::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln {

HWY_EXPORT(exp_floats);
HWY_EXPORT(log_floats);
HWY_EXPORT(tanh_floats);
HWY_EXPORT(tanh_gradients);
HWY_EXPORT(softmax_gradients);

void vector_exp(float* out, const float* in, int64_t count) { KILN_SIMD(exp_floats)(out, in, count); }
void vector_log(float* out, const float* in, int64_t count) { KILN_SIMD(log_floats)(out, in, count); }
void vector_tanh(float* out, const float* in, int64_t count) { KILN_SIMD(tanh_floats)(out, in, count); }
void vector_tanh_backward(float* out, const float* y, const float* dy, int64_t count) {
  KILN_SIMD(tanh_gradients)(out, y, dy, count);
}
void vector_softmax_backward(float* out, const float* y, const float* dy, int64_t count, bool is_log) {
  KILN_SIMD(softmax_gradients)(out, y, dy, count, is_log);
}

}  // namespace kiln
#endif
