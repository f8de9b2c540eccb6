#include <kiln/nn/convolution.h>

#include <algorithm>
#include <array>

#include "default_init.h"
#include "int8_layer.h"
#include "shapes.h"

namespace kiln::nn {
namespace {

Tensor make_weight(bool transposed, int rank, int64_t in_channels, int64_t out_channels, const Shape& kernel,
                   int64_t groups) {
  const std::string layer = fmt::format("Conv{}{}d", transposed ? "Transpose" : "", rank);
  require(groups >= 1 && in_channels % groups == 0 && out_channels % groups == 0,
          "{}: groups must be positive and divide both channel counts, but is {} for {} in and {} out", layer, groups,
          in_channels, out_channels);
  require((kernel.size() == 1 || kernel.size() == rank) && std::ranges::min(kernel) >= 1,
          "{}: kernel_size must be one positive number or {}, but is {}", layer, rank, kernel);
  const Shape channels =
      transposed ? Shape{in_channels, out_channels / groups} : Shape{out_channels, in_channels / groups};
  return default_weight(layer, join(channels, kernel.size() == rank ? kernel : Shape::filled(rank, kernel[0])));
}

}  // namespace

template <int Rank>
Conv<Rank>::Conv(int64_t in_channels, int64_t out_channels, const IntOrList& kernel_size, const ConvOptions& options)
    : Quantizable(make_weight(false, Rank, in_channels, out_channels, kernel_size, options.groups), options.bias),
      options_{options.stride, options.padding, options.dilation, options.groups} {}

template <int Rank>
Tensor Conv<Rank>::forward(Tensor input) {
  if (is_quantized()) return quantized::convolution(Rank, std::move(input), int8_layer(*this), options_);
  observe(input);
  return std::array{conv1d, conv2d, conv3d}[Rank - 1](std::move(input), weight, bias, options_);
}

template <int Rank>
ConvTranspose<Rank>::ConvTranspose(int64_t in_channels, int64_t out_channels, const IntOrList& kernel_size,
                                   const ConvTransposeOptions& options)
    : weight(add_parameter("weight", make_weight(true, Rank, in_channels, out_channels, kernel_size, options.groups))),
      bias(add_parameter("bias", default_bias(weight, out_channels, options.bias))),
      options_{options.stride, options.padding, options.output_padding, options.groups, options.dilation} {}

template <int Rank>
Tensor ConvTranspose<Rank>::forward(Tensor input) {
  constexpr std::array kFunctions{conv_transpose1d, conv_transpose2d, conv_transpose3d};
  return kFunctions[Rank - 1](std::move(input), weight, bias, options_);
}

template class Conv<1>;
template class Conv<2>;
template class Conv<3>;
template class ConvTranspose<1>;
template class ConvTranspose<2>;
template class ConvTranspose<3>;

}  // namespace kiln::nn
