#include <kiln/ops/convolution.h>

#include "array_math.h"
#include "convolution/kernels.h"
#include "fusion/chain.h"
#include "fusion/pixel_reader.h"
#include "recorder.h"
#include "reference_check.h"

namespace kiln {
namespace {

/// The front corner of `array` that has `shape`.
Array corner(const Array& array, const Shape& shape) { return array.as_strided(shape, array.strides, array.offset); }

/// The geometry may have a larger input than the call, which is then filled up with zeros.
Tensor convolve(const char* op, ConvGeometry g, Tensor input, const Tensor& weight, const Tensor& bias) {
  if (reference_check::applies(input)) {
    return reference_check::run(op, {input, weight, bias},
                                [&](const auto& x) { return convolve(op, g, x[0], x[1], x[2]); });
  }
  check_shape(op, g.output_shape());
  autograd::Recorder record(op, {&input, &weight, &bias});
  Array x = take(op, std::move(input));
  require_floating(op, x);
  require_type_of(op, x, "weight", array_of(op, weight));
  require_per_channel(op, x, "bias", optional_array(bias), g.out_channels);
  g.inference = !record.active();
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
    if (pass.needs(2)) pass.set(2, fusion::channel_sums(dy));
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
  const ConvGeometry g = convolution_geometry(op, rank, input.shape(), array_of(op, weight).shape, options);
  return convolve(op, g, std::move(input), weight, bias);
}

Tensor deconvolution(const char* op, int64_t rank, Tensor input, const Tensor& weight, const Tensor& bias,
                     const ConvTransposeOptions& options) {
  if (!has_batch(op, array_of(op, input).shape, rank)) {
    return deconvolution(op, rank, input.unsqueeze(0), weight, bias, options).squeeze(0);
  }
  const ConvGeometry g = deconvolution_geometry(op, rank, input.shape(), array_of(op, weight).shape, options);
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
