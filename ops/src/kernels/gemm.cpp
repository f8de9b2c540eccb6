#include "kernels/gemm.h"

#include <algorithm>

#include "require.h"
#include "simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/gemm.cpp"
#include <hwy/foreach_target.h>

#include "vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::HWY_NAMESPACE {

using gemm::Product;

/// The columns of a tile: `Vectors` of them, of which the last is read and written through `last`.
template <bool Pairs, int Vectors, class Last, class Tag = Floats>
struct Columns {
  using Values = hn::Vec<Tag>;
  static constexpr int kVectors = Vectors;
  static constexpr Tag kTag{};

  const float* b;
  float* c;
  const float* bias;
  Last last;
  int64_t next_panel = 0;  ///< Where the third vector of a row of b is.

  static HWY_INLINE Values multiply_add(Values left, Values right, Values sum) {
    if constexpr (!Pairs) return hn::MulAdd(left, right, sum);
#if HWY_TARGET == HWY_AVX3
    // Highway has this only in a further target, for which it would compile every kernel again.
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(left.raw), "v"(right.raw));
#endif
    return sum;
  }

  HWY_INLINE Values load(int vector, const float* from) const {
    return vector == Vectors - 1 ? last.load(kTag, from) : Whole().load(kTag, from);
  }
  HWY_INLINE Values load_b(int vector, const float* row) const {
    return load(vector, row + (vector / 2 * next_panel) + (vector % 2 * kLanes));
  }
  HWY_INLINE Values load_c(int vector, const float* row) const { return load(vector, row + (vector * kLanes)); }
  HWY_INLINE void store(int vector, Values value, float* row) const {
    vector == Vectors - 1 ? last.store(kTag, value, row + (vector * kLanes))
                          : Whole().store(kTag, value, row + (vector * kLanes));
  }
};

/// A tile of c, in registers.
template <int Height, class Panel>
struct Tile {
  using Values = Panel::Values;

  HWY_INLINE Tile(const Product& p, int64_t steps)
      : ahead(p.lookahead == nullptr ? Lookahead::Stretch{reinterpret_cast<const char*>(&p), 0}
                                     : p.lookahead->take(steps)) {
    KILN_UNROLL
    for (auto& row : sums) {
      KILN_UNROLL
      for (Values& sum : row) sum = hn::Zero(Panel::kTag);
    }
  }

  /// One step along the depth: `left(row)` times a row of b.
  template <class Left>
  HWY_INLINE void add(const Left& left, const Panel& columns, const float* b) {
    __builtin_prefetch(ahead.from, 0, 2);
    ahead.from += ahead.stride;
    Values right[Panel::kVectors];
    KILN_UNROLL
    for (int v = 0; v < Panel::kVectors; ++v) right[v] = columns.load_b(v, b);
    KILN_UNROLL
    for (int row = 0; row < Height; ++row) {
      const Values value = hn::Set(Panel::kTag, left(row));
      KILN_UNROLL
      for (int v = 0; v < Panel::kVectors; ++v) sums[row][v] = Panel::multiply_add(value, right[v], sums[row][v]);
    }
  }

  /// `addend` is a row of c, the bias or null.
  HWY_INLINE void write(int row, const Panel& columns, const float* addend, float* c) const {
    KILN_UNROLL
    for (int v = 0; v < Panel::kVectors; ++v) {
      columns.store(v, addend != nullptr ? hn::Add(sums[row][v], columns.load_c(v, addend)) : sums[row][v], c);
    }
  }

  Lookahead::Stretch ahead;
  Values sums[Height][Panel::kVectors];
};

/// Whole tiles of a product without tables or segments. At a small depth, the bookkeeping for those costs a fifth.
template <int Height, class Panel>
HWY_NOINLINE void multiply_plain(const Product& p, Panel columns, int64_t first, int64_t tiles) {
  const int64_t a_pitch = p.a_rows.pitch;
  const int64_t a_step = p.a_step;
  const int64_t b_step = p.b_step;
  for (; tiles > 0; --tiles, first += Height) {
    Tile<Height, Panel> tile(p, p.depth);
    const float* a = p.a + (first * a_pitch);
    const float* b = columns.b;
    const int64_t c_pitch = p.c_rows.pitch;
    float* c = columns.c + (first * c_pitch);
#pragma GCC unroll 2
    for (int64_t left = p.depth; left > 0; --left, a += a_step, b += b_step) {
      tile.add([&](int row) HWY_ATTR { return a[row * a_pitch]; }, columns, b);
    }
    const bool accumulate = p.accumulate;
    KILN_UNROLL
    for (int row = 0; row < Height; ++row, c += c_pitch) tile.write(row, columns, accumulate ? c : columns.bias, c);
  }
}

