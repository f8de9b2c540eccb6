#include "attention/scores.h"

#include <algorithm>
#include <bit>
#include <limits>

#include "simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "attention/scores.cpp"
#include <hwy/foreach_target.h>

#include "elementwise/functions-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::HWY_NAMESPACE {

using attention::kQueries;
using attention::Tile;

/// Calls `body<Count>(first element)` to cover a column of vectors. Several at once keep the CPU busy.
template <class Body>
HWY_INLINE void down_column(const Tile& tile, int64_t column, const Body& body) {
  constexpr int kTogether = kLanes >= 16 ? 4 : 2;
  int64_t row = 0;
  for (; row + kTogether <= tile.rows; row += kTogether) body.template operator()<kTogether>((row * kQueries) + column);
  for (; row < tile.rows; ++row) body.template operator()<1>((row * kQueries) + column);
}

/// Replaces each vector by `value(it, its first element, its column)`.
template <class Value>
HWY_INLINE void transform(const Tile& tile, const Value& value) {
  for (int64_t row = 0; row < tile.rows * kQueries; row += kQueries) {
    for (int64_t column = 0; column < tile.columns; column += kLanes)
      Whole().store(value(Whole().load(tile.data + row + column), row + column, column), tile.data + row + column);
  }
}

/// Of a number that is not positive. The narrow one is right to a relative 1e-4.
template <bool IsNarrow>
HWY_INLINE Vector power_of(Vector x) {
  if constexpr (!IsNarrow) return full_exp(x);
  const Vector exponent = Bounds{splat(-160), splat(1)}.clamp(hn::Mul(x, splat(std::numbers::log2e_v<float>)));
  const Vector fraction = hn::Sub(exponent, hn::Floor(exponent));
  return hn::MulByFloorPow2(polynomial(fraction, 1, 0.69511679F, 0.22764492F, 0.07706709F), exponent);
}

template <bool IsNarrow>
HWY_FLATTEN void take_powers_as(Tile scores, float* largest, float* total, Tile earlier) {
  for (int64_t column = 0; column < scores.columns; column += kLanes) {
    const Vector before = Whole().load(largest + column);
    Vector top = before;
    down_column(scores, column, [&]<int Count>(int64_t at) HWY_ATTR {
      Vector most = Whole().load(scores.data + at);
      KILN_UNROLL
      for (int i = 1; i < Count; ++i) most = hn::Max(most, Whole().load(scores.data + at + (i * kQueries)));
      top = hn::Max(top, most);
    });
    Vector sum = splat(0);
    down_column(scores, column, [&]<int Count>(int64_t at) HWY_ATTR {
      Vector powers[Count];
      KILN_UNROLL
      for (int i = 0; i < Count; ++i)
        powers[i] = power_of<IsNarrow>(hn::Sub(Whole().load(scores.data + at + (i * kQueries)), top));
      KILN_UNROLL
      for (int i = 0; i < Count; ++i) {
        Whole().store(powers[i], scores.data + at + (i * kQueries));
        sum = hn::Add(sum, powers[i]);
      }
    });
    const Vector shrink = full_exp(hn::Sub(before, top));
    Whole().store(top, largest + column);
    Whole().store(hn::MulAdd(Whole().load(total + column), shrink, sum), total + column);
    for (int64_t at = column; at < earlier.rows * kQueries; at += kQueries)
      Whole().store(hn::Mul(Whole().load(earlier.data + at), shrink), earlier.data + at);
  }
}

void take_tile_powers(Tile scores, float* largest, float* total, Tile earlier) {
  (scores.is_narrow ? take_powers_as<true> : take_powers_as<false>)(scores, largest, total, earlier);
}

template <bool IsNarrow>
HWY_FLATTEN void differentiate_as(Tile scores, const float* largest, const float* inverse, const float* expected,
                                  float scale, float* gradient) {
  for (int64_t column = 0; column < scores.columns; column += kLanes) {
    const Vector top = Whole().load(largest + column);
    const Vector factor = Whole().load(inverse + column);
    const Vector mean = Whole().load(expected + column);
    down_column(scores, column, [&]<int Count>(int64_t at) HWY_ATTR {
      Vector weights[Count];
      KILN_UNROLL
      for (int i = 0; i < Count; ++i)
        weights[i] = hn::Mul(power_of<IsNarrow>(hn::Sub(Whole().load(scores.data + at + (i * kQueries)), top)), factor);
      KILN_UNROLL
      for (int i = 0; i < Count; ++i, at += kQueries) {
        Whole().store(weights[i], scores.data + at);
        Whole().store(hn::Mul(hn::Mul(hn::Sub(Whole().load(gradient + at), mean), splat(scale)), weights[i]),
                      gradient + at);
      }
    });
  }
}

void differentiate_tile(Tile scores, const float* largest, const float* inverse, const float* expected, float scale,
                        float* gradient) {
  (scores.is_narrow ? differentiate_as<true> : differentiate_as<false>)(scores, largest, inverse, expected, scale,
                                                                        gradient);
}

