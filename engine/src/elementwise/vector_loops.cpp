// float32's loops, and the few that its sums need in float64, for each instruction set.

#include "elementwise/vector_loops.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "elementwise/scramble.h"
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
HWY_FLATTEN void each(void* out, const void* a, const void* b, const void* c, int64_t count) {
  const auto value = [=](auto lanes, int64_t i) HWY_ATTR {
    const auto load = [&](const void* values) HWY_ATTR { return lanes.load(static_cast<const float*>(values) + i); };
    if constexpr (std::is_invocable_v<Function, Vector>) {
      return Function()(load(a));
    } else if constexpr (std::is_invocable_v<Function, Vector, Vector>) {
      return Function()(load(a), load(b));
    } else {
      return Function()(load(a), load(b), load(c));
    }
  };
  // The CPU looks too few instructions ahead to overlap long chains, so the compiler gets several to interleave.
  constexpr int64_t kTogether = kLanes >= 16 ? 4 : 2;
  auto* result = static_cast<float*>(out);
  int64_t first = 0;
  for (; first + (kTogether * kLanes) <= count; first += kTogether * kLanes) {
    Vector values[kTogether];
    KILN_UNROLL
    for (int64_t v = 0; v < kTogether; ++v) values[v] = value(Whole(), first + (v * kLanes));
    KILN_UNROLL
    for (int64_t v = 0; v < kTogether; ++v) Whole().store(values[v], result + first + (v * kLanes));
  }
  for_each_vector(count - first,
                  [=](auto lanes, int64_t i) HWY_ATTR { lanes.store(value(lanes, first + i), result + first + i); });
}

/// A Function that is right only where `Holds`. The plain loop supplies the other lanes.
template <Op Which, class Holds, class Function>
void each_within(void* out, const void* a, const void* b, const void* c, int64_t count) {
  const auto* first = static_cast<const float*>(a);
  const auto* second = std::is_invocable_v<Function, Vector> ? first : static_cast<const float*>(b);
  const auto call = [](auto function, Vector x, [[maybe_unused]] Vector y) HWY_ATTR {
    if constexpr (std::is_invocable_v<Function, Vector>) {
      return function(x);
    } else {
      return function(x, y);
    }
  };
  for_each_vector(count, [&](auto lanes, int64_t i) HWY_ATTR {
    const Vector x = lanes.load(first + i);
    const Vector y = lanes.load(second + i);
    const auto holds = call(Holds(), x, y);
    Vector result = call(Function(), x, y);
    if (!hn::AllTrue(kFloats, holds)) [[unlikely]] {
      std::array<float, kLanes> plain{};
      elementwise::plain_float_loop(Which)(plain.data(), first + i, second + i, c, std::min(kLanes, count - i));
      result = hn::IfThenElse(holds, result, Whole().load(plain.data()));
    }
    lanes.store(result, static_cast<float*>(out) + i);
  });
}

template <Op Which, class Holds, class Function>
void set_within(elementwise::Loops& loops, Holds /*holds*/, Function /*function*/) {
  loops[static_cast<size_t>(Which)] = each_within<Which, Holds, Function>;
}

