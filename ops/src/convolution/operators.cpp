#include <kiln/ops/convolution.h>
#include <kiln/ops/resize.h>

#include "array_math.h"
#include "convolution/kernels.h"
#include "fusion/chain.h"
#include "fusion/pixel_reader.h"
#include "operator.h"

namespace kiln {
namespace {

using namespace autograd;

/// A convolution's three passes are each other's derivatives, so every order runs on the same kernels.
struct Convolution final : Operator {
  /// What it gives. Its first two inputs are the other two of these, in this order. The output has a bias as a third.
  enum Of : uint8_t { Input, Weight, Output };

  Convolution(const char* op, const ConvGeometry& geometry, Of result = Output, bool derivative = false)
      : Operator(op, Kind::Fast), g(geometry), of(result), is_derivative(derivative) {
    factors = derivative ? 0 : 0b11;
  }

  bool takes_bfloat16(size_t index, const Array& /*input*/) const override { return index < 2 && !is_derivative; }
  bool gains_from_bfloat16(std::span<const Tensor> /*inputs*/) const override { return conv::gains_from_bfloat16(g); }

  Array forward(Forward& call) override {
    g.inference = !call.records() && !is_derivative;
    g.narrows = call.narrows();
    g.in_type = g.narrows ? call.input(0).dtype : DType::Float32;
    g.out_type = g.narrows ? DType::BFloat16 : DType::Float32;
    const auto operand = [&](size_t i) {
      return role_of(i) == Weight ? call.input(i) : to_channels_last(call.take(i));
    };
    const Array a = operand(0);
    const Array b = operand(1);
    kernel = &conv::choose(g, of == Input ? b : a);
    if (call.needs(1)) call.save_input(0, a);
    if (call.needs(0)) call.save_input(1, b);
    if (of == Input) return kernel->backward(g, {}, a, b).input;
    if (of == Weight) return kernel->backward(g, a, {}, b).weight;

    const fusion::Inputs inputs{a, b, to_contiguous(call.input(2))};
    const auto run = [g = g, kernel = kernel](const fusion::Inputs& in, const fusion::Epilogue& epilogue) {
      return kernel->forward(g, in[0], in[1], in[2], epilogue);
    };
    const Shape shape = g.output_shape();
    return fusion::may_defer(a) ? fusion::defer(shape, channels_last_strides(shape), g.out_type, inputs, run)
                                : run(inputs, {});
  }

  void backward(Backward& pass) const override {
    if (of != Output) return vjp(pass);
    const Array dy = to_channels_last(pass.take_grad());
    if (pass.needs(2)) pass.set(2, fusion::channel_sums(dy));
    if (!pass.needs(0) && !pass.needs(1)) return;
    auto [dx, dw] =
        kernel->backward(g, pass.needs(1) ? pass.input(0) : Array(), pass.needs(0) ? pass.input(1) : Array(), dy);
    pass.set(0, std::move(dx));
    pass.set(1, std::move(dw));
  }

  void vjp(Backward& pass) const override {
    const Tensor upstream = pass.tracked_grad();
    for (size_t i = 0; i < 2; ++i) {
      if (!pass.needs(i)) continue;
      const Tensor other = pass.tracked_input(1 - i);
      const Convolution derivative(name, g, role_of(i), true);
      pass.set(i, role_of(1 - i) < of ? call(derivative, other, upstream, Tensor())
                                      : call(derivative, upstream, other, Tensor()));
    }
    if (pass.needs(2)) pass.set(2, upstream.transpose(1, -1));
  }

  onnx::Value to_onnx(onnx::Call& c) const override {
    Triple after;
    Triple extra{};
    for (size_t axis = 0; axis < 3; ++axis) {
      // The same padding on both sides, wherever that gives this size.
      const int64_t least = g.padding_after(axis);
      const bool is_even = least <= g.padding[axis] && g.padding[axis] - least < g.stride[axis];
      after[axis] = is_even ? g.padding[axis] : std::max<int64_t>(least, 0);
      extra[axis] = after[axis] - least;
    }
    const onnx::Attribute pads("pads", join(last_axes(g.padding, g.rank), last_axes(after, g.rank)));
    const onnx::Attribute kernel_shape("kernel_shape", last_axes(g.kernel, g.rank));
    const onnx::Attribute strides("strides", last_axes(g.stride, g.rank));
    const onnx::Attribute dilations("dilations", last_axes(g.dilation, g.rank));
    if (!g.transposed) return c.node("Conv", c.inputs(), {pads, kernel_shape, strides, dilations, {"group", g.groups}});
    return c.node(
        "ConvTranspose", c.inputs(),
        {pads, kernel_shape, strides, dilations, {"group", g.groups}, {"output_padding", last_axes(extra, g.rank)}});
  }

  Of role_of(size_t input) const { return static_cast<Of>(input < of ? input : input + 1); }

  ConvGeometry g;
  Of of;
  bool is_derivative;
  const conv::Kernel* kernel = nullptr;
};

/// The geometry may have a larger input than the call, which is then filled up with zeros.
Tensor convolve(const char* op, const ConvGeometry& g, Tensor input, const Tensor& weight, const Tensor& bias) {
  check_shape(op, g.output_shape());
  const Array& x = array_of(op, input);
  require_floating(op, x);
  require_type_of(op, x, "weight", array_of(op, weight));
  require_per_channel(op, x, "bias", optional_array(bias), g.out_channels);
  if (const Shape whole = g.input_shape(); x.shape != whole) {
    Shape amounts;
    for (int64_t axis = x.rank() - 1; axis >= 2; --axis) amounts = join(amounts, {0, whole[axis] - x.shape[axis]});
    input = pad(input, amounts);
  }
  return call(Convolution(op, g), std::move(input), weight, bias);
}

Tensor convolution(const char* op, int64_t rank, Tensor input, const Tensor& weight, const Tensor& bias,
                   const ConvOptions& options) {
  if (!has_batch(op, array_of(op, input).shape, rank)) {
    return convolution(op, rank, input.unsqueeze(0), weight, bias, options).squeeze(0);
  }
  const ConvGeometry g = convolution_geometry(op, rank, input.shape(), array_of(op, weight).shape, options);
  // A strided 1x1 kernel is a dense layer over some of the pixels, and the others get no gradient to be added up.
  if (g.taps() == 1 && g.groups == 1 && g.in != g.out && g.padding == Triple{} && is_grad_enabled() &&
      (input.requires_grad() || weight.requires_grad()) && fusion::may_defer(array_of(op, input))) {
    for (int64_t axis = 2; axis < rank + 2; ++axis)
      input = input.slice(axis, 0, input.size(axis), g.stride[axis + 1 - rank]);
    return convolution(op, rank, std::move(input), weight, bias, {});
  }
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
