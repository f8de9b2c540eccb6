#include "convolution/depthwise_rows.h"

#include <algorithm>

#include "simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "convolution/depthwise_rows.cpp"
#include <hwy/foreach_target.h>

#include "vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::HWY_NAMESPACE {

using conv::depthwise::Row;
using conv::depthwise::Tap;

template <int Pixels>
HWY_INLINE void weigh_pixels(const Row& row, int64_t first, const float* weights, float* out, int64_t out_step) {
  for_each_vector(row.channels, [&](auto lanes, int64_t c) HWY_ATTR {
    Vector sums[Pixels];
    KILN_UNROLL
    for (Vector& sum : sums) sum = splat(0);
    for (const Tap& tap : row.taps) {
      const Vector weight = lanes.load(weights + (tap.number * row.channels) + c);
      const float* in = tap.pixels + (first * row.step) + c;
      KILN_UNROLL
      for (int i = 0; i < Pixels; ++i) sums[i] = hn::MulAdd(lanes.load(in + (i * row.step)), weight, sums[i]);
    }
    KILN_UNROLL
    for (int i = 0; i < Pixels; ++i) lanes.store(sums[i], streamed(out + ((first + i) * out_step) + c));
  });
}

void weigh_kernel(Row row, const float* weights, float* out, int64_t out_step) {
  constexpr int kMany = 7;
  constexpr int kFew = 3;
  int64_t first = 0;
  for (; first + kMany <= row.pixels; first += kMany) weigh_pixels<kMany>(row, first, weights, out, out_step);
  for (; first + kFew <= row.pixels; first += kFew) weigh_pixels<kFew>(row, first, weights, out, out_step);
  for (; first < row.pixels; ++first) weigh_pixels<1>(row, first, weights, out, out_step);
}

void add_products_kernel(Row row, const float* dy, float* weights) {
  constexpr size_t kTaps = 9;
  constexpr int64_t kPixels = 14;  // Whose cache lines the next vector of channels finds still there.
  for (size_t group = 0; group < row.taps.size(); group += kTaps) {
    const auto taps = row.taps.subspan(group, std::min(kTaps, row.taps.size() - group));
    const float* in[kTaps];
    KILN_UNROLL
    for (size_t t = 0; t < kTaps; ++t) in[t] = taps[std::min(t, taps.size() - 1)].pixels;
    for (int64_t first = 0; first < row.pixels; first += kPixels) {
      const int64_t end = std::min(first + kPixels, row.pixels);
      for_each_vector(row.channels, [&](auto lanes, int64_t c) HWY_ATTR {
        Vector sums[kTaps];
        KILN_UNROLL
        for (Vector& sum : sums) sum = splat(0);
        for (int64_t pixel = first; pixel < end; ++pixel) {
          const Vector gradient = lanes.load(dy + (pixel * row.channels) + c);
          const int64_t at = (pixel * row.step) + c;
          KILN_UNROLL
          for (size_t t = 0; t < kTaps; ++t) sums[t] = hn::MulAdd(lanes.load(in[t] + at), gradient, sums[t]);
        }
        KILN_UNROLL
        for (size_t t = 0; t < kTaps; ++t) {
          if (t >= taps.size()) break;
          float* total = weights + (taps[t].number * row.channels) + c;
          lanes.store(hn::Add(lanes.load(total), sums[t]), total);
        }
      });
    }
  }
}

}  // namespace kiln::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln {

HWY_EXPORT(weigh_kernel);
HWY_EXPORT(add_products_kernel);

void conv::depthwise::weigh(const Row& row, const float* weights, float* out, int64_t out_step) {
  KILN_SIMD(weigh_kernel)(row, weights, out, out_step);
}

void conv::depthwise::add_products(const Row& row, const float* dy, float* weights) {
  KILN_SIMD(add_products_kernel)(row, dy, weights);
}

}  // namespace kiln
#endif
