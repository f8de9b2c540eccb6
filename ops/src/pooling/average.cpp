// Average pooling for what oneDNN lacks or is slow at. Forward and backward are the same weighted sum.

#include "pooling/kernels.h"
#include "pooling/taps.h"
#include "profile.h"
#include "simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "pooling/average.cpp"
#include <hwy/foreach_target.h>

#include "kernels/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::HWY_NAMESPACE {

void average_row(pooling::RowOfTaps row, const float* from, float* to) {
  using pooling::Tap;
  for_each_vector(row.channels, [&](auto lanes, int64_t c) HWY_ATTR {
    float* out = to + c;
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

}  // namespace kiln::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln {

HWY_EXPORT(average_row);

namespace pooling {
namespace {

Array spread(const PoolGeometry& g, bool backward, const Array& source) {
  const auto* from = source.read<float>();
  const profile::Span span({"pooling", backward ? "backward" : "forward", "kiln:average"}, source.shape);
  Array result = Array::channels_last(backward ? g.input_shape() : g.output_shape());
  auto* to = result.write<float>();
  const auto kernel = KILN_SIMD(average_row);
  for_each_row(g, backward, [&](const RowOfTaps& row) { kernel(row, from + row.image, to + row.start); });
  return result;
}

Result forward(const PoolGeometry& g, const Array& x, bool /*for_backward*/) { return {spread(g, false, x)}; }
Array backward(const PoolGeometry& g, const Array& dy, const Array& /*choices*/, const Array& /*x*/) {
  return spread(g, true, dy);
}

}  // namespace

const Kernel kAverage{forward, backward};

}  // namespace pooling
}  // namespace kiln
#endif
