// LRN for every size and power, where oneDNN has only scalar code. Backward works out the sums again, and saves none.

#include <vector>

#include "lrn/kernels.h"
#include "parallel.h"
#include "profile.h"
#include "simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "lrn/vector.cpp"
#include <hwy/foreach_target.h>

#include <hwy/contrib/math/math-inl.h>

#include "vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::HWY_NAMESPACE {

/// A value for each channel of a few pixels, between margins of zeros, so that windows need no bounds.
class PaddedPixels {
 public:
  // Several at once: a window that is read right after it was written waits for the stores.
  static constexpr int64_t kPixels = 8;

  explicit PaddedPixels(const lrn::Problem& p)
      : margin_(p.before() + kLanes), pitch_(p.channels + margin_), values_(margin_ + (kPixels * pitch_)) {}

  float* at(int64_t pixel, int64_t channel) { return values_.data() + margin_ + (pixel * pitch_) + channel; }

  Vector window_sum(int64_t pixel, int64_t channel, int64_t before, int64_t after) {
    Vector sum = splat(0);
    for (int64_t i = -before; i <= after; ++i) sum = hn::Add(sum, Whole().load(at(pixel, channel + i)));
    return sum;
  }

 private:
  int64_t margin_;
  int64_t pitch_;
  std::vector<float> values_;
};

/// Calls `step(lanes, pixel, channel, element)` for each vector of up to kPixels pixels from `first`.
template <class Step>
HWY_INLINE void sweep(const lrn::Problem& p, int64_t first, int64_t end, const Step& step) {
  for (int64_t pixel = 0; pixel < std::min(PaddedPixels::kPixels, end - first); ++pixel) {
    for_each_vector(p.channels,
                    [&](auto lanes, int64_t c) HWY_ATTR { step(lanes, pixel, c, ((first + pixel) * p.channels) + c); });
  }
}

/// Forward without `dy`, and backward with it.
void lrn_pixels(lrn::Problem p, int64_t begin, int64_t end, const float* x, const float* dy, float* out) {
  PaddedPixels squares(p);
  PaddedPixels shares(p);
  const auto share = static_cast<float>(p.alpha / static_cast<double>(p.size));
  const auto beta = static_cast<float>(p.beta);
  const Vector k = splat(static_cast<float>(p.k));
  const int64_t before = p.before();
  const int64_t after = p.after();
  for (int64_t first = begin; first < end; first += PaddedPixels::kPixels) {
    sweep(p, first, end, [&](auto lanes, int64_t pixel, int64_t c, int64_t i) HWY_ATTR {
      lanes.store(hn::Mul(lanes.load(x + i), lanes.load(x + i)), squares.at(pixel, c));
    });
    sweep(p, first, end, [&](auto lanes, int64_t pixel, int64_t c, int64_t i) HWY_ATTR {
      const Vector base = hn::MulAdd(squares.window_sum(pixel, c, before, after), splat(share), k);
      const Vector inverse = hn::Div(splat(1), base);
      Vector power;
      if (beta == 0.75F) {
        const Vector root = hn::Sqrt(inverse);
        power = hn::Mul(root, hn::Sqrt(root));
      } else {
        power = hn::Exp(kFloats, hn::Mul(hn::Log(kFloats, base), splat(-beta)));
        power = hn::IfThenElse(hn::IsFinite(base), power, inverse);
      }
      const Vector scaled = hn::Mul(lanes.load((dy == nullptr ? x : dy) + i), power);
      lanes.store(scaled, out + i);
      if (dy != nullptr) lanes.store(hn::Mul(hn::Mul(scaled, lanes.load(x + i)), inverse), shares.at(pixel, c));
    });
    if (dy == nullptr) continue;
    sweep(p, first, end, [&](auto lanes, int64_t pixel, int64_t c, int64_t i) HWY_ATTR {
      const Vector factor = hn::Mul(lanes.load(x + i), splat(2 * share * beta));
      lanes.store(hn::NegMulAdd(factor, shares.window_sum(pixel, c, after, before), lanes.load(out + i)), out + i);
    });
  }
}

}  // namespace kiln::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln {

HWY_EXPORT(lrn_pixels);

namespace lrn {
namespace {

Array run(const char* direction, const Problem& p, const Array& x, const Array& dy) {
  const auto* in = x.read<float>();
  const auto* upstream = dy.read<float>();
  const profile::Span span({"lrn", direction, "kiln"}, x.shape);
  Array result = Array::channels_last(x.shape);
  auto* out = result.write<float>();
  parallel_for(p.pixels, kGrain / p.channels,
               [&](int64_t begin, int64_t end) { KILN_SIMD(lrn_pixels)(p, begin, end, in, upstream, out); });
  return result;
}

Result forward(const Problem& p, const Array& x) { return {run("forward", p, x, {})}; }
Array backward(const Problem& p, const Array& x, const Array& dy, const Array& /*workspace*/) {
  return run("backward", p, x, dy);
}

}  // namespace

const Kernel kVector{forward, backward};

}  // namespace lrn
}  // namespace kiln
#endif
