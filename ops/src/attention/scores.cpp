#include "attention/scores.h"

#include <algorithm>
#include <limits>

#include "simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "attention/scores.cpp"
#include <hwy/foreach_target.h>

#include <hwy/contrib/math/math-inl.h>

#include "vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::HWY_NAMESPACE {

using attention::Scores;

// Each step covers several rows before the next begins, so that the latencies of short rows overlap.
constexpr int64_t kRowsTogether = 8;

void normalize_scores(Scores s, const float* mask, int64_t mask_pitch, int64_t visible) {
  const Vector hidden = splat(-std::numeric_limits<float>::infinity());
  for (int64_t first = 0; first < s.rows; first += kRowsTogether) {
    const int64_t end = std::min(s.rows, first + kRowsTogether);
    Vector of_row[kRowsTogether];
    for (int64_t row = first; row < end; ++row) {
      float* values = s.data + (row * s.pitch);
      const int64_t seen = std::min(s.columns, visible + row);
      // Not -inf, so that a row of -inf has the powers 0 and not NaN.
      Vector largest = splat(std::numeric_limits<float>::lowest());
      for_each_vector(s.columns, [&](auto lanes, int64_t i) HWY_ATTR {
        Vector score = hn::Mul(Whole().load(values + i), splat(s.scale));
        if (mask != nullptr) score = hn::Add(score, lanes.load(mask + (row * mask_pitch) + i));
        if (i + kLanes > seen) {
          score =
              hn::IfThenElse(hn::FirstN(kFloats, static_cast<size_t>(std::max<int64_t>(seen - i, 0))), score, hidden);
        }
        Whole().store(score, values + i);
        largest = hn::Max(largest, score);
      });
      of_row[row - first] = hn::MaxOfLanes(kFloats, largest);
    }
    for (int64_t row = first; row < end; ++row) {
      float* values = s.data + (row * s.pitch);
      Vector total = splat(0);
      for (int64_t i = 0; i < s.columns; i += kLanes) {
        const Vector shifted = hn::Sub(Whole().load(values + i), of_row[row - first]);
        const Vector power = hn::IfThenElse(hn::IsNaN(shifted), shifted, hn::Exp(kFloats, shifted));
        Whole().store(power, values + i);
        total = hn::Add(total, power);
      }
      total = hn::SumOfLanes(kFloats, total);
      of_row[row - first] = hn::IfThenZeroElse(hn::Eq(total, splat(0)), hn::Div(splat(1), total));
    }
    for (int64_t row = first; row < end; ++row) {
      float* values = s.data + (row * s.pitch);
      for (int64_t i = 0; i < s.columns; i += kLanes) {
        Whole().store(hn::Mul(Whole().load(values + i), of_row[row - first]), values + i);
      }
    }
  }
}

void differentiate_scores(Scores s, const float* kept, float* gradient) {
  for (int64_t first = 0; first < s.rows * s.pitch; first += s.pitch) {
    const auto product = [&](int64_t i)
                             HWY_ATTR { return hn::Mul(Whole().load(kept + i), Whole().load(gradient + i)); };
    Vector total = splat(0);
    for (int64_t i = first; i < first + s.columns; i += kLanes) total = hn::Add(total, product(i));
    total = hn::SumOfLanes(kFloats, total);
    for (int64_t i = first; i < first + s.columns; i += kLanes) {
      Whole().store(hn::Mul(hn::NegMulAdd(Whole().load(s.data + i), total, product(i)), splat(s.scale)), gradient + i);
    }
  }
}

}  // namespace kiln::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln {

HWY_EXPORT(normalize_scores);
HWY_EXPORT(differentiate_scores);

void attention::normalize(const Scores& scores, const float* mask, int64_t mask_pitch, int64_t visible) {
  KILN_SIMD(normalize_scores)(scores, mask, mask_pitch, visible);
}

void attention::differentiate(const Scores& weights, const float* kept, float* gradient) {
  KILN_SIMD(differentiate_scores)(weights, kept, gradient);
}

}  // namespace kiln
#endif
