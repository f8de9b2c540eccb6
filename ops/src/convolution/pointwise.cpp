// A 1x1 convolution is a dense layer over pixels.

#include "array_math.h"
#include "convolution/kernels.h"
#include "kernels/pairs.h"
#include "linear/product.h"

namespace kiln::conv {
namespace {

product::Layer layer_of(const ConvGeometry& g) {
  using product::Route;
  const Route in_inference = !g.narrows || gemm::has_fast_pairs() ? Route::Bands : Route::Library;
  const Route route =
      g.inference ? in_inference : product::route_for(g.batch * volume(g.in), g.in_channels, g.out_channels, g.narrows);
  return {"convolution", route, g.input_shape(), g.output_shape(), g.inference, g.narrows, g.in_type, g.out_type};
}

Array as_matrix(const ConvGeometry& g, const Array& weight) {
  return weight.defined() ? to_contiguous(weight).reshape({g.out_channels, g.in_channels}) : Array();
}

Array forward(const ConvGeometry& g, const Array& x, const Array& weight, const Array& bias,
              const fusion::Epilogue& epilogue) {
  return product::forward(layer_of(g), x, as_matrix(g, weight), bias, epilogue);
}

Gradients backward(const ConvGeometry& g, const Array& x, const Array& weight, const Array& dy) {
  const product::Gradients gradients = product::backward(layer_of(g), {x, as_matrix(g, weight)}, dy);
  return {gradients.input, x.defined() ? gradients.weight.reshape(g.weight_shape()) : Array()};
}

}  // namespace

const Kernel kPointwise{forward, backward};

}  // namespace kiln::conv