void scramble_loop(void* out, const void* a, const void* b, const void* c, int64_t count) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) {
    const auto at = [i](const void* values) { return static_cast<const float*>(values)[i]; };
    static_cast<float*>(out)[i] = elementwise::scramble(at(a), at(b), at(c));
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
  set(Op::Tanh, [](V a) HWY_ATTR { return full_tanh(a); });
  set(Op::Log2, [](V a) HWY_ATTR { return log_to_base(a, 1, 0, std::numbers::log2e_v<float>); });
  set(Op::Log10,
      [](V a) HWY_ATTR { return log_to_base(a, 0.30102539F, 4.6050390e-06F, std::numbers::log10e_v<float>); });
  set(Op::Erf, [](V a) HWY_ATTR { return full_erf(a); });
  loops[static_cast<size_t>(Op::Scramble)] = scramble_loop;
  set(Op::Floor, [](V a) HWY_ATTR { return hn::Floor(a); });
  set(Op::Round, [](V a) HWY_ATTR { return hn::Round(a); });
  set(Op::Trunc, [](V a) HWY_ATTR { return hn::Trunc(a); });
  set(Op::Narrow, [](V a) HWY_ATTR { return rounded(a); });

  const auto is_inside_one = [](V a) HWY_ATTR { return hn::Lt(hn::Abs(a), splat(1)); };
  set_within<Op::Asin>(loops, is_inside_one, [](V a) HWY_ATTR { return hn::Asin(kFloats, a); });
  set_within<Op::Acos>(loops, is_inside_one, [](V a) HWY_ATTR { return hn::Acos(kFloats, a); });
  set_within<Op::Erfinv>(loops, is_inside_one, [](V a) HWY_ATTR { return inverse_erf(a); });
  set_within<Op::Exp2>(
      loops, [](V a) HWY_ATTR { return hn::Lt(hn::Abs(a), splat(126)); },
      [](V a) HWY_ATTR { return hn::Exp2(kFloats, a); });
  set_within<Op::Atan2>(
      loops, [](V a, V b) HWY_ATTR { return hn::And(hn::IsFinite(hn::Div(a, b)), hn::IsFinite(b)); },
      [](V a, V b) HWY_ATTR {
        const V half_turn = hn::IfThenElseZero(hn::Lt(b, splat(0)), splat(std::numbers::pi_v<float>));
        return hn::CopySign(hn::Sub(half_turn, hn::Atan(kFloats, hn::Abs(hn::Div(a, b)))), a);
      });
  set_within<Op::Pow>(
      loops, [](V a, V b) HWY_ATTR { return hn::And(hn::And(hn::Gt(a, splat(0)), hn::IsFinite(a)), hn::IsFinite(b)); },
      [](V a, V b) HWY_ATTR { return positive_pow(a, b); });
#if HWY_NATIVE_FMA
  const auto is_small_angle = [](V a) HWY_ATTR { return hn::Lt(hn::Abs(a), splat(39000)); };
  set_within<Op::Sin>(loops, is_small_angle, [](V a) HWY_ATTR { return hn::Sin(kFloats, a); });
  set_within<Op::Cos>(loops, is_small_angle, [](V a) HWY_ATTR { return hn::Cos(kFloats, a); });
  set_within<Op::Fmod>(
      loops, [](V a, V b) HWY_ATTR { return hn::And(hn::Lt(hn::Abs(hn::Div(a, b)), splat(0x1p22F)), hn::IsFinite(b)); },
      [](V a, V b) HWY_ATTR { return small_fmod(a, b); });
#endif
}

template <class Function>
void each_double(void* out, const void* a, const void* b, const void* /*c*/, int64_t count) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) {
    static_cast<double*>(out)[i] = Function()(static_cast<const double*>(a)[i], static_cast<const double*>(b)[i]);
  }
}

void vectorize_double_loops(elementwise::Loops& loops) {
  loops[static_cast<size_t>(Op::Add)] = each_double<std::plus<>>;
  loops[static_cast<size_t>(Op::Sub)] = each_double<std::minus<>>;
  loops[static_cast<size_t>(Op::Mul)] = each_double<std::multiplies<>>;
}

/// Two vectors at a time, which are a cache line of bfloat16.
template <class To, class From>
HWY_INLINE void convert_row(To* to, const From* from, int64_t count) {
  const hn::Repartition<hwy::bfloat16_t, Floats> halves;
  int64_t first = 0;
  for (; first + (2 * kLanes) <= count; first += 2 * kLanes) {
    const Vector lower = Whole().load(ConstReals(streamed(from + first)));
    const Vector upper =
        Whole().load(ConstReals(std::is_same_v<From, float> ? streamed(from + first + kLanes) : from + first + kLanes));
    if constexpr (std::is_same_v<To, float>) {
      Whole().store(lower, to + first);
      Whole().store(upper, to + first + kLanes);
    } else {
      hn::StoreU(hn::OrderedDemote2To(halves, lower, upper), halves,
                 reinterpret_cast<hwy::bfloat16_t*>(streamed(to + first)));
    }
  }
  for_each_vector(count - first, [=](auto lanes, int64_t i) HWY_ATTR {
    lanes.store(lanes.load(ConstReals(from + first + i)), Reals(to + first + i));
  });
}

