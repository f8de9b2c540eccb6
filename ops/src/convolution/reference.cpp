// Each image and group is one matrix product with its patches. A deconvolution is its adjoint, run backward.

#include "array_math.h"
#include "convolution/kernels.h"
#include "dispatch.h"
#include "kernels/eigen_maps.h"
#include "parallel.h"
#include "profile.h"

namespace kiln::conv {
namespace {

/// Calls `visit(output pixel, tap, input pixel)` for the taps that lie inside the image.
void for_each_tap(const ConvGeometry& g, FunctionRef<void(int64_t, int64_t, int64_t)> visit) {
  for (int64_t pixel = 0; pixel < volume(g.out); ++pixel) {
    const Triple position{pixel / (g.out[1] * g.out[2]), pixel / g.out[2] % g.out[1], pixel % g.out[2]};
    for (int64_t tap = 0; tap < g.taps(); ++tap) {
      const Triple offset{tap / (g.kernel[1] * g.kernel[2]), tap / g.kernel[2] % g.kernel[1], tap % g.kernel[2]};
      int64_t source = 0;
      bool inside = true;
      for (size_t axis = 0; axis < 3 && inside; ++axis) {
        const int64_t at = (position[axis] * g.stride[axis]) + (offset[axis] * g.dilation[axis]) - g.padding[axis];
        inside = at >= 0 && at < g.in[axis];
        source = (source * g.in[axis]) + at;
      }
      if (inside) visit(pixel, tap, source);
    }
  }
}

/// The [pixels, channels] of one image and group.
template <class Pixels>
auto part(Pixels& pixels, const ConvGeometry& g, int64_t image, int64_t group) {
  const int64_t rows = pixels.rows() / g.batch;
  const int64_t columns = pixels.cols() / g.groups;
  return pixels.block(image * rows, group * columns, rows, columns);
}

template <class T>
Matrix<T> patches(const ConvGeometry& g, const Eigen::Map<const Table<T>>& x, int64_t image, int64_t group) {
  const int64_t width = g.group_inputs();
  Matrix<T> result = Matrix<T>::Zero(volume(g.out), g.taps() * width);
  for_each_tap(g, [&](int64_t pixel, int64_t tap, int64_t source) {
    result.row(pixel).segment(tap * width, width) = part(x, g, image, group).row(source);
  });
  return result;
}

/// The [outputs, taps * inputs] of one group, from channels-last weights.
template <class Filters>
auto filters_of(Filters& filters, const ConvGeometry& g, int64_t group) {
  return filters.middleRows(group * g.group_outputs(), g.group_outputs());
}

Array zeros(const Shape& shape, DType dtype) {
  Array result = Array::channels_last(shape, dtype);
  fill(result, 0);
  return result;
}

bool is_empty(const ConvGeometry& g) { return g.batch == 0 || g.in_channels == 0 || g.out_channels == 0; }

Array correlate(const ConvGeometry& g, const Array& x, const Array& weight) {
  Array y = zeros(g.output_shape(), x.dtype);
  if (is_empty(g)) return y;
  const Array ordered = to_channels_last(weight);
  dispatch_float(x.dtype, [&]<class T> {
    const auto in = rows_of<T>(x, g.in_channels);
    const auto filters = rows_of<T>(ordered, g.taps() * g.group_inputs());
    auto out = writable_rows_of<T>(y, g.out_channels);
    parallel_for(g.batch * g.groups, 1, [&](int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; ++task) {
        const auto [image, group] = std::div(task, g.groups);
        const Matrix<T> transposed = filters_of(filters, g, group).matrix().transpose();
        part(out, g, image, group) = Matrix<T>(patches<T>(g, in, image, group) * transposed);
      }
    });
  });
  return y;
}

Array scatter(const ConvGeometry& g, const Array& dy, const Array& weight) {
  Array dx = zeros(g.input_shape(), dy.dtype);
  if (is_empty(g)) return dx;
  const Array ordered = to_channels_last(weight);
  dispatch_float(dy.dtype, [&]<class T> {
    const int64_t width = g.group_inputs();
    const auto in = rows_of<T>(dy, g.out_channels);
    const auto filters = rows_of<T>(ordered, g.taps() * width);
    auto out = writable_rows_of<T>(dx, g.in_channels);
    parallel_for(g.batch * g.groups, 1, [&](int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; ++task) {
        const auto [image, group] = std::div(task, g.groups);
        const Matrix<T> spread = Matrix<T>(part(in, g, image, group)) * Matrix<T>(filters_of(filters, g, group));
        auto target = part(out, g, image, group);
        for_each_tap(g, [&](int64_t pixel, int64_t tap, int64_t source) {
          target.row(source) += spread.row(pixel).segment(tap * width, width).array();
        });
      }
    });
  });
  return dx;
}

Array weight_gradient(const ConvGeometry& g, const Array& x, const Array& dy) {
  if (g.transposed) return weight_gradient(g.adjoint(), dy, x);
  const profile::Span span({"convolution", "backward weights", "eigen"}, x.shape, g.flops());
  Array dw = zeros(g.weight_shape(), x.dtype);
  if (is_empty(g)) return dw;
  dispatch_float(x.dtype, [&]<class T> {
    const auto in = rows_of<T>(x, g.in_channels);
    const auto upstream = rows_of<T>(dy, g.out_channels);
    auto filters = writable_rows_of<T>(dw, g.taps() * g.group_inputs());
    for (int64_t task = 0; task < g.batch * g.groups; ++task) {
      const auto [image, group] = std::div(task, g.groups);
      const Matrix<T> transposed = part(upstream, g, image, group).matrix().transpose();
      filters_of(filters, g, group) += Matrix<T>(transposed * patches<T>(g, in, image, group)).array();
    }
  });
  return dw;
}

Array forward(const ConvGeometry& g, const Array& x, const Array& weight, const Array& bias,
              const fusion::Epilogue& epilogue) {
  const profile::Span span({"convolution", "forward", "eigen"}, x.shape, g.flops());
  Array y = g.transposed ? scatter(g.adjoint(), x, weight) : correlate(g, x, weight);
  if (bias.defined()) add_into(y, bias.reshape(join({g.out_channels}, Shape::filled(g.rank, 1))));
  return fusion::apply(epilogue, std::move(y));
}

Array input_gradient(const ConvGeometry& g, const Array& dy, const Array& weight) {
  const profile::Span span({"convolution", "backward data", "eigen"}, dy.shape, g.flops());
  return g.transposed ? correlate(g.adjoint(), dy, weight) : scatter(g, dy, weight);
}

}  // namespace

const Kernel kReference{forward, one_by_one<input_gradient, weight_gradient>};

}  // namespace kiln::conv
