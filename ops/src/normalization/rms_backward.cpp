#include <algorithm>
#include <cmath>

#include "kernels/arguments.h"
#include "kernels/choice.h"
#include "normalization/kernels.h"
#include "parallel.h"
#include "profile.h"
#include "simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "normalization/rms_backward.cpp"
#include <hwy/foreach_target.h>

#include "vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::HWY_NAMESPACE {

/// `inverse` is one over the row's RMS. It adds to `dscale`, and `dx` may be `dy`.
void rms_backward_row(int64_t width, const float* x, const float* dy, const float* scale, float inverse, float* dx,
                      float* dscale) {
  const Vector factor = splat(inverse);
  double total = 0;
  for (int64_t first = 0; first < width; first += kMostFloat32Terms) {
    Vector sum = splat(0);
    for_each_vector(std::min(kMostFloat32Terms, width - first), [&](auto lanes, int64_t offset) HWY_ATTR {
      const int64_t i = first + offset;
      const Vector product = hn::Mul(lanes.load(streamed(dy + i)), hn::Mul(lanes.load(streamed(x + i)), factor));
      lanes.store(hn::Add(lanes.load(dscale + i), product), dscale + i);
      sum = hn::MulAdd(product, lanes.load(scale + i), sum);
    });
    total += hn::ReduceSum(kFloats, sum);
  }
  const Vector slope = splat(static_cast<float>(total / static_cast<double>(width)));
  for_each_vector(width, [&](auto lanes, int64_t i) HWY_ATTR {
    const Vector scaled = hn::Mul(lanes.load(dy + i), lanes.load(scale + i));
    lanes.store(hn::Mul(hn::NegMulAdd(hn::Mul(lanes.load(x + i), factor), slope, scaled), factor), dx + i);
  });
}

}  // namespace kiln::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln {

HWY_EXPORT(rms_backward_row);

std::array<Array, 3> normalization::rms_backward(const Problem& p, const Kept& kept, Array dy) {
  const int64_t width = p.width();
  const int64_t block = std::clamp<int64_t>(2 * kGrain / width, 16, kMostFloat32Terms);
  const auto* upstream = dy.read<float>();
  const auto* x = kept.x.read<float>();
  const auto* scale = kept.scale.read<float>();
  const auto* mean_squares = kept.spreads.read<float>();
  const profile::Span span({"rms_norm", "backward", "kiln"}, p.shape);
  std::array gradients{reuse(dy), Array::empty({ceil_div(p.rows(), block), width}), Array()};
  auto* dx = gradients[0].write<float>();
  auto* shares = gradients[1].write<float>();
  const auto kernel = KILN_SIMD(rms_backward_row);
  parallel_for(gradients[1].shape[0], 1, [&](int64_t begin, int64_t end) {
    std::fill(shares + (begin * width), shares + (end * width), 0);
    for (int64_t row = begin * block; row < std::min(end * block, p.rows()); ++row) {
      const int64_t i = row * width;
      const auto inverse = static_cast<float>(1 / std::sqrt(mean_squares[row] + p.eps));
      kernel(width, x + i, upstream + i, scale, inverse, dx + i, shares + (row / block * width));
    }
  });
  return gradients;
}

}  // namespace kiln
#endif
