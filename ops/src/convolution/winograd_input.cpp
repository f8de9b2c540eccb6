#include "convolution/winograd_input.h"

#include <cmath>
#include <limits>

#include "kernels/scan.h"
#include "parallel.h"

namespace kiln::conv::winograd {
namespace {

constexpr float kWidestRatio = 1024;

}  // namespace

void Input::watch(const float* values, int64_t count) const {
  if (!all_below(values, count, kWidestRatio)) saw_large_ = true;
}

bool Input::has_outliers() const {
  if (!saw_large_) return false;
  const int64_t channels = shape_[1] / groups_;
  const int64_t width = shape_[3];
  std::atomic<bool> found = false;
  parallel_for(shape_[0], 1, [&](int64_t begin, int64_t end) {
    const Buffer scratch = Buffer::floats(width * shape_[1]);
    for (int64_t image = begin; image < end && !found; ++image) {
      float least = std::numeric_limits<float>::infinity();
      float most = 0;
      for (int64_t row = image * shape_[2]; row < (image + 1) * shape_[2]; ++row) {
        const float* values = read(row * width, width, scratch.data<float>());
        // Each output sums over the channels of a group, so their largest sets its scale.
        for (int64_t i = 0; i < width * groups_; ++i, values += channels) {
          float size = 0;
#pragma omp simd reduction(max : size)
          for (int64_t c = 0; c < channels; ++c) size = std::max(size, std::abs(values[c]));
          least = std::min(least, size);
          most = std::max(most, size);
        }
      }
      if (most / kWidestRatio > std::max(least, 1.0F)) found = true;
    }
  });
  return found;
}

}  // namespace kiln::conv::winograd
