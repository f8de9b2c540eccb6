#include <kiln/ops/convolution.h>

#include "array_math.h"
#include "convolution/kernels.h"
#include "fusion/chain.h"
#include "recorder.h"

namespace kiln {
namespace {

/// Checks the tensors, and fills in everything but the padding and the output's size.
ConvGeometry checked_geometry(const char* op, int64_t rank, bool transposed, const Array& x, const Array& weight,
                              const Array& bias, const Shape& stride, const Shape& dilation, int64_t groups) {
  require_floating(op, x);
  require_type_of(op, x, "weight", weight);
  require(weight.rank() == rank + 2, "{}: weight must have {} dimensions, but has shape {}", op, rank + 2,
          weight.shape);
  require(groups >= 1 && groups <= kLargestOption && weight.shape[0] % groups == 0,
          "{}: groups must be positive and divide the first size of weight, but is {} for shape {}", op, groups,
          weight.shape);
  const int64_t in_channels = transposed ? weight.shape[0] : weight.shape[1] * groups;
  const int64_t out_channels = transposed ? weight.shape[1] * groups : weight.shape[0];
  require(x.shape[1] == in_channels,
          "{}: weight of shape {} with groups = {} needs {} input channels, but the input has {} (shape {})", op,
          weight.shape, groups, in_channels, x.shape[1], x.shape);
  require_per_channel(op, x, "bias", bias, out_channels);
  return {.rank = rank,
          .transposed = transposed,
          .batch = x.shape[0],
          .groups = groups,
          .in_channels = in_channels,
          .out_channels = out_channels,
          .in = per_axis(op, "the input's spatial size", x.shape.slice(2, rank + 2), rank, 1, 1),
          .kernel = per_axis(op, "the kernel size", weight.shape.slice(2, rank + 2), rank, 1, 1),
          .stride = per_axis(op, "stride", stride, rank, 1, 1),
          .dilation = per_axis(op, "dilation", dilation, rank, 1, 1)};
}

/// The front corner of `array` that has `shape`.
Array corner(const Array& array, const Shape& shape) { return array.as_strided(shape, array.strides, array.offset); }

/// The geometry may have a larger input than the call, which is then filled up with zeros.
Tensor convolve(const char* op, const ConvGeometry& g, Tensor input, const Tensor& weight, const Tensor& bias) {
  check_shape(op, g.output_shape());
  autograd::Recorder record(op, {&input, &weight, &bias});
  Array x = take(op, std::move(input));
  const Shape given = x.shape;
  if (given != g.input_shape()) {
    const Array larger = filled(g.input_shape(), 0, x.dtype);
    copy(corner(larger, given), x);
    x = larger;
  }
  x = to_channels_last(x);
  const fusion::Inputs inputs{x, array_of(op, weight), to_contiguous(optional_array(bias))};
  const conv::Kernel* kernel = &conv::choose(g, x);
  const auto forward = [g, kernel](const fusion::Inputs& in, const fusion::Epilogue& epilogue) {
    return kernel->forward(g, in[0], in[1], in[2], epilogue);
  };
  const Shape shape = g.output_shape();
  Array y =
      fusion::may_defer(x) ? fusion::defer(shape, channels_last_strides(shape), inputs, forward) : forward(inputs, {});

  record.save({record.if_needed(1, x), record.if_needed(0, inputs[1])});
  return record.finish(std::move(y), [g, kernel, given](autograd::Backward& pass) {
    const Array dy = to_channels_last(std::exchange(pass.grad(), {}));
    if (pass.needs(2))
      pass.set(2, sum_to(dy, join({g.out_channels}, Shape::filled(g.rank, 1))).reshape({g.out_channels}));
    if (!pass.needs(0) && !pass.needs(1)) return;
    auto [dx, dw] =
        kernel->backward(g, pass.needs(1) ? pass.saved(0) : Array(), pass.needs(0) ? pass.saved(1) : Array(), dy);
    pass.set(0, corner(dx, given));
    pass.set(1, std::move(dw));
  });
}

Tensor convolution(const char* op, int64_t rank, Tensor input, const Tensor& weight, const Tensor& bias,
                   const ConvOptions& options) {
  if (!has_batch(op, array_of(op, input).shape, rank)) {
    return convolution(op, rank, input.unsqueeze(0), weight, bias, options).squeeze(0);
  }
  ConvGeometry g = checked_geometry(op, rank, false, array_of(op, input), array_of(op, weight), optional_array(bias),
                                    options.stride, options.dilation, options.groups);
  g.padding = per_axis(op, "padding", options.padding.amounts(), rank, 0, 0);
  for (size_t axis = 0; axis < 3; ++axis) {
    if (options.padding.is_same()) {
      require(g.stride[axis] == 1, R"({}: padding "same" needs a stride of 1, but it is {})", op, options.stride);
      g.padding[axis] = (g.reach(axis) - 1) / 2;
      g.out[axis] = g.in[axis];
      continue;
    }
    const int64_t room = g.in[axis] + (2 * g.padding[axis]) - g.reach(axis);
    require(room >= 0, "{}: a kernel of size {} with dilation {} does not fit in an input of size {} with padding {}",
            op, last_axes(g.kernel, rank), options.dilation, last_axes(g.in, rank), options.padding.amounts());
    g.out[axis] = (room / g.stride[axis]) + 1;
  }
  return convolve(op, g, std::move(input), weight, bias);
}

Tensor deconvolution(const char* op, int64_t rank, Tensor input, const Tensor& weight, const Tensor& bias,
                     const ConvTransposeOptions& options) {
  if (!has_batch(op, array_of(op, input).shape, rank)) {
    return deconvolution(op, rank, input.unsqueeze(0), weight, bias, options).squeeze(0);
  }
  ConvGeometry g = checked_geometry(op, rank, true, array_of(op, input), array_of(op, weight), optional_array(bias),
                                    options.stride, options.dilation, options.groups);
  g.padding = per_axis(op, "padding", options.padding, rank, 0, 0);
  const Triple extra = per_axis(op, "output_padding", options.output_padding, rank, 0, 0);
  for (size_t axis = 0; axis < 3; ++axis) {
    require(extra[axis] < std::max(g.stride[axis], g.dilation[axis]),
            "{}: output_padding must be smaller than stride or dilation, but they are {}, {} and {}", op,
            options.output_padding, options.stride, options.dilation);
    g.out[axis] = ((g.in[axis] - 1) * g.stride[axis]) + g.reach(axis) + extra[axis] - (2 * g.padding[axis]);
    require(g.out[axis] > 0, "{}: padding {} leaves no output from an input of size {} and a kernel of size {}", op,
            options.padding, last_axes(g.in, rank), last_axes(g.kernel, rank));
    // The kernels want every whole stride of the output to have its input.
    g.in[axis] += std::max<int64_t>(-g.padding_after(axis), 0) / g.stride[axis];
  }
  return convolve(op, g, std::move(input), weight, bias);
}

}  // namespace

Padding::Padding(const char* name) : same_(name != nullptr && std::string_view(name) == "same") {
  require(same_ || (name != nullptr && std::string_view(name) == "valid"),
          R"(convolution: padding must be numbers, "same" or "valid", but is "{}")", name == nullptr ? "" : name);
}

Tensor conv1d(Tensor input, const Tensor& weight, const Tensor& bias, const ConvOptions& options) {
  return convolution("conv1d", 1, std::move(input), weight, bias, options);
}

Tensor conv2d(Tensor input, const Tensor& weight, const Tensor& bias, const ConvOptions& options) {
  return convolution("conv2d", 2, std::move(input), weight, bias, options);
}

Tensor conv3d(Tensor input, const Tensor& weight, const Tensor& bias, const ConvOptions& options) {
  return convolution("conv3d", 3, std::move(input), weight, bias, options);
}

Tensor conv_transpose1d(Tensor input, const Tensor& weight, const Tensor& bias, const ConvTransposeOptions& options) {
  return deconvolution("conv_transpose1d", 1, std::move(input), weight, bias, options);
}

Tensor conv_transpose2d(Tensor input, const Tensor& weight, const Tensor& bias, const ConvTransposeOptions& options) {
  return deconvolution("conv_transpose2d", 2, std::move(input), weight, bias, options);
}

Tensor conv_transpose3d(Tensor input, const Tensor& weight, const Tensor& bias, const ConvTransposeOptions& options) {
  return deconvolution("conv_transpose3d", 3, std::move(input), weight, bias, options);
}

}  // namespace kiln
