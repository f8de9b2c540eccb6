// Max pooling that keeps NaN, takes dilation, and applies a pending batch norm and clamp as it reads. Its choices are
// one byte for each output: the number of the tap.

#include <limits>
#include <vector>

#include "fusion/chain.h"
#include "parallel.h"
#include "pooling/kernels.h"
#include "profile.h"
#include "simd.h"

#ifndef KILN_FUSED_MAX_ONCE
#define KILN_FUSED_MAX_ONCE
namespace kiln::pooling {

/// A pixel of the other array that one pixel exchanges values with, and the tap that joins them.
struct Tap {
  int64_t offset;
  int32_t number;
};

/// For each position along one axis, its taps, with offsets in elements and numbers that add up over the axes.
using AxisTaps = std::vector<std::vector<Tap>>;

/// One row of pixels. The taps of a pixel are each of `outer` combined with each of its own in `along`.
struct RowOfTaps {
  std::span<const Tap> outer;
  const AxisTaps* along;
  int64_t channels;
};

}  // namespace kiln::pooling
#endif

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "pooling/fused_max.cpp"
#include <hwy/foreach_target.h>

#include "kernels/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::HWY_NAMESPACE {

using pooling::RowOfTaps;
using pooling::Tap;
inline constexpr hn::RebindToSigned<Floats> kNumbers;
inline constexpr hn::Rebind<uint8_t, Floats> kBytes;

void max_pool_row(RowOfTaps row, const float* x, const float* scale, const float* shift, Clamp clamp, float* y,
                  uint8_t* choices) {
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
          const Vector value = bounds.clamp(hn::MulAdd(lanes.load(x + a.offset + b.offset + c), factor, offset));
          const auto wins = hn::Or(hn::Gt(value, best), hn::IsNaN(value));
          best = hn::IfThenElse(wins, value, best);
          choice = hn::IfThenElse(hn::RebindMask(kNumbers, wins), hn::Set(kNumbers, a.number + b.number), choice);
        }
      }
      lanes.store(best, y + c);
      if (choices != nullptr) lanes.store(kBytes, hn::DemoteTo(kBytes, choice), choices + c);
    });
    y += row.channels;
    if (choices != nullptr) choices += row.channels;
  }
}

void max_unpool_row(RowOfTaps row, const float* dy, const uint8_t* choices, float* dx) {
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
      lanes.store(sum, dx + c);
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

/// Calls `body(row, where its image starts in the other array, where the row starts)` for each row of the output or,
/// going `backward`, of the input.
void for_each_row(const PoolGeometry& g, bool backward, FunctionRef<void(const RowOfTaps&, int64_t, int64_t)> body) {
  const Triple& own = backward ? g.in : g.out;
  const Triple& other = backward ? g.out : g.in;
  std::array<AxisTaps, 3> taps;
  int64_t step = g.channels;
  int64_t numbers = 1;
  for (size_t axis = 3; axis-- > 0; step *= other[axis], numbers *= g.kernel[axis]) {
    taps[axis].resize(own[axis]);
    for (int64_t position = 0; position < g.out[axis]; ++position) {
      const auto window = g.window(axis, position);
      for (int64_t i = 0; i < window.count; ++i) {
        const int64_t source = window.start + (i * g.dilation[axis]);
        taps[axis][backward ? source : position].push_back(
            {(backward ? position : source) * step, static_cast<int32_t>((window.first_tap + i) * numbers)});
      }
    }
  }
  const int64_t row_size = own[2] * g.channels;
  parallel_for(g.batch * own[0] * own[1], kGrain / row_size, [&](int64_t begin, int64_t end) {
    std::vector<Tap> outer;
    for (int64_t row = begin; row < end; ++row) {
      outer.clear();
      for (const Tap& d : taps[0][row / own[1] % own[0]]) {
        for (const Tap& h : taps[1][row % own[1]]) outer.push_back({d.offset + h.offset, d.number + h.number});
      }
      body({outer, &taps[2], g.channels}, row / (own[0] * own[1]) * step, row * row_size);
    }
  });
}

Result forward(const PoolGeometry& g, const Array& input, bool for_backward) {
  const auto [source, epilogue] = fusion::affine_recipe(input);
  const auto* x = source.read<float>();
  const auto* scale = epilogue.scale.read<float>();
  const auto* shift = epilogue.shift.read<float>();
  const Clamp clamp = epilogue.activation.clamp();
  const profile::Span span({"pooling", "forward", "kiln:fused"}, input.shape);
  Result result{Array::channels_last(g.output_shape())};
  if (for_backward) result.choices = Array::like(result.y, DType::UInt8);
  auto* y = result.y.write<float>();
  auto* choices = result.choices.write<uint8_t>();
  for_each_row(g, false, [&](const RowOfTaps& row, int64_t image, int64_t start) {
    KILN_SIMD(max_pool_row)(row, x + image, scale, shift, clamp, y + start, for_backward ? choices + start : nullptr);
  });
  return result;
}

Array backward(const PoolGeometry& g, const Array& dy, const Array& choices) {
  const auto* in = dy.read<float>();
  const auto* chosen = choices.read<uint8_t>();
  const profile::Span span({"pooling", "backward", "kiln:fused"}, dy.shape);
  Array dx = Array::channels_last(g.input_shape());
  auto* out = dx.write<float>();
  for_each_row(g, true, [&](const RowOfTaps& row, int64_t image, int64_t start) {
    KILN_SIMD(max_unpool_row)(row, in + image, chosen + image, out + start);
  });
  return dx;
}

}  // namespace

const Kernel kFusedMax{forward, backward};

}  // namespace pooling
}  // namespace kiln
#endif
