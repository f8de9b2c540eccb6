#pragma once

#include <optional>

#include "fusion/chain.h"
#include "fusion/gradients.h"

namespace kiln::fusion {

/// Hands a kernel pieces of a channels-last float32 array. If that is a pending batch norm, forward or backward, each
/// piece is worked out as it is asked for, and the whole never takes memory.
class PixelReader {
 public:
  explicit PixelReader(const Array& array);

  /// The pixels, in `scratch` unless they are in memory already.
  const float* read(int64_t first_pixel, int64_t pixels, float* scratch) const;
  /// Adds the memory that reading these pixels takes.
  void look_ahead(int64_t first_pixel, int64_t pixels, Lookahead& lookahead) const;
  /// Copies `rows` rows of one image of [N, C, H, W], from `first_row` on. Each is `width` pixels wide and starts
  /// `left` pixels before the image. What lies outside the image is zero.
  void read_padded(int64_t image, int64_t first_row, int64_t rows, int64_t left, int64_t width, float* to) const;

 private:
  Shape shape_;
  int64_t channels_;
  Recipe forward_;
  const float* source_ = nullptr;
  const float* upstream_ = nullptr;
  std::optional<channelwise::ScaleAddClamp> affine_;
  std::optional<NormGradient> backward_;
  std::optional<channelwise::GradientTerms> terms_;
  std::optional<std::array<channelwise::Repeated, 3>> factors_;
};

/// The sum over each channel of any channels-last array, which is a bias's gradient.
Array channel_sums(const Array& array);

}  // namespace kiln::fusion