/// `count` rows from `first`. If that is fewer than `Height`, the last is worked out again and dropped.
template <int Height, class Panel>
HWY_INLINE void multiply_any(const Product& p, const Panel& columns, int64_t first, int64_t count) {
  Tile<Height, Panel> tile(p, p.segments * p.depth);
  const float* a[Height];
  if (count == Height && p.a_rows.table != nullptr) {
    KILN_UNROLL
    for (int row = 0; row < Height; ++row) a[row] = p.a + p.a_rows.table[first + row];
  } else {
    KILN_UNROLL
    for (int row = 0; row < Height; ++row) a[row] = p.a + p.a_rows[first + std::min<int64_t>(row, count - 1)];
  }
  const int64_t a_step = p.a_step;
  const int64_t b_step = p.b_step;
  const float* b = columns.b;
  for (int64_t segment = 0; segment < (p.depth > 0 ? p.segments : 0); ++segment) {
    int64_t at = p.a_segments[segment];
    int64_t left = p.depth;
    do {
      tile.add([&](int row) HWY_ATTR { return a[row][at]; }, columns, b);
      at += a_step;
      asm("" : "+r"(at));  // Keeps one index. GCC would step a pointer for each row.
      b += b_step;
    } while (--left > 0);
    b += p.b_segment - (p.depth * b_step);
  }
  const gemm::Rows c_rows = p.c_rows;
  const bool accumulate = p.accumulate;
  KILN_UNROLL
  for (int row = 0; row < Height; ++row) {
    if (row >= count) break;
    float* c = columns.c + c_rows[first + row];
    tile.write(row, columns, accumulate ? c : columns.bias, c);
  }
}

template <bool Pairs, int Vectors, class Last, class Tag = Floats>
HWY_NOINLINE void multiply_panel(const Product& p, Columns<Pairs, Vectors, Last, Tag> columns, int64_t first,
                                 int64_t end) {
  // Twelve sums fill AVX2's registers, and eight hide the latency of two multipliers.
  constexpr int kTall = Vectors >= 2 ? 6 : 8;
  constexpr int kShort = 4;
  if (p.segments == 1 && p.a_segments.table == nullptr && p.a_rows.table == nullptr && p.c_rows.table == nullptr) {
    const int64_t rest = (end - first) % kTall;
    // Two short tiles are better than a tall one and a nearly empty one.
    const int64_t tiles = ((end - first) / kTall) - (rest > 0 && kTall + rest <= 2 * kShort && end - first > kTall);
    multiply_plain<kTall>(p, columns, first, tiles);
    first += tiles * kTall;
  }
  while (first < end) {
    const int64_t left = end - first;
    // NOLINTNEXTLINE(misc-redundant-expression): only for some tile sizes.
    const bool tall = left > kShort && (left > 2 * kShort || left <= kTall);
    const int64_t count = std::min<int64_t>(left, tall ? kTall : kShort);
    tall ? multiply_any<kTall>(p, columns, first, count) : multiply_any<kShort>(p, columns, first, count);
    first += count;
  }
}

