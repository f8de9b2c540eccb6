// Layer and RMS norm in one pass each way, which also works out the formula that gives the input or the gradient.

#include <algorithm>
#include <atomic>
#include <cmath>

#include "array_math.h"
#include "fusion/pixel_reader.h"
#include "kernels/arguments.h"
#include "kernels/choice.h"
#include "math/vector_math.h"
#include "normalization/kernels.h"
#include "parallel.h"
#include "profile.h"
#include "simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "normalization/rows.cpp"
#include <hwy/foreach_target.h>

#include "vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::HWY_NAMESPACE {

using normalization::Problem;

HWY_INLINE Vector inverse_deviation(float variance, double eps) {
  return splat(1 / std::sqrt(variance + static_cast<float>(eps)));
}

/// `shift` may be null.
void normalize_rows(int64_t rows, int64_t width, double eps, const float* x, const float* means, const float* variances,
                    const float* scale, const float* shift, Reals y) {
  for (int64_t row = 0; row < rows; ++row, x += width, y += width) {
    const Vector mean = splat(means[row]);
    const Vector inverse = inverse_deviation(variances[row], eps);
    for_each_vector(width, [=](auto lanes, int64_t i) HWY_ATTR {
      const Vector normal = hn::Mul(hn::Sub(lanes.load(x + i), mean), inverse);
      lanes.store(hn::MulAdd(normal, lanes.load(scale + i), shift == nullptr ? splat(-0.0F) : lanes.load(shift + i)),
                  streamed(y + i));
    });
  }
}

/// It adds to `dscale` and `dshift`, and `dx` may be `dy`.
void differentiate_rows(const Problem& p, int64_t rows, ConstReals x, ConstReals dy, const float* means,
                        const float* variances, const float* scale, Reals dx, float* dscale, float* dshift) {
  const int64_t width = p.width();
  const double share = 1 / static_cast<double>(width);
  for (int64_t row = 0; row < rows; ++row, x += width, dy += width, dx += width) {
    const Vector mean = splat(means[row]);
    const Vector inverse = inverse_deviation(variances[row], p.eps);
    double plain = 0;
    double weighted = 0;
    for (int64_t first = 0; first < width; first += kMostFloat32Terms) {
      Vector plain_sum = splat(0);
      Vector weighted_sum = splat(0);
      for_each_vector(std::min(kMostFloat32Terms, width - first), [&](auto lanes, int64_t offset) HWY_ATTR {
        const int64_t i = first + offset;
        const Vector upstream = lanes.load(streamed(dy + i));
        const Vector product = hn::Mul(upstream, hn::Mul(hn::Sub(lanes.load(streamed(x + i)), mean), inverse));
        lanes.store(hn::Add(lanes.load(dscale + i), product), dscale + i);
        lanes.store(hn::Add(lanes.load(dshift + i), upstream), dshift + i);
        plain_sum = hn::MulAdd(upstream, lanes.load(scale + i), plain_sum);
        weighted_sum = hn::MulAdd(product, lanes.load(scale + i), weighted_sum);
      });
      plain += hn::ReduceSum(kFloats, plain_sum);
      weighted += hn::ReduceSum(kFloats, weighted_sum);
    }
    const Vector offset = splat(p.is_rms ? 0 : static_cast<float>(plain * share));
    const Vector slope = splat(static_cast<float>(weighted * share));
    for_each_vector(width, [=](auto lanes, int64_t i) HWY_ATTR {
      const Vector normal = hn::Mul(hn::Sub(lanes.load(x + i), mean), inverse);
      const Vector scaled = hn::Sub(hn::Mul(lanes.load(dy + i), lanes.load(scale + i)), offset);
      lanes.store(hn::Mul(hn::NegMulAdd(normal, slope, scaled), inverse), streamed(dx + i));
    });
  }
}

}  // namespace kiln::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln {

