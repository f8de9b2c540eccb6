#pragma once

#include <algorithm>
#include <functional>

#include "buffer.h"
#include "parallel.h"
#include "shapes.h"

namespace kiln {

/// A result that each part of a Partition adds up on its own.
class PartialSums {
 public:
  PartialSums(const Partition& partition, int64_t count)
      : parts_(partition.parts()),
        count_(count),
        pitch_(round_up(count, 32)),
        values_(Buffer::floats(parts_ * pitch_)) {}

  /// Uninitialized.
  float* of(int64_t part) const { return values_.data<float>() + (part * pitch_); }
  float* zeroed(int64_t part) const { return std::fill_n(of(part), count_, 0) - count_; }

  /// Adds the parts up in their order, into `total`, which may be the first of them.
  float* add_into(float* total) const {
    parallel_for(count_, kGrain, [&](int64_t begin, int64_t end) {
      if (parts_ == 1 && total != of(0)) std::copy(of(0) + begin, of(0) + end, total + begin);
      for (int64_t part = 1; part < parts_; ++part) {
        const float* so_far = part == 1 ? of(0) : total;
        std::transform(so_far + begin, so_far + end, of(part) + begin, total + begin, std::plus());
      }
    });
    return total;
  }
  const float* total() const { return add_into(of(0)); }

 private:
  int64_t parts_;
  int64_t count_;
  int64_t pitch_;
  Buffer values_;
};

}  // namespace kiln