template <bool Pairs>
void multiply_panels(const Product& p) {
  constexpr int64_t kPanel = 2 * kLanes;
  // While all of b fits in the first-level cache, c is best written a few whole rows at a time.
  constexpr int64_t kSmallRight = 4096;
  const int64_t block = p.segments * p.depth * p.columns <= kSmallRight && p.columns > kPanel ? 24 : p.rows;
  for (int64_t first = 0; first < p.rows; first += block) {
    const int64_t end = std::min(p.rows, first + block);
    for (int64_t column = 0; column < p.columns; column += kPanel) {
      const float* b = p.b + (p.b_panel == 0 ? column : column / kPanel * p.b_panel);
      float* c = p.c + column;
      const float* bias = p.bias == nullptr ? nullptr : p.bias + column;
      const int64_t width = p.columns - column;
      const Part part{static_cast<size_t>(width % kLanes)};
      if constexpr (kLanes >= 16) {
        // With 32 registers, a tile spans two panels.
        const int64_t next = p.b_panel == 0 ? kPanel : p.b_panel;
        const Part rest{static_cast<size_t>(((width - 1) % kLanes) + 1)};
        if (width >= 2 * kPanel) {
          multiply_panel<Pairs, 4, Whole>(p, {b, c, bias, {}, next}, first, end);
        } else if (width > 3 * kLanes) {
          multiply_panel<Pairs, 4, Part>(p, {b, c, bias, rest, next}, first, end);
        } else if (Pairs && width == 3 * kLanes) {
          multiply_panel<true, 3, Whole>(p, {b, c, bias, {}, next}, first, end);
        } else if (width > kPanel) {
          multiply_panel<Pairs, 3, Part>(p, {b, c, bias, rest, next}, first, end);
        }
        if (width > kPanel) {
          column += kPanel;
          continue;
        }
      }
      if (width >= kPanel) {
        multiply_panel<Pairs, 2, Whole>(p, {b, c, bias, {}}, first, end);
      } else if (width > kLanes) {
        multiply_panel<Pairs, 2, Part>(p, {b, c, bias, part}, first, end);
      } else if (width == kLanes) {
        multiply_panel<Pairs, 1, Whole>(p, {b, c, bias, {}}, first, end);
      } else if (kLanes > 8 && width <= 8) {
        // Half the vector goes at up to twice the rate.
        multiply_panel<Pairs, 1, Part, hn::CappedTag<float, 8>>(p, {b, c, bias, part}, first, end);
      } else {
        multiply_panel<Pairs, 1, Part>(p, {b, c, bias, part}, first, end);
      }
    }
  }
}

void multiply_kernel(const Product& p) {
#if HWY_TARGET == HWY_AVX3
  if (p.has_pairs) return multiply_panels<true>(p);
#else
  require(!p.has_pairs, "a product of bfloat16 needs AVX-512");
#endif
  multiply_panels<false>(p);
}

/// Transposes the squares of `Side` that fit, and leaves the edges to smaller ones.
template <int64_t Side>
void transpose_squares(const float* from, int64_t from_pitch, int64_t rows, int64_t columns, float* to,
                       int64_t to_pitch) {
  const hn::FixedTag<float, Side> tag;
  constexpr int64_t kBand = 16;  // A cache line of the result.
  const int64_t whole_rows = rows / Side * Side;
  const int64_t whole_columns = columns / Side * Side;
  for (int64_t band = 0; band < whole_rows; band += kBand) {
    for (int64_t column = 0; column < whole_columns; column += Side) {
      for (int64_t row = band; row < std::min(band + kBand, whole_rows); row += Side) {
        hn::Vec<decltype(tag)> square[Side];
        KILN_UNROLL
        for (int64_t i = 0; i < Side; ++i) square[i] = hn::LoadU(tag, from + ((row + i) * from_pitch) + column);
        // Each riffle of the two halves moves one bit of an element's row into its column.
        if constexpr (Side > 1) {
          KILN_UNROLL
          for (int64_t round = 1; round < Side; round *= 2) {
            hn::Vec<decltype(tag)> next[Side];
            KILN_UNROLL
            for (int64_t i = 0; i < Side / 2; ++i) {
              next[2 * i] = hn::InterleaveWholeLower(tag, square[i], square[i + (Side / 2)]);
              next[(2 * i) + 1] = hn::InterleaveWholeUpper(tag, square[i], square[i + (Side / 2)]);
            }
            KILN_UNROLL
            for (int64_t i = 0; i < Side; ++i) square[i] = next[i];
          }
        }
        KILN_UNROLL
        for (int64_t i = 0; i < Side; ++i) hn::StoreU(square[i], tag, to + ((column + i) * to_pitch) + row);
      }
    }
  }
  if constexpr (Side > 1) {
    transpose_squares<Side / 4>(from + whole_columns, from_pitch, whole_rows, columns - whole_columns,
                                to + (whole_columns * to_pitch), to_pitch);
    transpose_squares<Side / 4>(from + (whole_rows * from_pitch), from_pitch, rows - whole_rows, columns,
                                to + whole_rows, to_pitch);
  }
}

void transpose_kernel(const float* from, int64_t from_pitch, int64_t rows, int64_t columns, float* to,
                      int64_t to_pitch) {
  transpose_squares<kLanes >= 16 ? 16 : (kLanes >= 4 ? 4 : 1)>(from, from_pitch, rows, columns, to, to_pitch);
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
