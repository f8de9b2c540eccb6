#pragma once

#include <cstdint>
#include <span>

/// The vector kernels of depthwise convolution, for one row of channels-last pixels.
namespace kiln::conv::depthwise {

struct Tap {
  const float* pixels;  ///< The first that the tap reads.
  int64_t number;       ///< Its row in weights of shape [taps, channels].
};

struct Row {
  std::span<const Tap> taps;
  int64_t step;  ///< In elements, between the pixels that a tap reads.
  int64_t pixels;
  int64_t channels;
};

/// Each pixel of `out` is the sum of its taps times their weights.
void weigh(const Row& row, const float* weights, float* out, int64_t out_step);
/// Adds to each tap's weights the sum of its pixels times those of `dy`.
void add_products(const Row& row, const float* dy, float* weights);

}  // namespace kiln::conv::depthwise
