#pragma once

#include <optional>

#include "elementwise/deferred.h"
#include "elementwise/sweep.h"
#include "fusion/chain.h"
#include "fusion/gradients.h"

namespace kiln::fusion {

/// Hands a kernel pieces of a channels-last array. If that is a pending batch norm, forward or backward, or a
/// formula that is cheap to repeat, each piece is worked out as it is asked for, and the whole never takes memory.
class PixelReader : Scoped {
 public:
  /// With `is_last_read` any formula is, unless something else holds the array.
  explicit PixelReader(const Array& array, bool is_last_read = false);

  /// Empty if `read` needs none.
  Buffer scratch_for(int64_t pixels) const {
    return terms_ || sweep_ || affine_ || source_.is_narrow() ? Buffer::floats(pixels * channels_) : Buffer();
  }
  /// The pixels where they lie, in either type, or else worked out in `scratch`.
  ConstReals view(int64_t first_pixel, int64_t pixels, Reals scratch) const;
  /// The same as float32.
  const float* read(int64_t first_pixel, int64_t pixels, float* scratch) const;
  /// Adds the memory that reading these pixels takes.
  void look_ahead(int64_t first_pixel, int64_t pixels, Lookahead& lookahead) const;
  /// Copies `rows` rows of one image, from `first_row` on. Each is `width` pixels wide and starts `left` pixels before
  /// the image. What lies outside the image is zero. A volume counts as its planes, and a signal as one row.
  void read_padded(int64_t image, int64_t first_row, int64_t rows, int64_t left, int64_t width, Reals to) const;

 private:
  Shape shape_;
  int64_t channels_;
  Recipe forward_;
  std::optional<elementwise::Fused> formula_;
  std::optional<elementwise::Sweep> sweep_;
  ConstReals source_;
  ConstReals upstream_;
  std::optional<channelwise::ScaleAddClamp> affine_;
  std::optional<NormGradient> backward_;
  std::optional<channelwise::GradientTerms> terms_;
  std::optional<std::array<channelwise::Repeated, 3>> factors_;
};

/// The values in memory, for a kernel that cannot take pieces. An array that is cheap to work out again stays
/// pending, so that saving it takes no memory, unless it turns out to have several readers on the way forward.
Array in_memory(const Array& array, bool is_forward);
/// The same as bfloat16.
Array in_bfloat16(const Array& array, bool is_forward);

/// The sum over each channel of any channels-last array, which is a bias's gradient.
Array channel_sums(const Array& array);

}  // namespace kiln::fusion
