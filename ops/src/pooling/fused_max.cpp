// Max pooling that keeps NaN, takes dilation, and applies a pending batch norm and clamp as it reads. Its choices are
// one byte for each output, the number of the tap, unless indices are asked for.

#include <limits>
#include "fusion/chain.h"
#include "fusion/gradients.h"
#include "parallel.h"
#include "pooling/kernels.h"
#include "pooling/taps.h"
#include "profile.h"
#include "simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "pooling/fused_max.cpp"
#include <hwy/foreach_target.h>

#include "vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::HWY_NAMESPACE {

using pooling::RowOfTaps;
using pooling::Tap;
inline constexpr hn::RebindToSigned<Floats> kNumbers;
inline constexpr hn::Rebind<uint8_t, Floats> kBytes;

void max_pool_row(RowOfTaps row, ConstReals x, const float* scale, const float* shift, Clamp clamp, Reals y,
                  uint8_t* choices, int32_t* indices) {
  const Bounds bounds{splat(clamp.low), splat(clamp.high)};
  for (const std::span<const Tap> inner : *row.along) {
    const int32_t first = row.outer.empty() || inner.empty() ? 0 : row.outer[0].number + inner[0].number;
    for_each_vector(row.channels, [&](auto lanes, int64_t c) HWY_ATTR {
      const Vector factor = scale == nullptr ? splat(1) : lanes.load(scale + c);
      const Vector offset = scale == nullptr ? splat(-0.0F) : lanes.load(shift + c);
      Vector best = splat(-std::numeric_limits<float>::infinity());
      auto choice = hn::Set(kNumbers, first);
      for (const Tap& a : row.outer) {
        for (const Tap& b : inner) {
          const Vector value =
              bounds.clamp(hn::MulAdd(lanes.load(streamed(x + a.offset + b.offset + c)), factor, offset));
          const auto wins = hn::Or(hn::Gt(value, best), hn::IsNaN(value));
          best = hn::IfThenElse(wins, value, best);
          choice = hn::IfThenElse(hn::RebindMask(kNumbers, wins), hn::Set(kNumbers, a.number + b.number), choice);
        }
      }
      lanes.store(best, y + c);
      if (choices != nullptr) lanes.store(kBytes, hn::DemoteTo(kBytes, choice), choices + c);
      if (indices != nullptr) lanes.store(kNumbers, choice, indices + c);
    });
    y += row.channels;
    if (choices != nullptr) choices += row.channels;
    if (indices != nullptr) indices += row.channels;
  }
}

void max_unpool_row(RowOfTaps row, ConstReals dy, const uint8_t* choices, float* dx) {
  for (const std::span<const Tap> inner : *row.along) {
    for_each_vector(row.channels, [&](auto lanes, int64_t c) HWY_ATTR {
      Vector sum = splat(0);
      for (const Tap& a : row.outer) {
        for (const Tap& b : inner) {
          const int64_t at = a.offset + b.offset + c;
          const auto chosen =
              hn::Eq(hn::PromoteTo(kNumbers, lanes.load(kBytes, choices + at)), hn::Set(kNumbers, a.number + b.number));
          sum = hn::Add(sum, hn::IfThenElseZero(hn::RebindMask(kFloats, chosen), lanes.load(dy + at)));
        }
      }
      lanes.store(sum, streamed(dx + c));
    });
    dx += row.channels;
  }
}

}  // namespace kiln::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln {

HWY_EXPORT(max_pool_row);
HWY_EXPORT(max_unpool_row);

namespace pooling {
namespace {

Result forward(const PoolGeometry& g, const Array& input, bool for_backward) {
  const auto [source, epilogue] = fusion::affine_recipe(input);
  const ConstReals x = source.read_reals();
  const auto* scale = epilogue.scale.read<float>();
  const auto* shift = epilogue.shift.read<float>();
  const Clamp clamp = epilogue.activation.clamp();
  const profile::Span span({"pooling", "forward", "kiln:fused"}, input.shape);
  Result result{Array::channels_last(g.output_shape(), input.dtype)};
  const Reals y = result.y.write_reals();
  if (g.gives_indices) {
    result.choices = Array::like(result.y, DType::Int64);
    auto* indices = result.choices.write<int64_t>();
    std::vector<std::vector<int32_t>> narrow(available_threads());
    for_each_row(g, false, [&](const RowOfTaps& row) {
      std::vector<int32_t>& own = narrow[row.part];
      own.resize(row.along->size() * g.channels);
      KILN_SIMD(max_pool_row)(row, x + row.image, scale, shift, clamp, y + row.start, nullptr, own.data());
      std::ranges::copy(own, indices + row.start);
    });
    return result;
  }
  if (for_backward) result.choices = Array::like(result.y, DType::UInt8);
  auto* choices = result.choices.write<uint8_t>();
  for_each_row(g, false, [&](const RowOfTaps& row) {
    KILN_SIMD(max_pool_row)(row, x + row.image, scale, shift, clamp, y + row.start,
                            for_backward ? choices + row.start : nullptr, nullptr);
  });
  return result;
}

Array backward(const PoolGeometry& g, const Array& dy, const Array& choices, const Array& x) {
  const ConstReals in = dy.read_reals();
  const auto* chosen = choices.read<uint8_t>();
  const profile::Span span({"pooling", "backward", "kiln:fused"}, dy.shape);
  fusion::PixelWriter dx = fusion::gradient_writer(g.input_shape(), dy.dtype, x);
  std::vector<Buffer> scratch(available_threads());
  for (Buffer& of_part : scratch) of_part = dx.scratch_for(g.in[2]);
  for_each_row(g, true, [&](const RowOfTaps& row) {
    float* values = dx.place_of(row.start / g.channels, scratch[row.part]);
    KILN_SIMD(max_unpool_row)(row, in + row.image, chosen + row.image, values);
    dx.written(row.part, row.start / g.channels, std::ssize(*row.along), values);
  });
  return std::move(dx).finish();
}

}  // namespace

const Kernel kFusedMax{forward, backward};

}  // namespace pooling
}  // namespace kiln
#endif
