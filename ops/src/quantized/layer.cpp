#include "int8_operators.h"

#include <kiln/settings.h>

#include <cstdlib>

#include "array_math.h"
#include "convolution/explicit_padding.h"
#include "convolution/kernels.h"
#include "derived.h"
#include "elementwise/program.h"
#include "fusion/chain.h"
#include "linear/product.h"
#include "operator.h"
#include "quantized/activations.h"
#include "quantized/kernels.h"

namespace kiln::quantized {
namespace {

/// In float32, on the values that the integers stand for.
Array reference(const Problem& p, const fusion::Epilogue& epilogue) {
  const Array weight = Array::empty(p.weight.shape);
  const Array scales = p.weight_scale.reshape(join({p.g.out_channels}, Shape::filled(p.weight.rank() - 1, 1)));
  elementwise::compiled([](elementwise::X code, elementwise::X scale) {
    return scale * code;
  }).run(weight, {p.weight, scales});
  const Shape shape = p.g.input_shape();
  const Array x = fusion::decode(p.x).as_strided(shape, channels_last_strides(shape), 0);
  const Array y = conv::kReference.forward(p.g, x, weight.reshape(p.g.weight_shape()), p.bias, {});
  return fusion::apply(epilogue, y.as_strided(p.shape, p.strides, 0));
}

/// Its inputs are x, and the layer's weight, scales and bias.
struct Int8Layer final : autograd::Operator {
  Int8Layer(const char* op, const ConvGeometry& geometry, const Layer& layer, const Shape& result, bool is_linear)
      : Operator(op),
        g(geometry),
        grid(layer.input),
        shape(result),
        strides_of(is_linear ? contiguous_strides : channels_last_strides) {
    g.inference = true;
    fits = sums_fit(layer.weight);
  }

  Array forward(autograd::Forward& call) override {
    const Array given = call.take(0);
    const Array x = to_strides(given, strides_of(given.shape));
    const bool fast = is_accelerated(x) && g.out_channels > 0 && fits && conv::can_pad(g);
    const fusion::QuantizedArray codes = codes_of(x, grid);
    const fusion::Inputs inputs{codes.values, call.input(1), to_contiguous(call.input(2)),
                                to_contiguous(call.input(3))};
    const auto run = [fast, op = *this, given_grid = codes.grid](const fusion::Inputs& in,
                                                                 const fusion::Epilogue& epilogue) {
      const auto kernel = fast && onednn_enabled() ? onednn : reference;
      return kernel({op.g, {in[0], given_grid}, in[1], in[2], in[3], op.shape, op.strides_of(op.shape)}, epilogue);
    };
    return fusion::may_defer(x)
               ? fusion::defer(shape, strides_of(shape), DType::Float32, inputs, run, fusion::Origin::Int8Layer)
               : run(inputs, {});
  }

  void vjp(autograd::Backward& /*pass*/) const override {
    fail("{} backward: an int8 layer has no gradient. Train the float32 model, and quantize it afterwards", name);
  }

  ConvGeometry g;
  Quantization grid;
  Shape shape;
  Shape (*strides_of)(const Shape&);
  bool fits;
};

Tensor run(const char* op, const ConvGeometry& g, Tensor input, const Layer& layer, const Shape& shape,
           bool is_linear) {
  const Array& x = array_of(op, input);
  require(is_real(x.dtype), "{}: the input must be float32, but is {}", op, x.dtype);
  require(layer.weight.dtype() == DType::Int8, "{}: weight must be int8, but is {}", op, layer.weight.dtype());
  require_per_channel(op, x, "weight_scale", array_of(op, layer.weight_scale), g.out_channels);
  require_per_channel(op, x, "bias", optional_array(layer.bias), g.out_channels);
  check_shape(op, shape);
  const Tensor bias = layer.bias.defined() && layer.bias.requires_grad() ? layer.bias.detach() : layer.bias;
  return call(Int8Layer(op, g, layer, shape, is_linear), std::move(input), layer.weight, layer.weight_scale, bias);
}

bool rows_fit(const Array& weight, int64_t terms) {
  const Array rows = to_contiguous(weight);
  const auto* codes = rows.read<int8_t>();
  for (int64_t first = 0; first < rows.numel(); first += terms) {
    int64_t total = 0;
    for (const int8_t code : std::span(codes + first, terms)) total += std::abs(code);
    if (total * 255 > INT32_MAX) return false;
  }
  return true;
}

}  // namespace

bool sums_fit(const Tensor& weight) {
  const Array& codes = array_of("quantize", weight);
  const int64_t terms = codes.shape.slice(1, codes.rank()).numel();
  return terms <= kMostSafeTerms ||
         *derived::get({codes}, cache::Signature(terms), [&] { return rows_fit(codes, terms); });
}

Tensor convolution(int64_t rank, Tensor input, const Layer& layer, const ConvOptions& options) {
  constexpr const char* kOp = "quantized convolution";
  if (!has_batch(kOp, array_of(kOp, input).shape, rank)) {
    return convolution(rank, input.unsqueeze(0), layer, options).squeeze(0);
  }
  const ConvGeometry g = convolution_geometry(kOp, rank, input.shape(), layer.weight.shape(), options);
  return run(kOp, g, std::move(input), layer, g.output_shape(), false);
}

Tensor linear(Tensor input, const Layer& layer) {
  constexpr const char* kOp = "quantized linear";
  const Array& x = array_of(kOp, input);
  const Shape shape = product::result_shape(kOp, x.shape, layer.weight.shape());
  const Triple rows{1, 1, shape.slice(0, shape.size() - 1).numel()};
  const Triple ones{1, 1, 1};
  const ConvGeometry g{1, false, 1, 1, x.shape.back(), shape.back(), rows, rows, ones, ones, ones, {}};
  return run(kOp, g, std::move(input), layer, shape, true);
}

}  // namespace kiln::quantized