HWY_EXPORT(normalize_rows);
HWY_EXPORT(differentiate_rows);

namespace normalization {
namespace {

Array forward(const Problem& p, Kept& kept, const Array& shift) {
  kept = {to_contiguous(kept.x), kept.scale, Array::empty({p.rows()}), Array::empty({p.rows()})};
  const int64_t width = p.width();
  Array result = Array::empty(kept.x.shape, kept.x.dtype);
  const auto* scales = kept.scale.read<float>();
  const auto* shifts = shift.read<float>();
  auto* means = kept.means.write<float>();
  auto* variances = kept.spreads.write<float>();
  const Reals y = result.write_reals();
  if (!elementwise::is_deferred(kept.x)) kept.x.materialize();
  const profile::Span span({p.name(), "forward", "kiln"}, p.shape);
  std::atomic<bool> suits = true;
  elementwise::for_each_piece(kept.x, width, [&](int64_t /*part*/, int64_t first, int64_t count, const float* x) {
    const int64_t row = first / width;
    if (!measure_rows(p, count / width, x, means + row, variances + row)) suits = false;
    KILN_SIMD(normalize_rows)(count / width, width, p.eps, x, means + row, variances + row, scales, shifts, y + first);
  });
  return suits ? result : Array();
}

std::array<Array, 3> backward(const Problem& p, const Kept& kept, Array dy, bool /*needs_input*/) {
  const int64_t width = p.width();
  dy = to_contiguous(dy);
  dy.shape = {p.rows(), width};
  dy.strides = {width, 1};
  const bool overwrites = !dy.storage->pending() && dy.is_disposable();
  const fusion::PixelReader upstream(dy, /*is_last_read=*/true);
  const ConstReals x = kept.x.read_reals();
  const auto* scale = kept.scale.read<float>();
  const auto* means = kept.means.read<float>();
  const auto* variances = kept.spreads.read<float>();
  const profile::Span span({p.name(), "backward", "kiln"}, p.shape);
  // Each block of rows has float32 sums of its own, so they do not depend on the threads.
  const int64_t block = std::clamp<int64_t>(2 * kGrain / width, 64, kMostFloat32Terms);
  const Shape shares{ceil_div(p.rows(), block), width};
  std::array gradients{overwrites ? dy.reshape(kept.x.shape) : Array::empty(kept.x.shape, kept.x.dtype),
                       Array::empty(shares), Array::empty(shares)};
  const Reals of_x = gradients[0].write_reals();
  const std::array sums{gradients[1].write<float>(), gradients[2].write<float>()};
  const int64_t piece = ceil_div(kGrain / 4, width);
  parallel_for(shares[0], 1, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      float* dscale = std::fill_n(sums[0] + (i * width), width, 0) - width;
      float* dshift = std::fill_n(sums[1] + (i * width), width, 0) - width;
      for (int64_t row = i * block, last = std::min(row + block, p.rows()); row < last; row += piece) {
        const int64_t rows = std::min(piece, last - row);
        const Reals dx = of_x + (row * width);
        KILN_SIMD(differentiate_rows)(p, rows, x + (row * width), upstream.view(row, rows, dx), means + row,
                                      variances + row, scale, dx, dscale, dshift);
      }
    }
  });
  return gradients;
}

}  // namespace

bool measure_rows(const Problem& p, int64_t rows, const float* x, float* means, float* variances) {
  const int64_t width = p.width();
  bool suits = true;
  for (int64_t row = 0; row < rows; ++row) {
    auto [mean, variance] = vector_moments(x + (row * width), width);
    if (p.is_rms) variance += std::pow(std::exchange(mean, 0), 2);
    means[row] = static_cast<float>(mean);
    variances[row] = static_cast<float>(variance);
    suits = suits && suits_float32(variance + p.eps);
  }
  return suits;
}

const Kernel kRows{forward, backward};

}  // namespace normalization
}  // namespace kiln
#endif
