#pragma once

#include <algorithm>

#include "kernels/arguments.h"
#include "signature.h"

namespace kiln {

/// The sizes and options of one pooling.
struct PoolGeometry {
  enum class Kind : uint8_t { Max, AverageWithPadding, Average };

  /// The part of a window that lies inside the input, along one axis.
  struct Window {
    int64_t first_tap;
    int64_t start;
    int64_t count;
    int64_t divisor;
  };

  Kind kind;
  int64_t rank;
  int64_t batch;
  int64_t channels;
  Triple in;
  Triple out;
  Triple kernel{1, 1, 1};  ///< Adaptive pooling has none of these four.
  Triple stride{1, 1, 1};
  Triple dilation{1, 1, 1};
  Triple padding{};
  // oneDNN has none of these three.
  bool is_adaptive = false;
  bool gives_indices = false;  ///< The choices of a maximum are int64 positions in their image.
  int64_t divisor_override = 0;

  Shape input_shape() const { return join({batch, channels}, last_axes(in, rank)); }
  Shape output_shape() const { return join({batch, channels}, last_axes(out, rank)); }
  int64_t reach(size_t axis) const { return ((kernel[axis] - 1) * dilation[axis]) + 1; }
  /// More than `padding` where ceil mode makes the last window overhang.
  int64_t padding_after(size_t axis) const {
    return std::max<int64_t>(((out[axis] - 1) * stride[axis]) + reach(axis) - in[axis] - padding[axis], 0);
  }

  Window window(size_t axis, int64_t position) const {
    if (is_adaptive) {
      const int64_t start = position * in[axis] / out[axis];
      const int64_t count = ceil_div((position + 1) * in[axis], out[axis]) - start;
      return {0, start, count, count};
    }
    const int64_t origin = (position * stride[axis]) - padding[axis];
    const int64_t first = ceil_div(std::max<int64_t>(-origin, 0), dilation[axis]);
    const int64_t count =
        std::max<int64_t>(std::min(kernel[axis], ceil_div(in[axis] - origin, dilation[axis])) - first, 0);
    const int64_t padded = std::min(kernel[axis], in[axis] + padding[axis] - origin);
    const int64_t start = origin + (first * dilation[axis]);
    if (divisor_override != 0) return {first, start, count, axis == 2 ? divisor_override : 1};
    return {first, start, count, kind == Kind::AverageWithPadding ? padded : count};
  }

  void sign(cache::Signature& key) const {
    key.add(kind).add(rank).add(batch).add(channels);
    for (const Triple* values : {&in, &out, &kernel, &stride, &dilation, &padding}) {
      for (const int64_t value : *values) key.add(value);
    }
  }
};

}  // namespace kiln
