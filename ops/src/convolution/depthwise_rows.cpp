#include "convolution/depthwise_rows.h"

#include <algorithm>
#include <utility>

#include "simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "convolution/depthwise_rows.cpp"
#include <hwy/foreach_target.h>

#include "vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::HWY_NAMESPACE {

using conv::depthwise::Row;
using conv::depthwise::Tap;

/// How a loop goes over a row. `Stride` matters only for a run of several taps.
template <int Run, int Stride = 1, bool Mixes = false>
struct Walk {
  static constexpr int kRun = Run;

  /// Calls `body(value, pixel, tap)` for each product of a run of taps, and loads each input once for all of them. With
  /// several members in a group, each channel gets the value of `member`.
  template <int Pixels, class Lanes, class Body>
  static HWY_INLINE void slide(const Row& row, Lanes lanes, const float* in, int64_t member, const Body& body) {
    const hn::RebindToSigned<Floats> whole;
    const auto firsts = hn::And(hn::Iota(whole, 0), hn::Set(whole, static_cast<int32_t>(-row.group.members)));
    const auto sources = hn::IndicesFromVec(kFloats, hn::Add(firsts, hn::Set(whole, static_cast<int32_t>(member))));
    const int64_t step = Run == 1 ? row.stride * row.channels : row.channels;
#pragma GCC unroll 32
    for (int at = 0; at < ((Pixels - 1) * Stride) + Run; ++at) {
      Vector value = lanes.load(in + (at * step));
      if constexpr (Mixes) value = hn::TableLookupLanes(value, sources);
      KILN_UNROLL
      for (int tap = 0; tap < Run; ++tap) {
        if (at >= tap && (at - tap) % Stride == 0 && (at - tap) / Stride < Pixels)
          body(value, (at - tap) / Stride, tap);
      }
    }
  }

  static HWY_INLINE int64_t members(const Row& row) { return Mixes ? row.group.members : 1; }
};

HWY_INLINE int64_t place_of(const Row& row, int64_t member, const Tap& tap) {
  return ((member * row.group.taps) + tap.number) * row.channels;
}

/// Calls `body<Pixels>(first)` to cover a row.
template <class Body>
HWY_INLINE void in_stretches(int64_t pixels, const Body& body) {
  int64_t first = 0;
  for (; first + 7 <= pixels && first + 10 != pixels; first += 7) body.template operator()<7>(first);
  for (; first + 5 <= pixels; first += 5) body.template operator()<5>(first);
  if (first + 3 <= pixels) body.template operator()<3>(std::exchange(first, first + 3));
  for (; first < pixels; ++first) body.template operator()<1>(first);
}

template <class Way>
HWY_FLATTEN void weigh_row(Row row, const float* weights, float* out, int64_t out_step) {
  in_stretches(row.pixels, [&]<int Pixels>(int64_t first) HWY_ATTR {
    for_each_vector(row.channels, [&](auto lanes, int64_t c) HWY_ATTR {
      Vector sums[Pixels];
      KILN_UNROLL
      for (Vector& sum : sums) sum = splat(0);
      for (const Tap* taps = row.taps.data(); taps != row.taps.data() + row.taps.size(); taps += Way::kRun) {
        const float* in = taps->pixels + (first * row.stride * row.channels) + c;
        for (int64_t member = 0; member < Way::members(row); ++member) {
          Vector factors[Way::kRun];
          KILN_UNROLL
          for (int tap = 0; tap < Way::kRun; ++tap)
            factors[tap] = lanes.load(weights + place_of(row, member, taps[tap]) + c);
          Way::template slide<Pixels>(row, lanes, in, member, [&](Vector value, int pixel, int tap) HWY_ATTR {
            sums[pixel] = hn::MulAdd(value, factors[tap], sums[pixel]);
          });
        }
      }
      KILN_UNROLL
      for (int i = 0; i < Pixels; ++i) lanes.store(sums[i], streamed(out + ((first + i) * out_step) + c));
    });
  });
}

void weigh_kernel(Row row, const float* weights, float* out, int64_t out_step) {
  const auto run = [&]<class Way>(Way) HWY_ATTR { weigh_row<Way>(row, weights, out, out_step); };
  if (row.group.members > 1) {
    if (row.run % 3 != 0 || row.stride > 2) return run(Walk<1, 1, true>());
    return row.stride == 1 ? run(Walk<3, 1, true>()) : run(Walk<3, 2, true>());
  }
  if (row.stride == 1 && row.run % 7 == 0) return run(Walk<7>());
  if (row.stride == 1 && row.run % 5 == 0) return run(Walk<5>());
  row.stride == 1 && row.run % 3 == 0 ? run(Walk<3>()) : run(Walk<1>());
}

/// For `Together` members at a time, so that there are enough sums not to wait for each other.
template <class Way, int Together>
HWY_FLATTEN void add_run_products(Row row, const float* dy, float* weights) {
  for_each_vector(row.channels, [&](auto lanes, int64_t c) HWY_ATTR {
    for (const Tap* taps = row.taps.data(); taps != row.taps.data() + row.taps.size(); taps += Way::kRun) {
      for (int64_t member = 0; member < Way::members(row); member += Together) {
        Vector sums[Together * Way::kRun];
        KILN_UNROLL
        for (Vector& sum : sums) sum = splat(0);
        in_stretches(row.pixels, [&]<int Pixels>(int64_t first) HWY_ATTR {
          Vector gradients[Pixels];
          KILN_UNROLL
          for (int i = 0; i < Pixels; ++i) gradients[i] = lanes.load(dy + ((first + i) * row.channels) + c);
          KILN_UNROLL
          for (int i = 0; i < Together; ++i) {
            Way::template slide<Pixels>(row, lanes, taps->pixels + (first * row.stride * row.channels) + c, member + i,
                                        [&](Vector value, int pixel, int tap) HWY_ATTR {
                                          Vector& sum = sums[(i * Way::kRun) + tap];
                                          sum = hn::MulAdd(value, gradients[pixel], sum);
                                        });
          }
        });
        KILN_UNROLL
        for (int i = 0; i < Together * Way::kRun; ++i) {
          float* total = weights + place_of(row, member + (i / Way::kRun), taps[i % Way::kRun]) + c;
          lanes.store(hn::Add(lanes.load(total), sums[i]), total);
        }
      }
    }
  });
}

void add_products_kernel(Row row, const float* dy, float* weights) {
  if (row.group.members > 1) {
    return row.stride == 1 ? add_run_products<Walk<3, 1, true>, 2>(row, dy, weights)
                           : add_run_products<Walk<3, 2, true>, 2>(row, dy, weights);
  }
  if (row.stride == 1 && row.run % 7 == 0) return add_run_products<Walk<7>, 1>(row, dy, weights);
  if (row.stride == 1 && row.run % 5 == 0) return add_run_products<Walk<5>, 1>(row, dy, weights);
  // Fewer sums than that would wait for each other.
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
          const int64_t at = (pixel * row.stride * row.channels) + c;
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
