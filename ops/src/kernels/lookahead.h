#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include "reals.h"

namespace kiln {

/// The memory that a kernel's next piece of work needs. Matrix products ask for it a little at each step, so that it
/// arrives while they compute. Left to the CPU, a kernel waits for memory and then computes, and the times add up.
class Lookahead {
 public:
  /// What a product asks for: `from`, and `stride` bytes further at each step.
  struct Stretch {
    const char* from;
    int64_t stride;
  };

  /// `steps` is about how many the products will take before the memory is needed.
  explicit Lookahead(int64_t steps) : steps_(std::max<int64_t>(steps, 1)) {}

  /// Leaves out a null array.
  void add(ConstReals array, int64_t first, int64_t count) {
    if (!array || count <= 0 || count_ == ranges_.size()) return;
    ranges_[count_++] = {reinterpret_cast<const char*>((array + first).bytes()), count * array.element_size()};
    bytes_ += count * array.element_size();
    stride_ = std::min((bytes_ / steps_) + 1, kLine);
  }

  Stretch take(int64_t steps) {
    if (next_ == count_) return {reinterpret_cast<const char*>(this), 0};
    Range& range = ranges_[next_];
    const Stretch stretch{range.from, stride_};
    if (range.bytes <= steps * stride_) {
      ++next_;
      return {range.from, range.bytes / steps};
    }
    range.from += steps * stride_;
    range.bytes -= steps * stride_;
    return stretch;
  }

 private:
  static constexpr int64_t kLine = 64;
  struct Range {
    const char* from;
    int64_t bytes;
  };

  int64_t steps_;
  int64_t bytes_ = 0;
  int64_t stride_ = 0;
  size_t count_ = 0;
  size_t next_ = 0;
  std::array<Range, 4> ranges_{};
};

}  // namespace kiln
