#pragma once

#include <cstdint>

/// The transforms of Winograd's F(4x4, 3x3) and F(2x2, 5x5). Both turn a tile into 6x6 points, each of which then has a
/// matrix product of its own. They run on the calling thread, with channels along the vectors.
namespace kiln::conv::winograd {

inline constexpr int64_t kSpan = 6;
inline constexpr int64_t kPoints = kSpan * kSpan;

/// Where transformed values lie: channels come in blocks of `block`.
struct Points {
  float* data;
  int64_t point_pitch;
  int64_t item_pitch;  ///< Between tiles, or between the input channels of weights.
  int64_t block;
  int64_t block_pitch;

  float* at(int64_t item, int64_t channel) const {
    return data + (item * item_pitch) + (channel / block * block_pitch) + (channel % block);
  }
  Points from_item(int64_t item) const { return {at(item, 0), point_pitch, item_pitch, block, block_pitch}; }
};

/// A row of tiles in a channels-last image.
template <class Float>
struct Strip {
  Float* data;
  int64_t row_pitch;
  int64_t pixel_pitch;
  int64_t channels;
  int64_t height;  ///< The pixels that exist, which matters only for writing.
  int64_t width;
};

// `size` is the kernel's, 3 or 5, so a tile gives 7 - size outputs a side.

void transform_input(int64_t size, const Strip<const float>& strip, int64_t tiles, const Points& to);
void transform_gradient(int64_t size, const Strip<const float>& strip, int64_t tiles, const Points& to);
void restore_output(int64_t size, const Points& from, int64_t tiles, const Strip<float>& strip);

/// The weights are [items, size, size, to.block]. `flipped` turns each kernel by half a turn.
void transform_weights(int64_t size, const float* weights, int64_t items, bool flipped, const Points& to);
void restore_weights(int64_t size, const Points& from, int64_t items, float* weights);

}  // namespace kiln::conv::winograd
