#include "simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "math/vector_math.cpp"
#include <hwy/foreach_target.h>

#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

#include "math/vector_math.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;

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

template <Vector (*Function)(Vector)>
void transform(float* out, const float* in, int64_t count) {
  const Floats d;
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  int64_t i = 0;
  for (; i + lanes <= count; i += lanes) hn::StoreU(Function(hn::LoadU(d, in + i)), d, out + i);
  const auto rest = static_cast<size_t>(count - i);
  if (rest > 0) hn::StoreN(Function(hn::LoadN(d, in + i, rest)), d, out + i, rest);
}

void exp_floats(float* out, const float* in, int64_t count) { transform<full_exp>(out, in, count); }
void log_floats(float* out, const float* in, int64_t count) { transform<full_log>(out, in, count); }

}  // namespace
}  // namespace kiln::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln {

HWY_EXPORT(exp_floats);
HWY_EXPORT(log_floats);

void vector_exp(float* out, const float* in, int64_t count) { KILN_SIMD(exp_floats)(out, in, count); }
void vector_log(float* out, const float* in, int64_t count) { KILN_SIMD(log_floats)(out, in, count); }

}  // namespace kiln
#endif
