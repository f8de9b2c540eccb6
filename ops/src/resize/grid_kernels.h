#pragma once

#include "kernels/arguments.h"

/// The kernels of `grid_sample`.
namespace kiln::grid {

enum class Outside : uint8_t { Zeros, Border, Reflection };

/// What a pass works out from the other two.
enum class Pass : uint8_t {
  Samples,
  Image,   ///< The gradient of the image.
  Points,  ///< The gradient of the grid.
};

struct Sampling {
  int64_t rank;
  int64_t taps;  ///< Along each axis: 1 for the nearest pixel, 2 for a line, and 4 for a cubic.
  Outside outside;
  bool align_corners;
  Triple sizes;  ///< Of the image, in the order of a point's coordinates: the width comes first.
  int64_t channels;
  int64_t points;  ///< In the grid of one image.
  /// How often the result is differentiated along each coordinate.
  Triple orders{};

  /// Vectors go along the channels of channels-last arrays if there are enough, else along the points of contiguous
  /// ones.
  bool is_channels_last() const { return channels >= 8; }
};

/// Writes the one of `image`, `samples` and `slopes` that `pass` names. `grid` and `slopes` are [N, points, rank], with
/// any strides. The other two lie as the sampling says.
void run(const Sampling& sampling, Pass pass, const Array& grid, const Array& image, const Array& samples,
         const Array& slopes = {});

/// One thread's share of that: some points and channels of one image. The pointers are at its start.
struct Task {
  const Sampling& sampling;
  Pass pass;
  bool is_double;
  const std::byte* grid;
  std::byte* image;
  std::byte* samples;
  std::byte* slopes;
  const Shape& grid_strides;
  const Shape& slope_strides;
  int64_t first_point;
  int64_t last_point;
  int64_t first_channel;
  int64_t last_channel;
};

}  // namespace kiln::grid