void scale_tile_columns(Tile tile, const float* factors) {
  transform(tile,
            [=](Vector x, int64_t, int64_t column) HWY_ATTR { return hn::Mul(x, Whole().load(factors + column)); });
}

void add_to_tile(Tile tile, const float* other) {
  transform(tile, [=](Vector x, int64_t at, int64_t) HWY_ATTR { return hn::Add(x, Whole().load(other + at)); });
}

void multiply_tile(Tile tile, const float* other) {
  transform(tile, [=](Vector x, int64_t at, int64_t) HWY_ATTR { return hn::Mul(x, Whole().load(other + at)); });
}

void hide_tile_triangle(Tile scores, int64_t first) {
  transform(scores, [=](Vector x, int64_t at, int64_t column) HWY_ATTR {
    const auto hidden = static_cast<size_t>(std::clamp<int64_t>(first + (at / kQueries) - column, 0, kLanes));
    return hn::IfThenElse(hn::FirstN(kFloats, hidden), splat(-std::numeric_limits<float>::infinity()), x);
  });
}

float dot_floats(ConstReals a, ConstReals b, int64_t count) {
  Vector sum = splat(0);
  for_each_vector(count,
                  [&](auto lanes, int64_t i) HWY_ATTR { sum = hn::MulAdd(lanes.load(a + i), lanes.load(b + i), sum); });
  return hn::ReduceSum(kFloats, sum);
}

HWY_FLATTEN void dot_each_row(ConstReals keys, int64_t key_pitch, ConstReals queries, int64_t query_pitch,
                              int64_t count, int64_t size, float scale, const Tile& scores) {
  for (float* row = scores.data; row != scores.data + (scores.rows * kQueries); row += kQueries, keys += key_pitch) {
    Vector values = splat(0);
    for (int64_t i = count - 1; i >= 0; --i)
      values = hn::IfThenElse(hn::FirstN(kFloats, i + 1),
                              splat(scale * dot_floats(keys, queries + (i * query_pitch), size)), values);
    Whole().store(values, row);
  }
}

float largest_in_rows(ConstReals values, int64_t rows, int64_t pitch, int64_t columns) {
  // As integers, magnitudes keep their order and NaN is the largest.
  const hn::RebindToSigned<Floats> integers;
  auto largest = hn::Zero(integers);
  for (; rows > 0; --rows, values += pitch) {
    for_each_vector(columns, [&](auto lanes, int64_t i) HWY_ATTR {
      largest = hn::Max(largest, hn::BitCast(integers, hn::Abs(lanes.load(values + i))));
    });
  }
  return std::bit_cast<float>(
      std::min(hn::ReduceMax(integers, largest), std::bit_cast<int32_t>(std::numeric_limits<float>::infinity())));
}

}  // namespace kiln::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln {

HWY_EXPORT(take_tile_powers);
HWY_EXPORT(differentiate_tile);
HWY_EXPORT(scale_tile_columns);
HWY_EXPORT(add_to_tile);
HWY_EXPORT(multiply_tile);
HWY_EXPORT(hide_tile_triangle);
HWY_EXPORT(dot_floats);
HWY_EXPORT(dot_each_row);
HWY_EXPORT(largest_in_rows);

namespace attention {

void take_powers(const Tile& scores, float* largest, float* total, const Tile& earlier) {
  KILN_SIMD(take_tile_powers)(scores, largest, total, earlier);
}
void differentiate(const Tile& scores, const float* largest, const float* inverse, const float* expected, float scale,
                   float* gradient) {
  KILN_SIMD(differentiate_tile)(scores, largest, inverse, expected, scale, gradient);
}
void scale_columns(const Tile& tile, const float* factors) { KILN_SIMD(scale_tile_columns)(tile, factors); }
void add_to(const Tile& tile, const float* other) { KILN_SIMD(add_to_tile)(tile, other); }
void multiply_by(const Tile& tile, const float* other) { KILN_SIMD(multiply_tile)(tile, other); }
void hide_triangle(const Tile& scores, int64_t first) { KILN_SIMD(hide_tile_triangle)(scores, first); }
void dot_rows(ConstReals keys, int64_t key_pitch, ConstReals queries, int64_t query_pitch, int64_t count, int64_t size,
              float scale, const Tile& scores) {
  KILN_SIMD(dot_each_row)(keys, key_pitch, queries, query_pitch, count, size, scale, scores);
}
float dot(ConstReals a, ConstReals b, int64_t count) { return KILN_SIMD(dot_floats)(a, b, count); }
float largest_magnitude(ConstReals values, int64_t rows, int64_t pitch, int64_t columns) {
  return KILN_SIMD(largest_in_rows)(values, rows, pitch, columns);
}

}  // namespace attention
}  // namespace kiln
#endif
