#pragma once

#include <cstdint>
#include <span>

/// The vector kernels of convolutions whose groups are narrower than a vector, for one row of channels-last pixels.
namespace kiln::conv::depthwise {

struct Tap {
  const float* pixels;  ///< The first that the tap reads.
  int64_t number;       ///< Its place in the kernel.
};

/// Weights lie as [members of a group, taps, channels]: the channel's weight for that member.
struct Group {
  int64_t members;  ///< 1, or a number that divides a vector.
  int64_t taps;
};

struct Row {
  std::span<const Tap> taps;
  int64_t run;     ///< The taps come in runs of this many, which read pixels that follow each other.
  int64_t stride;  ///< Between the pixels that one tap reads.
  int64_t pixels;
  int64_t channels;
  Group group;
};

/// Each pixel of `out` is the sum of its taps times their weights.
void weigh(const Row& row, const float* weights, float* out, int64_t out_step);
/// Adds to each tap's weights the sum of its pixels times those of `dy`. With several members, the run is a multiple of
/// 3 and the stride at most 2.
void add_products(const Row& row, const float* dy, float* weights);

}  // namespace kiln::conv::depthwise
