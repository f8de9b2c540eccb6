#include "quantized/layer.h"

#include <kiln/settings.h>

#include <cstdlib>

#include "array_math.h"
#include "convolution/explicit_padding.h"
#include "convolution/kernels.h"
#include "derived.h"
#include "elementwise.h"
#include "fusion/chain.h"
#include "linear/product.h"
#include "quantized/kernels.h"
#include "recorder.h"

namespace kiln::quantized {
namespace {

/// In float32, on the values that the integers stand for.
Array reference(const Problem& p, const fusion::Epilogue& epilogue) {
  const Array weight = Array::empty(p.weight.shape);
  map<float, int8_t, float>(
      weight, [](int8_t code, float scale) { return scale * static_cast<float>(code); }, p.weight,
      p.weight_scale.reshape(join({p.g.out_channels}, Shape::filled(p.weight.rank() - 1, 1))));
  const Shape shape = p.g.input_shape();
  const Array x = fusion::decode(p.x).as_strided(shape, channels_last_strides(shape), 0);
  const Array y = conv::kReference.forward(p.g, x, weight.reshape(p.g.weight_shape()), p.bias, {});
  return fusion::apply(epilogue, y.as_strided(p.shape, p.strides, 0));
}

/// `x` lies in memory as the geometry's channels-last input.
Tensor run(const char* op, autograd::Recorder& record, ConvGeometry g, const Array& x, const Layer& layer,
           const Shape& shape, const Shape& strides) {
  const Array& weight = array_of(op, layer.weight);
  const Array weight_scale = to_contiguous(array_of(op, layer.weight_scale));
  const Array bias = to_contiguous(optional_array(layer.bias));
  require(x.dtype == DType::Float32, "{}: the input must be float32, but is {}", op, x.dtype);
  require(weight.dtype == DType::Int8, "{}: weight must be int8, but is {}", op, weight.dtype);
  require_per_channel(op, x, "weight_scale", weight_scale, g.out_channels);
  require_per_channel(op, x, "bias", bias, g.out_channels);
  check_shape(op, shape);

  g.inference = true;
  const bool fast = is_accelerated(x) && g.out_channels > 0 && sums_fit(layer.weight) && conv::can_pad(g);
  const fusion::Codes codes = fusion::codes_of(x, layer.input);
  const fusion::Inputs inputs{codes.values, weight, weight_scale, bias};
  const auto forward = [=, grid = codes.grid](const fusion::Inputs& in, const fusion::Epilogue& epilogue) {
    const auto kernel = fast && onednn_enabled() ? onednn : reference;
    return kernel({g, {in[0], grid}, in[1], in[2], in[3], shape, strides}, epilogue);
  };
  Array y = fusion::may_defer(x) ? fusion::defer(shape, strides, inputs, forward, fusion::Origin::Int8Layer)
                                 : forward(inputs, {});
  return record.finish(std::move(y), [op](autograd::Backward& /*pass*/) {
    fail("{} backward: an int8 layer has no gradient. Train the float32 model, and quantize it afterwards", op);
  });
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
  autograd::Recorder record(kOp, {&input});
  const Array x = take(kOp, std::move(input));
  const ConvGeometry g = convolution_geometry(kOp, rank, x.shape, layer.weight.shape(), options);
  return run(kOp, record, g, to_channels_last(x), layer, g.output_shape(), channels_last_strides(g.output_shape()));
}

Tensor linear(Tensor input, const Layer& layer) {
  constexpr const char* kOp = "quantized linear";
  autograd::Recorder record(kOp, {&input});
  const Array x = take(kOp, std::move(input));
  const Shape shape = product::result_shape(kOp, x.shape, layer.weight.shape());
  const Triple rows{1, 1, shape.slice(0, shape.size() - 1).numel()};
  const Triple ones{1, 1, 1};
  const ConvGeometry g{1, false, 1, 1, x.shape.back(), shape.back(), rows, rows, ones, ones, ones, {}};
  return run(kOp, record, g, to_contiguous(x), layer, shape, contiguous_strides(shape));
}

}  // namespace kiln::quantized
