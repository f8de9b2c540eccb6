#pragma once

#include <atomic>

#include "fusion/pixel_reader.h"

namespace kiln::conv::winograd {

/// An array that is read for transforms, and watched for outliers. A transform spreads the rounding error of each value
/// over its whole tile, so that of a marker for missing data would swamp outputs whose windows do not hold it.
class Input : public fusion::PixelReader {
 public:
  Input(const Array& array, int64_t groups) : PixelReader(array), shape_(array.shape), groups_(groups) {}

  /// Every value that a transform takes must pass through here, on any thread.
  void watch(const float* values, int64_t count) const;
  /// Whether a pixel is over 1024 in magnitude, and over 1024 times another of its image. That takes a pass only if a
  /// watched value was so large.
  bool has_outliers() const;

 private:
  Shape shape_;
  int64_t groups_;
  mutable std::atomic<bool> saw_large_ = false;
};

}  // namespace kiln::conv::winograd
