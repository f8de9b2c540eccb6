#include <kiln/nn/convolution.h>
#include <kiln/ops/resize.h>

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

/// What `pad` takes, for the padding of a convolution with a weight of that shape.
Shape pad_amounts(const kiln::ConvOptions& options, const Shape& weight) {
  const int64_t rank = weight.size() - 2;
  const auto along = [&](const char* name, const IntOrList& values, int64_t axis) {
    require(values.size() == 1 || values.size() == rank, "Conv{}d: {} must be one number or {}, but is {}", rank, name,
            rank, values);
    return values[values.size() == 1 ? 0 : axis];
  };
  Shape amounts;
  for (int64_t axis = rank - 1; axis >= 0; --axis) {
    int64_t before = along("padding", options.padding.amounts(), axis);
    int64_t after = before;
    if (options.padding.is_same()) {
      require(along("stride", options.stride, axis) == 1,
              R"(Conv{}d: padding "same" needs a stride of 1, but it is {})", rank, options.stride);
      const int64_t total = along("dilation", options.dilation, axis) * (weight[axis + 2] - 1);
      before = total / 2;
      after = total - before;
    }
    require(before >= 0, "Conv{}d: padding must not be negative, but is {}", rank, before);
    amounts = join(amounts, {before, after});
  }
  return amounts;
}

}  // namespace

template <int Rank>
Conv<Rank>::Conv(int64_t in_channels, int64_t out_channels, const IntOrList& kernel_size, const ConvOptions& options)
    : Quantizable(make_weight(false, Rank, in_channels, out_channels, kernel_size, options.groups), options.bias),
      options_{options.stride, options.padding, options.dilation, options.groups},
      padding_mode_(options.padding_mode) {
  require(padding_mode_ == "zeros" || padding_mode_ == "reflect" || padding_mode_ == "replicate" ||
              padding_mode_ == "circular",
          R"(Conv{}d: padding_mode must be "zeros", "reflect", "replicate" or "circular", but is "{}")", Rank,
          padding_mode_);
  cloneable<Conv>(in_channels, out_channels, kernel_size, options);
}

template <int Rank>
Tensor Conv<Rank>::forward(Tensor input) {
  if (padding_mode_ == "zeros") return convolve(std::move(input), options_);
  return convolve(pad(input, pad_amounts(options_, weight.shape()), {.mode = padding_mode_}),
                  {options_.stride, 0, options_.dilation, options_.groups});
}

template <int Rank>
Tensor Conv<Rank>::convolve(Tensor input, const kiln::ConvOptions& options) {
  if (is_quantized()) return quantized::convolution(Rank, std::move(input), int8_layer(*this), options);
  observe(input);
  return std::array{conv1d, conv2d, conv3d}[Rank - 1](std::move(input), weight, bias, options);
}

template <int Rank>
ConvTranspose<Rank>::ConvTranspose(int64_t in_channels, int64_t out_channels, const IntOrList& kernel_size,
                                   const ConvTransposeOptions& options)
    : weight(add_parameter("weight", make_weight(true, Rank, in_channels, out_channels, kernel_size, options.groups))),
      bias(add_parameter("bias", default_bias(weight, out_channels, options.bias))),
      options_{options.stride, options.padding, options.output_padding, options.groups, options.dilation} {
  cloneable<ConvTranspose>(in_channels, out_channels, kernel_size, options);
}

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
