#include "kernels/gemm.h"

#include <algorithm>

#include "simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/gemm.cpp"
#include <hwy/foreach_target.h>

#include "kernels/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::HWY_NAMESPACE {

using gemm::Product;

/// The columns of one panel: `Vectors` of them, of which the last is read and written through `last`.
template <int Vectors, class Last, class Tag = Floats>
struct Columns {
  using Values = hn::Vec<Tag>;
  static constexpr int kVectors = Vectors;
  static constexpr Tag kTag{};

  const float* b;
  float* c;
  Last last;

  HWY_INLINE Values load(int vector, const float* row) const {
    return vector == Vectors - 1 ? last.load(kTag, row + (vector * kLanes)) : Whole().load(kTag, row);
  }
  HWY_INLINE void store(int vector, Values value, float* row) const {
    vector == Vectors - 1 ? last.store(kTag, value, row + (vector * kLanes)) : Whole().store(kTag, value, row);
  }
};

/// `count` rows from `first`. If that is fewer than `Height`, the last is worked out again and dropped.
template <int Height, class Panel>
HWY_INLINE void multiply_tile(const Product& p, Panel columns, int64_t first, int64_t count) {
  using Values = Panel::Values;
  constexpr int Vectors = Panel::kVectors;
  auto [ahead, stride] = p.lookahead == nullptr ? Lookahead::Stretch{reinterpret_cast<const char*>(&p), 0}
                                                : p.lookahead->take(p.segments * p.depth);
  const float* a[Height];
  Values sums[Height][Vectors];
  KILN_UNROLL
  for (int row = 0; row < Height; ++row) {
    a[row] = p.a + p.a_rows[first + std::min<int64_t>(row, count - 1)];
    KILN_UNROLL
    for (Values& sum : sums[row]) sum = hn::Zero(Panel::kTag);
  }
  const int64_t a_step = p.a_step;
  const int64_t b_step = p.b_step;
  for (int64_t segment = 0; segment < p.segments; ++segment) {
    const float* b = columns.b + (segment * p.b_segment);
    int64_t at = segment * p.a_segment;
#pragma GCC unroll 2
    for (int64_t left = p.depth; left > 0; --left, at += a_step, b += b_step) {
      __builtin_prefetch(ahead, 0, 2);
      ahead += stride;
      Values right[Vectors];
      KILN_UNROLL
      for (int v = 0; v < Vectors; ++v) right[v] = columns.load(v, b);
      KILN_UNROLL
      for (int row = 0; row < Height; ++row) {
        const Values value = hn::Set(Panel::kTag, a[row][at]);
        KILN_UNROLL
        for (int v = 0; v < Vectors; ++v) sums[row][v] = hn::MulAdd(value, right[v], sums[row][v]);
      }
    }
  }
  KILN_UNROLL
  for (int row = 0; row < Height; ++row) {
    if (row >= count) break;
    float* c = columns.c + p.c_rows[first + row];
    KILN_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      columns.store(v, p.accumulate ? hn::Add(sums[row][v], columns.load(v, c)) : sums[row][v], c);
    }
  }
}

template <int Vectors, class Last, class Tag = Floats>
HWY_NOINLINE void multiply_panel(const Product& product, Columns<Vectors, Last, Tag> columns, int64_t first,
                                 int64_t end) {
  // Twelve sums fill AVX2's registers, and eight hide the latency of two multipliers.
  constexpr int kTall = Vectors == 2 ? 6 : 8;
  constexpr int kShort = 4;
  const Product p = product;
  while (first < end) {
    const int64_t left = end - first;
    const bool tall = left > kShort && (left > 2 * kShort || left <= kTall);
    const int64_t count = std::min<int64_t>(left, tall ? kTall : kShort);
    tall ? multiply_tile<kTall>(p, columns, first, count) : multiply_tile<kShort>(p, columns, first, count);
    first += count;
  }
}

