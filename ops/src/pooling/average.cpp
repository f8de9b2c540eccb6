// Average pooling for what oneDNN lacks or is slow at. Forward and backward are the same weighted sum.

#include "pooling/kernels.h"
#include "pooling/taps.h"
#include "profile.h"
#include "simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "pooling/average.cpp"
#include <hwy/foreach_target.h>

#include "vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::HWY_NAMESPACE {

void average_row(pooling::RowOfTaps row, ConstReals from, Reals to) {
  using pooling::Tap;
  for_each_vector(row.channels, [&](auto lanes, int64_t c) HWY_ATTR {
    Reals out = to + c;
    for (const std::span<const Tap> inner : *row.along) {
      Vector total = splat(0);
      for (const Tap& b : inner) {
        Vector sum = splat(0);
        for (const Tap& a : row.outer)
          sum = hn::MulAdd(lanes.load(from + a.offset + b.offset + c), splat(a.share), sum);
        total = hn::MulAdd(sum, splat(b.share), total);
      }
      lanes.store(total, out);
      out += row.channels;
    }
  });
}

// Where windows of `side` pixels tile a row, no table is needed along it. With few channels, tables cost the most.

void average_tiles(pooling::RowOfTaps row, int64_t side, ConstReals from, Reals to) {
  const int64_t channels = row.channels;
  const int64_t length = std::ssize(*row.along) * channels;
  const Vector share = splat(row.outer.front().share / static_cast<float>(side));
  from += row.along->front().front().offset;
  for_each_vector(channels, [&](auto lanes, int64_t c) HWY_ATTR {
    for (int64_t at = 0; at < length; at += channels) {
      Vector sum = splat(0);
      for (const pooling::Tap& a : row.outer) {
        const ConstReals tile = from + a.offset + (at * side) + c;
#pragma GCC unroll 1
        for (int64_t i = 0; i < side; ++i) sum = hn::Add(sum, lanes.load(tile + (i * channels)));
      }
      lanes.store(hn::Mul(sum, share), to + at + c);
    }
  });
}

void fill_tiles(pooling::RowOfTaps row, int64_t side, ConstReals from, Reals to) {
  const int64_t channels = row.channels;
  const int64_t length = std::ssize(*row.along) / side * channels;
  const Vector share = splat(row.outer.front().share / static_cast<float>(side));
  const ConstReals source = from + row.outer.front().offset + row.along->front().front().offset;
  for_each_vector(channels, [&](auto lanes, int64_t c) HWY_ATTR {
    Reals out = to + c;
    for (int64_t at = 0; at < length; at += channels) {
      const Vector value = hn::Mul(lanes.load(source + at + c), share);
#pragma GCC unroll 1
      for (int64_t i = 0; i < side; ++i, out += channels) lanes.store(value, out);
    }
  });
}

}  // namespace kiln::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln {

HWY_EXPORT(average_row);
HWY_EXPORT(average_tiles);
HWY_EXPORT(fill_tiles);

namespace pooling {
namespace {

/// Whether every input pixel is in exactly one window, which is small enough for a single sum.
bool is_tiled(const PoolGeometry& g) {
  const Triple covered{g.out[0] * g.kernel[0], g.out[1] * g.kernel[1], g.out[2] * g.kernel[2]};
  return g.kernel == g.stride && g.padding == Triple{} && covered == g.in && volume(g.kernel) <= 256 &&
         g.divisor_override == 0;
}

Array spread(const PoolGeometry& g, bool backward, const Array& source) {
  const ConstReals from = source.read_reals();
  const profile::Span span({"pooling", backward ? "backward" : "forward", "kiln:average"}, source.shape);
  Array result = Array::channels_last(backward ? g.input_shape() : g.output_shape(), source.dtype);
  const Reals to = result.write_reals();
  if (is_tiled(g)) {
    const auto kernel = backward ? KILN_SIMD(fill_tiles) : KILN_SIMD(average_tiles);
    for_each_row(g, backward,
                 [&](const RowOfTaps& row) { kernel(row, g.kernel[2], from + row.image, to + row.start); });
  } else {
    const auto kernel = KILN_SIMD(average_row);
    for_each_row(g, backward, [&](const RowOfTaps& row) { kernel(row, from + row.image, to + row.start); });
  }
  return result;
}

Result forward(const PoolGeometry& g, const Array& x, bool /*for_backward*/) { return {spread(g, false, x)}; }
Array backward(const PoolGeometry& g, const Array& dy, const Array& choices, const Array& x) {
  // Adaptive pooling can make so many pixels from one that their table would outgrow them.
  constexpr int64_t kMostWindows = 2048;
  int64_t windows = 1;
  for (size_t axis = 0; axis < 3; ++axis) windows *= ceil_div(g.out[axis], g.in[axis]);
  return windows > kMostWindows ? kReference.backward(g, dy, choices, x) : spread(g, true, dy);
}

}  // namespace

const Kernel kAverage{forward, backward};

}  // namespace pooling
}  // namespace kiln
#endif
