#pragma once

#include "array_math.h"
#include "convolution/geometry.h"

/// oneDNN's faults at the edges of an image are avoided by giving it an image that holds its own padding.
namespace kiln::conv {

/// The convolution without padding that gives the same results on the `padded` input.
inline ConvGeometry without_padding(ConvGeometry g) {
  for (size_t axis = 0; axis < 3; ++axis) {
    g.in[axis] += std::max<int64_t>(g.padding_after(axis), 0) + g.padding[axis];
    g.padding[axis] = 0;
  }
  return g;
}

/// False where the padding dwarfs both the input and the output, as it can under a huge stride or dilation.
inline bool can_pad(const ConvGeometry& g) {
  const auto pixels = [](const Triple& sizes) {
    return static_cast<double>(sizes[0]) * static_cast<double>(sizes[1]) * static_cast<double>(sizes[2]);
  };
  return pixels(without_padding(g).in) <= 64 * (pixels(g.in) + pixels(g.out) + pixels(g.kernel));
}

/// A channels-last copy of the convolution's input `x`, between borders of `value`.
inline Array padded(const ConvGeometry& g, const Array& x, Scalar value) {
  Array whole = Array::channels_last(without_padding(g).input_shape(), x.dtype);
  fill(whole, value);
  Array inside = whole;
  for (int64_t axis = 2; axis < x.rank(); ++axis) {
    inside = inside.slice(axis, g.padding[axis + 1 - g.rank], x.shape[axis]);
  }
  copy(inside, x);
  return whole;
}

}  // namespace kiln::conv