void multiply_kernel(const Product& p) {
  constexpr int64_t kPanel = 2 * kLanes;
  // While all of b fits in the first-level cache, c is best written a few whole rows at a time.
  constexpr int64_t kSmallRight = 4096;
  const int64_t block = p.segments * p.depth * p.columns <= kSmallRight && p.columns > kPanel ? 24 : p.rows;
  for (int64_t first = 0; first < p.rows; first += block) {
    const int64_t end = std::min(p.rows, first + block);
    for (int64_t column = 0; column < p.columns; column += kPanel) {
      const float* b = p.b + (p.b_panel == 0 ? column : column / kPanel * p.b_panel);
      float* c = p.c + column;
      const int64_t width = p.columns - column;
      const Part part{static_cast<size_t>(width % kLanes)};
      if (width >= kPanel) {
        multiply_panel<2, Whole>(p, {b, c, {}}, first, end);
      } else if (width > kLanes) {
        multiply_panel<2, Part>(p, {b, c, part}, first, end);
      } else if (width == kLanes) {
        multiply_panel<1, Whole>(p, {b, c, {}}, first, end);
      } else if (kLanes > 8 && width <= 8) {
        // Half the vector goes at up to twice the rate.
        multiply_panel<1, Part, hn::CappedTag<float, 8>>(p, {b, c, part}, first, end);
      } else {
        multiply_panel<1, Part>(p, {b, c, part}, first, end);
      }
    }
  }
}

void transpose_kernel(const float* from, int64_t from_pitch, int64_t rows, int64_t columns, float* to,
                      int64_t to_pitch) {
  const hn::FixedTag<float, 4> four;
  const hn::FixedTag<double, 2> pairs;
  constexpr int64_t kBand = 16;  // A cache line of the result.
  const int64_t whole_rows = rows / 4 * 4;
  const int64_t whole_columns = columns / 4 * 4;
  for (int64_t band = 0; band < whole_rows; band += kBand) {
    for (int64_t column = 0; column < whole_columns; column += 4) {
      for (int64_t row = band; row < std::min(band + kBand, whole_rows); row += 4) {
        const auto in = [&](int64_t i) HWY_ATTR { return hn::LoadU(four, from + ((row + i) * from_pitch) + column); };
        const auto out = [&](int64_t i, auto value) HWY_ATTR {
          hn::StoreU(hn::BitCast(four, value), four, to + ((column + i) * to_pitch) + row);
        };
        const auto low_top = hn::BitCast(pairs, hn::InterleaveLower(four, in(0), in(1)));
        const auto high_top = hn::BitCast(pairs, hn::InterleaveUpper(four, in(0), in(1)));
        const auto low_bottom = hn::BitCast(pairs, hn::InterleaveLower(four, in(2), in(3)));
        const auto high_bottom = hn::BitCast(pairs, hn::InterleaveUpper(four, in(2), in(3)));
        out(0, hn::InterleaveLower(pairs, low_top, low_bottom));
        out(1, hn::InterleaveUpper(pairs, low_top, low_bottom));
        out(2, hn::InterleaveLower(pairs, high_top, high_bottom));
        out(3, hn::InterleaveUpper(pairs, high_top, high_bottom));
      }
    }
  }
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = row < whole_rows ? whole_columns : 0; column < columns; ++column) {
      to[(column * to_pitch) + row] = from[(row * from_pitch) + column];
    }
  }
}

int64_t lanes_kernel() { return kLanes; }

}  // namespace kiln::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln {

HWY_EXPORT(multiply_kernel);
HWY_EXPORT(transpose_kernel);
HWY_EXPORT(lanes_kernel);

int64_t gemm::lanes() {
  static const int64_t count = KILN_SIMD(lanes_kernel)();
  return count;
}

void gemm::multiply(const Product& product) {
  static const auto kernel = KILN_SIMD(multiply_kernel);
  kernel(product);
}

void gemm::transpose(const float* from, int64_t from_pitch, int64_t rows, int64_t columns, float* to,
                     int64_t to_pitch) {
  KILN_SIMD(transpose_kernel)(from, from_pitch, rows, columns, to, to_pitch);
}

}  // namespace kiln
#endif
