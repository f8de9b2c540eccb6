// The windows of a convolution as the columns of a matrix, and back.

#include <kiln/ops/arithmetic.h>
#include <kiln/ops/creation.h>

#include <algorithm>

#include "convolution/geometry.h"
#include "dispatch.h"
#include "linear_map.h"
#include "parallel.h"

namespace kiln {
namespace {

struct Columns {
  Columns(const char* op, const Shape& images, const Shape& kernel_size, const FoldOptions& options)
      : g(convolution_geometry(op, 2, images,
                               join({1, images[1]}, last_axes(per_axis(op, "kernel_size", kernel_size, 2, 1, 1), 2)),
                               {options.stride, Padding(options.padding), options.dilation})) {
    check_shape(op, {g.batch, g.in_channels, g.kernel[1], g.kernel[2], g.out[1], g.out[2]});
  }

  Shape shape() const { return {g.batch, g.in_channels * g.taps(), volume(g.out)}; }

  /// The windows along an axis, from the first to the last, in which this tap lies inside the image.
  std::pair<int64_t, int64_t> inside(size_t axis, int64_t tap) const {
    const auto reaching = [&](int64_t position) {
      const int64_t distance = std::max<int64_t>(position + g.padding[axis] - (tap * g.dilation[axis]), 0);
      return std::min(ceil_div(distance, g.stride[axis]), g.out[axis]);
    };
    return {reaching(0), reaching(g.in[axis])};
  }

  /// For each channel of each image, calls `start(its number)`, and then `move(element of the image, element of the
  /// columns)` for all taps but those in the padding.
  void for_each_tap(FunctionRef<void(int64_t)> start, const auto& move) const {
    parallel_for(g.batch * g.in_channels, kGrain / (g.taps() * volume(g.out)), [&](int64_t begin, int64_t end) {
      const int64_t step = g.stride[2];
      for (int64_t plane = begin; plane < end; ++plane) {
        start(plane);
        for (int64_t tap = 0; tap < g.taps(); ++tap) {
          const int64_t down = tap / g.kernel[2];
          const int64_t across = tap % g.kernel[2];
          const auto [top, bottom] = inside(1, down);
          const auto [left, right] = inside(2, across);
          for (int64_t row = top; row < bottom; ++row) {
            const int64_t line = (plane * g.in[1]) + (row * g.stride[1]) + (down * g.dilation[1]) - g.padding[1];
            const int64_t pixel = (line * g.in[2]) + (across * g.dilation[2]) - g.padding[2];
            const int64_t column = ((((plane * g.taps()) + tap) * g.out[1]) + row) * g.out[2];
            if (step == 1) {
              for (int64_t i = left; i < right; ++i) move(pixel + i, column + i);
            } else {
              for (int64_t i = left; i < right; ++i) move(pixel + (i * step), column + i);
            }
          }
        }
      }
    });
  }

  Array apply(const Array& given) const {
    Array y = Array::empty(shape(), given.dtype);
    require_room(y.storage->bytes());
    const Array x = to_contiguous(given);
    dispatch(x.dtype, [&]<class T> {
      const T* from = x.read<T>();
      T* to = y.write<T>();
      const int64_t padded = g.padding == Triple{} ? 0 : g.taps() * volume(g.out);
      for_each_tap([=](int64_t plane) { std::fill_n(to + (plane * padded), padded, T()); },
                   [=](int64_t pixel, int64_t column) { to[column] = from[pixel]; });
    });
    return y;
  }

  Array transposed(const Array& given, const Shape& images) const {
    Array x = Array::empty(images, given.dtype);
    require_room(x.storage->bytes());
    const Array y = to_contiguous(given);
    dispatch_float(y.dtype, [&]<class T> {
      const T* from = y.read<T>();
      T* to = x.write<T>();
      for_each_tap([&](int64_t plane) { std::fill_n(to + (plane * volume(g.in)), volume(g.in), T()); },
                   [=](int64_t pixel, int64_t column) { to[pixel] += from[column]; });
    });
    return x;
  }

  onnx::Value to_onnx(onnx::Call& c) const {
    onnx::Value x =
        c.node("Pad", {c.input(0), c.integers({0, 0, g.padding[1], g.padding[2], 0, 0, g.padding[1], g.padding[2]})});
    for (const int64_t axis : {2, 1}) {
      const Tensor taps = arange(g.kernel[axis]).unsqueeze(1) * g.dilation[axis];
      x = c.gather(x, axis + 1, c.value_of(taps + (arange(g.out[axis]) * g.stride[axis])));
    }
    return c.reshape(c.transpose(x, {0, 1, 2, 4, 3, 5}), shape());
  }

  ConvGeometry g;
};

}  // namespace

Tensor unfold(const Tensor& input, const IntOrList& kernel_size, const FoldOptions& options) {
  constexpr const char* kOp = "unfold";
  const Shape shape = array_of(kOp, input).shape;
  if (!has_batch(kOp, shape, 2)) return unfold(input.unsqueeze(0), kernel_size, options).squeeze(0);
  return call(autograd::Linear(kOp, Columns(kOp, shape, kernel_size, options)), input);
}

Tensor fold(const Tensor& input, const IntOrList& output_size, const IntOrList& kernel_size,
            const FoldOptions& options) {
  constexpr const char* kOp = "fold";
  const Array& x = array_of(kOp, input);
  require_floating(kOp, x);
  if (!has_batch(kOp, x.shape, 1)) return fold(input.unsqueeze(0), output_size, kernel_size, options).squeeze(0);
  const int64_t taps = volume(per_axis(kOp, "kernel_size", kernel_size, 2, 1, 1));
  require(x.shape[1] % taps == 0, "fold: the {} elements of a kernel of size {} must divide dimension 1 of shape {}",
          taps, kernel_size, x.shape);
  const Shape images =
      join({x.shape[0], x.shape[1] / taps}, last_axes(per_axis(kOp, "output_size", output_size, 2, 1, 1), 2));
  check_shape(kOp, images);
  autograd::Linear folding(kOp, Columns(kOp, images, kernel_size, options));
  require(folding.map.shape() == x.shape, "fold: an output of size {} has {} windows, but the input has shape {}",
          output_size, folding.map.shape()[2], x.shape);
  folding.shape = images;
  folding.is_transposed = true;
  return call(std::move(folding), input);
}

}  // namespace kiln
