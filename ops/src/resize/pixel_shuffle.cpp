#include <kiln/ops/resize.h>

#include "dispatch.h"
#include "kernels/arguments.h"
#include "linear_map.h"
#include "parallel.h"

namespace kiln {
namespace {

/// Between a deep [N, C * r * r, H, W] and a wide [N, C, H * r, W * r]. It keeps the order of the axes in memory.
struct Shuffle {
  Shape result_shape(const Shape& x) const {
    return widens ? Shape{x[0], x[1] / (r * r), x[2] * r, x[3] * r} : Shape{x[0], x[1] * r * r, x[2] / r, x[3] / r};
  }

  Array apply(const Array& x) const {
    const Shape shape = result_shape(x.shape);
    const bool by_pixels = x.is_channels_last() && !x.is_contiguous();
    Array y = by_pixels ? Array::channels_last(shape, x.dtype) : Array::empty(shape, x.dtype);
    if (y.numel() == 0) return y;
    if (by_pixels) {
      dispatch(x.dtype, [&]<class T> { move_pixels(x.read<T>(), y.write<T>(), widens ? x.shape : shape); });
      return y;
    }
    const Array& deep = widens ? x : y;
    const Array& wide = widens ? y : x;
    const Array cells = wide.reshape({shape[0], wide.shape[1], deep.shape[2], r, deep.shape[3], r});
    const Array from_wide = cells.permute({0, 1, 3, 5, 2, 4});
    const Array from_deep = deep.reshape(from_wide.shape);
    widens ? copy(from_wide, from_deep) : copy(from_deep, from_wide);
    return y;
  }
  Array transposed(const Array& dy, const Shape& /*input*/) const { return Shuffle{r, !widens}.apply(dy); }

  onnx::Value to_onnx(onnx::Call& c) const {
    const Shape& x = c.shape(0);
    const Shape& y = c.result_shape();
    const onnx::Value cells =
        c.reshape(c.input(0), widens ? Shape{x[0], y[1], r, r, x[2], x[3]} : Shape{x[0], x[1], y[2], r, y[3], r});
    return c.reshape(c.transpose(cells, widens ? Shape{0, 1, 4, 2, 5, 3} : Shape{0, 1, 3, 5, 2, 4}), y);
  }

  /// For channels-last arrays, where `copy` would move runs of only `r` elements.
  template <class T>
  void move_pixels(const T* from, T* to, const Shape& deep) const {
    const int64_t cell = r * r;
    const int64_t channels = deep[1] / cell;
    const int64_t width = deep[3];
    parallel_for(deep[0] * deep[2], kGrain / (width * deep[1]), [=, this](int64_t begin, int64_t end) {
      // The innermost loop goes along the channels, unless they are few.
      using Loop = std::array<int64_t, 3>;  // The count, and the steps in the deep and the wide array.
      Loop inner{channels, cell, 1};
      Loop outer{width, deep[1], r * channels};
      if (channels < 16 && width > channels) std::swap(inner, outer);
      const auto [count, read, write] = widens ? inner : Loop{inner[0], inner[2], inner[1]};
      for (int64_t row = begin; row < end; ++row) {
        for (int64_t place = 0; place < cell; ++place) {
          int64_t in_deep = (row * width * deep[1]) + place;
          int64_t in_wide = ((((row * r) + (place / r)) * width * r) + (place % r)) * channels;
          for (int64_t i = 0; i < outer[0]; ++i, in_deep += outer[1], in_wide += outer[2]) {
            const T* source = from + (widens ? in_deep : in_wide);
            T* target = to + (widens ? in_wide : in_deep);
#pragma GCC unroll 4
            for (int64_t j = 0; j < count; ++j) target[j * write] = source[j * read];
          }
        }
      }
    });
  }

  int64_t r;
  bool widens;
};

Tensor shuffled(const char* op, const Tensor& input, const Shuffle& map) {
  const Shape shape = array_of(op, input).shape;
  require(shape.size() >= 3, "{}: the input must be [..., C, H, W], but has shape {}", op, shape);
  const int64_t r = map.r;
  require(r >= 1 && r <= kLargestOption, "{}: the factor must be from 1 to {}, but is {}", op, kLargestOption, r);
  const Shape leading = shape.slice(0, shape.size() - 3);
  const Shape images = join({leading.numel()}, shape.slice(leading.size(), shape.size()));
  if (map.widens) {
    require(images[1] % (r * r) == 0, "{}: the square of the factor {} must divide the channels of shape {}", op, r,
            shape);
    check_shape(op, {images[2], r, images[3], r});
  } else {
    require(images[2] % r == 0 && images[3] % r == 0, "{}: the factor {} must divide the height and width of shape {}",
            op, r, shape);
    check_shape(op, {images[1], r, r});
  }
  if (shape.size() == 4) return call(autograd::Linear(op, map), input);
  return shuffled(op, input.reshape(images), map).reshape(join(leading, map.result_shape(images).slice(1, 4)));
}

}  // namespace

Tensor pixel_shuffle(const Tensor& input, int64_t upscale_factor) {
  return shuffled("pixel_shuffle", input, {upscale_factor, true});
}

Tensor pixel_unshuffle(const Tensor& input, int64_t downscale_factor) {
  return shuffled("pixel_unshuffle", input, {downscale_factor, false});
}

}  // namespace kiln
