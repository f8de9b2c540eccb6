#include "pooling/taps.h"

#include <algorithm>

#include "parallel.h"

namespace kiln::pooling {
namespace {

/// The positions from `first` to `last` along an axis.
struct Range {
  int64_t first;
  int64_t last;
};

/// The windows that may reach these positions of the input.
Range windows_over(const PoolGeometry& g, size_t axis, Range inputs) {
  const int64_t out = g.out[axis];
  if (g.is_adaptive) {
    return {inputs.first * out / g.in[axis], std::min(out, ceil_div(inputs.last * out, g.in[axis]))};
  }
  return {std::max<int64_t>(inputs.first + g.padding[axis] - g.reach(axis), 0) / g.stride[axis],
          std::min(out, ceil_div(inputs.last + g.padding[axis], g.stride[axis]))};
}

/// The tables of one block of pixels at a time, so that a long axis does not need one that outgrows the arrays.
class Tables {
 public:
  Tables(const PoolGeometry& g, bool backward, FunctionRef<void(const RowOfTaps&)> body)
      : g_(g), backward_(backward), own_(backward ? g.in : g.out), other_(backward ? g.out : g.in), body_(body) {}

  /// Goes through the blocks along this axis and those after it.
  void cover(size_t axis) {
    if (axis == 3) {
      run_rows();
      return;
    }
    const int64_t length = block_length(axis);
    for (first_[axis] = 0; first_[axis] < own_[axis]; first_[axis] += length) {
      tabulate(axis, {first_[axis], std::min(first_[axis] + length, own_[axis])});
      cover(axis + 1);
    }
  }

 private:
  bool is_max() const { return g_.kind == PoolGeometry::Kind::Max; }

  int64_t block_length(size_t axis) const {
    constexpr int64_t kMostTapsInBlock = 65536;
    const int64_t window =
        g_.is_adaptive ? ceil_div(g_.in[axis], g_.out[axis]) + 1 : std::min(g_.kernel[axis], g_.in[axis]);
    const int64_t taps = backward_ ? ceil_div(window * g_.out[axis], g_.in[axis]) : window;
    const int64_t length = std::clamp<int64_t>(kMostTapsInBlock / taps, 1, kGrain);
    // Windows that tile the input stay in one block.
    return backward_ && g_.stride[axis] == g_.kernel[axis] ? round_up(length, g_.stride[axis]) : length;
  }

  void tabulate(size_t axis, Range block) {
    int64_t step = g_.channels;
    int64_t numbers = is_max() ? 1 : 0;
    for (size_t later = axis + 1; later < 3; ++later) {
      step *= other_[later];
      numbers *= g_.gives_indices ? g_.in[later] : g_.kernel[later];
    }
    AxisTaps& taps = taps_[axis];
    taps.resize(block.last - block.first);
    for (auto& list : taps) list.clear();
    const Range windows = backward_ ? windows_over(g_, axis, block) : block;
    for (int64_t position = windows.first; position < windows.last; ++position) {
      const auto window = g_.window(axis, position);
      for (int64_t i = 0; i < window.count; ++i) {
        const int64_t source = window.start + (i * g_.dilation[axis]);
        const int64_t place = backward_ ? source : position;
        if (place < block.first || place >= block.last) continue;
        taps[place - block.first].push_back(
            {(backward_ ? position : source) * step,
             static_cast<int32_t>((g_.gives_indices ? source : window.first_tap + i) * numbers),
             1 / static_cast<float>(window.divisor)});
      }
    }
  }

  void run_rows() const {
    const int64_t depth = std::ssize(taps_[0]);
    const int64_t height = std::ssize(taps_[1]);
    const int64_t work = std::ssize(taps_[2]) * g_.channels * ceil_div(volume(other_), volume(own_));
    Partition(g_.batch * depth * height, kGrain / work).run([&](int64_t part, int64_t begin, int64_t end) {
      std::vector<Tap> outer;
      for (int64_t row = begin; row < end; ++row) {
        const int64_t image = row / (depth * height);
        const int64_t z = row / height % depth;
        const int64_t y = row % height;
        outer.clear();
        for (const Tap& d : taps_[0][z]) {
          for (const Tap& h : taps_[1][y])
            outer.push_back({d.offset + h.offset, d.number + h.number, d.share * h.share});
        }
        const int64_t pixel = (((((image * own_[0]) + first_[0] + z) * own_[1]) + first_[1] + y) * own_[2]) + first_[2];
        body_({outer, &taps_[2], g_.channels, image * volume(other_) * g_.channels, pixel * g_.channels, part});
      }
    });
  }

  const PoolGeometry& g_;
  bool backward_;
  Triple own_;
  Triple other_;
  FunctionRef<void(const RowOfTaps&)> body_;
  Triple first_{};
  std::array<AxisTaps, 3> taps_;
};

}  // namespace

void for_each_row(const PoolGeometry& g, bool backward, FunctionRef<void(const RowOfTaps&)> body) {
  Tables(g, backward, body).cover(0);
}

}  // namespace kiln::pooling
