// float32's loops, for each instruction set.

#include "elementwise/vector_loops.h"

#include <algorithm>

#include "simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "elementwise/vector_loops.cpp"
#include <hwy/foreach_target.h>

#include "elementwise/functions-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::HWY_NAMESPACE {
namespace {

using elementwise::Loop;
using elementwise::Op;

template <class Function>
void each(void* out, const void* a, const void* b, const void* c, int64_t count) {
  for_each_vector(count, [=](auto lanes, int64_t i) HWY_ATTR {
    const auto load = [&](const void* values) HWY_ATTR { return lanes.load(static_cast<const float*>(values) + i); };
    if constexpr (std::is_invocable_v<Function, Vector>) {
      lanes.store(Function()(load(a)), static_cast<float*>(out) + i);
    } else if constexpr (std::is_invocable_v<Function, Vector, Vector>) {
      lanes.store(Function()(load(a), load(b)), static_cast<float*>(out) + i);
    } else {
      lanes.store(Function()(load(a), load(b), load(c)), static_cast<float*>(out) + i);
    }
  });
}

/// In two loops, since the CPU overlaps short chains of instructions better than a long one.
void tanh_loop(void* result, const void* values, const void* /*b*/, const void* /*c*/, int64_t count) {
  constexpr int64_t kStretch = 512;
  std::array<float, kStretch> growths;
  for (int64_t first = 0; first < count; first += kStretch) {
    const float* in = static_cast<const float*>(values) + first;
    float* out = static_cast<float*>(result) + first;
    const int64_t length = std::min(count - first, kStretch);
    for_each_vector(
        length, [&](auto lanes, int64_t i) HWY_ATTR { Whole().store(tanh_growth(lanes.load(in + i)), &growths[i]); });
    for_each_vector(length, [&](auto lanes, int64_t i) HWY_ATTR {
      lanes.store(tanh_from(Whole().load(&growths[i]), lanes.load(in + i)), out + i);
    });
  }
}

template <class Mask>
HWY_INLINE Vector one_where(Mask mask) {
  return hn::IfThenElseZero(mask, splat(1));
}

void vectorize_loops(elementwise::Loops& loops) {
  const auto set = [&]<class Function>(Op op, Function) { loops[static_cast<size_t>(op)] = each<Function>; };
  using V = Vector;
  set(Op::Add, [](V a, V b) HWY_ATTR { return hn::Add(a, b); });
  set(Op::Sub, [](V a, V b) HWY_ATTR { return hn::Sub(a, b); });
  set(Op::Mul, [](V a, V b) HWY_ATTR { return hn::Mul(a, b); });
  set(Op::Div, [](V a, V b) HWY_ATTR { return hn::Div(a, b); });
  set(Op::MulAdd, [](V a, V b, V c) HWY_ATTR { return hn::MulAdd(a, b, c); });
  set(Op::NegMulAdd, [](V a, V b, V c) HWY_ATTR { return hn::NegMulAdd(a, b, c); });
  set(Op::Neg, [](V a) HWY_ATTR { return hn::Neg(a); });
  set(Op::Abs, [](V a) HWY_ATTR { return hn::Abs(a); });
  set(Op::Sqrt, [](V a) HWY_ATTR { return hn::Sqrt(a); });
  set(Op::Max, [](V a, V b) HWY_ATTR { return hn::IfThenElse(hn::Or(hn::Gt(a, b), hn::IsNaN(a)), a, b); });
  set(Op::Min, [](V a, V b) HWY_ATTR { return hn::IfThenElse(hn::Or(hn::Lt(a, b), hn::IsNaN(a)), a, b); });
  set(Op::Less, [](V a, V b) HWY_ATTR { return one_where(hn::Lt(a, b)); });
  set(Op::LessEqual, [](V a, V b) HWY_ATTR { return one_where(hn::Le(a, b)); });
  set(Op::Equal, [](V a, V b) HWY_ATTR { return one_where(hn::Eq(a, b)); });
  set(Op::NotEqual, [](V a, V b) HWY_ATTR { return one_where(hn::Not(hn::Eq(a, b))); });
  set(Op::Select, [](V a, V b, V c) HWY_ATTR { return hn::IfThenElse(hn::Eq(a, splat(0)), c, b); });
  set(Op::Exp, [](V a) HWY_ATTR { return full_exp(a); });
  set(Op::Expm1, [](V a) HWY_ATTR { return full_expm1(a); });
  set(Op::Log, [](V a) HWY_ATTR { return full_log(a); });
  set(Op::Log1p, [](V a) HWY_ATTR { return full_log1p(a); });
  set(Op::Logistic, [](V a) HWY_ATTR { return logistic(a); });
  set(Op::NormalCdf, [](V a) HWY_ATTR { return normal_cdf(a); });
  loops[static_cast<size_t>(Op::Tanh)] = tanh_loop;
}

}  // namespace
}  // namespace kiln::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln {

HWY_EXPORT(vectorize_loops);

elementwise::Loops elementwise::vectorized(Loops loops) {
  KILN_SIMD(vectorize_loops)(loops);
  return loops;
}

}  // namespace kiln
#endif
