#pragma once

#include <kiln/function_ref.h>

#include <span>
#include <vector>

#include "pooling/geometry.h"

/// The windows of a pooling as tables, which let one vector loop serve every rank and option, in both directions.
namespace kiln::pooling {

/// A pixel of the other array that one pixel exchanges values with.
struct Tap {
  int64_t offset;  ///< In elements.
  int32_t number;  ///< Its place in the window or, for indices, in the image.
  float share;     ///< Its weight in an average.
};

/// For each position along one axis, its taps. Over the axes, offsets and numbers add up, and shares multiply.
using AxisTaps = std::vector<std::vector<Tap>>;

/// One row of pixels, or a stretch of a long one. The taps of a pixel are each of `outer` combined with each of its own
/// in `along`.
struct RowOfTaps {
  std::span<const Tap> outer;
  const AxisTaps* along;
  int64_t channels;
  int64_t image;  ///< Where its image starts in the other array.
  int64_t start;  ///< Where it starts in its own.
  int64_t part;   ///< Of the Partition that it is run in.
};

/// Calls `body` on all threads for each row of the output or, going `backward`, of the input.
void for_each_row(const PoolGeometry& g, bool backward, FunctionRef<void(const RowOfTaps&)> body);

}  // namespace kiln::pooling