template <class To, class From>
HWY_NOINLINE void copy_typed_rows(To* to, int64_t to_pitch, const From* from, int64_t from_step, int64_t from_pitch,
                                  int64_t rows, int64_t columns) {
  for (; rows > 0; --rows, to += to_pitch, from += from_pitch) {
    if (from_step == 0) {
      for_each_vector(columns,
                      [=, value = splat(*from)](auto lanes, int64_t i) HWY_ATTR { lanes.store(value, Reals(to + i)); });
    } else if constexpr (std::is_same_v<To, float> && std::is_same_v<From, float>) {
      for_each_vector(columns, [=](auto lanes, int64_t i) HWY_ATTR { lanes.store(lanes.load(from + i), to + i); });
    } else {
      convert_row(to, from, columns);
    }
  }
}

void copy_real_rows(Reals to, int64_t to_pitch, ConstReals from, int64_t from_step, int64_t from_pitch, int64_t rows,
                    int64_t columns) {
  if (from_step == 1 && to_pitch == columns && from_pitch == columns) columns *= std::exchange(rows, 1);
  const auto copy = [&](auto* target) HWY_ATTR {
    from.is_narrow() ? copy_typed_rows(target, to_pitch, reinterpret_cast<const BFloat16*>(from.bytes()), from_step,
                                       from_pitch, rows, columns)
                     : copy_typed_rows(target, to_pitch, from.floats(), from_step, from_pitch, rows, columns);
  };
  to.is_narrow() ? copy(reinterpret_cast<BFloat16*>(to.bytes())) : copy(to.floats());
}

void add_widened_floats(double* to, const float* from, int64_t count) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) to[i] += from[i];
}

double sum_widened_floats(const float* values, int64_t count) {
  const hn::ScalableTag<double> doubles;
  const hn::Rebind<float, decltype(doubles)> floats;
  constexpr auto kStep = static_cast<int64_t>(hn::MaxLanes(doubles));
  constexpr int64_t kChains = 4;
  hn::Vec<decltype(doubles)> sums[kChains];
  for (auto& sum : sums) sum = hn::Zero(doubles);
  int64_t i = 0;
  for (; i + (kChains * kStep) <= count; i += kChains * kStep) {
    KILN_UNROLL
    for (int64_t k = 0; k < kChains; ++k)
      sums[k] = hn::Add(sums[k], hn::PromoteTo(doubles, hn::LoadU(floats, values + i + (k * kStep))));
  }
  for (; i < count; i += kStep)
    sums[0] = hn::Add(sums[0], hn::PromoteTo(doubles, hn::LoadN(floats, values + i, static_cast<size_t>(count - i))));
  return hn::ReduceSum(doubles, hn::Add(hn::Add(sums[0], sums[1]), hn::Add(sums[2], sums[3])));
}

void widen_floats(double* to, const float* from, int64_t count) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) to[i] = from[i];
}

}  // namespace
}  // namespace kiln::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln {

HWY_EXPORT(vectorize_loops);
HWY_EXPORT(vectorize_double_loops);
HWY_EXPORT(widen_floats);
HWY_EXPORT(add_widened_floats);
HWY_EXPORT(sum_widened_floats);
HWY_EXPORT(copy_real_rows);

elementwise::Loops elementwise::vectorized(DType dtype, Loops loops) {
  dtype == DType::Float32 ? KILN_SIMD(vectorize_loops)(loops) : KILN_SIMD(vectorize_double_loops)(loops);
  return loops;
}

void elementwise::widen(double* to, const float* from, int64_t count) { KILN_SIMD(widen_floats)(to, from, count); }

void elementwise::add_widened(double* to, const float* from, int64_t count) {
  KILN_SIMD(add_widened_floats)(to, from, count);
}

double elementwise::sum_widened(const float* values, int64_t count) {
  return KILN_SIMD(sum_widened_floats)(values, count);
}

void elementwise::copy_rows(Reals to, int64_t to_pitch, ConstReals from, int64_t from_step, int64_t from_pitch,
                            int64_t rows, int64_t columns) {
  static const auto kernel = KILN_SIMD(copy_real_rows);
  kernel(to, to_pitch, from, from_step, from_pitch, rows, columns);
}

}  // namespace kiln
#endif
