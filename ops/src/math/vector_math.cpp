#include <algorithm>
#include <cmath>

#include "simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "math/vector_math.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

#include "elementwise/functions-inl.h"
#include "math/vector_math.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::HWY_NAMESPACE {
namespace {

/// `values` in the lanes that `lanes` covers, and `rest` in the others.
HWY_INLINE Vector covered(Whole /*lanes*/, Vector values, Vector /*rest*/) { return values; }
HWY_INLINE Vector covered(Part lanes, Vector values, Vector rest) {
  return hn::IfThenElse(hn::FirstN(kFloats, lanes.count), values, rest);
}

void log_softmax_floats(float* out, const float* in, int64_t count) {
  Vector largest = splat(in[0]);
  for_each_vector(count, [&](auto lanes, int64_t i)
                             HWY_ATTR { largest = hn::Max(largest, covered(lanes, lanes.load(in + i), largest)); });
  largest = hn::MaxOfLanes(kFloats, largest);
  // A float32 sum drifts over a long row.
  constexpr int64_t kStretch = 512;
  double total = 0;
  for (int64_t first = 0; first < count; first += kStretch) {
    Vector sums = splat(0);
    for_each_vector(std::min(kStretch, count - first), [&](auto lanes, int64_t i) HWY_ATTR {
      const Vector power = hn::Exp(kFloats, hn::Sub(covered(lanes, lanes.load(in + first + i), largest), largest));
      sums = hn::Add(sums, covered(lanes, power, splat(0)));
    });
    total += hn::ReduceSum(kFloats, sums);
  }
  const Vector logarithm = splat(static_cast<float>(std::log(total)));
  for_each_vector(count, [&](auto lanes, int64_t i) HWY_ATTR {
    lanes.store(hn::Sub(hn::Sub(lanes.load(in + i), largest), logarithm), out + i);
  });
}

MeanAndVariance moments_of_floats(const float* in, int64_t count) {
  // About one of the values, one pass is accurate however large the mean.
  const double pivot = in[0];
  double sum = 0;
  double squares = 0;
  const hn::ScalableTag<double> doubles;
  const hn::Rebind<float, decltype(doubles)> floats;
  constexpr int64_t kStep = hn::MaxLanes(doubles);
  int64_t i = 0;
  auto sums = hn::Zero(doubles);
  auto even_squares = sums;
  auto odd_squares = sums;
  for (; i + (2 * kStep) <= count; i += 2 * kStep) {
    const auto even = hn::Sub(hn::PromoteTo(doubles, hn::LoadU(floats, in + i)), hn::Set(doubles, pivot));
    const auto odd = hn::Sub(hn::PromoteTo(doubles, hn::LoadU(floats, in + i + kStep)), hn::Set(doubles, pivot));
    sums = hn::Add(sums, hn::Add(even, odd));
    even_squares = hn::MulAdd(even, even, even_squares);
    odd_squares = hn::MulAdd(odd, odd, odd_squares);
  }
  for (; i < count; ++i) {
    sum += in[i] - pivot;
    squares += (in[i] - pivot) * (in[i] - pivot);
  }
  const double share = 1 / static_cast<double>(count);
  const double offset = (sum + hn::ReduceSum(doubles, sums)) * share;
  const double mean_square = (squares + hn::ReduceSum(doubles, hn::Add(even_squares, odd_squares))) * share;
  return {pivot + offset, std::max(mean_square - (offset * offset), 0.0)};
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

void running_sum_of_floats(float* out, const float* in, int64_t count) {
  const hn::ScalableTag<double> doubles;
  const hn::Rebind<float, decltype(doubles)> floats;
  constexpr int kWidth = hn::MaxLanes(doubles);
  auto total = hn::Zero(doubles);
  int64_t i = 0;
  for (; i + kWidth <= count; i += kWidth) {
    auto sums = hn::PromoteTo(doubles, hn::LoadU(floats, in + i));
    KILN_UNROLL
    for (int by = 1; by < kWidth; by *= 2) sums = hn::Add(sums, hn::SlideUpLanes(doubles, sums, by));
    hn::StoreU(hn::DemoteTo(floats, hn::Add(total, sums)), floats, out + i);
    total = hn::Add(total, hn::BroadcastLane<kWidth - 1>(sums));
  }
  for (double last = hn::GetLane(total); i < count; ++i) out[i] = static_cast<float>(last += in[i]);
}

}  // namespace
}  // namespace kiln::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln {

HWY_EXPORT(log_softmax_floats);
HWY_EXPORT(moments_of_floats);
HWY_EXPORT(running_sum_of_floats);
HWY_EXPORT(softmax_gradients);

void vector_running_sum(float* out, const float* in, int64_t count) {
  KILN_SIMD(running_sum_of_floats)(out, in, count);
}
void vector_log_softmax(float* out, const float* in, int64_t count) { KILN_SIMD(log_softmax_floats)(out, in, count); }
MeanAndVariance vector_moments(const float* in, int64_t count) { return KILN_SIMD(moments_of_floats)(in, count); }
void vector_softmax_backward(float* out, const float* y, const float* dy, int64_t count, bool is_log) {
  KILN_SIMD(softmax_gradients)(out, y, dy, count, is_log);
}

}  // namespace kiln
#endif
