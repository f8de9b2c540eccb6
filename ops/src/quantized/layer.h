#pragma once

#include <kiln/ops/convolution.h>

#include "fusion/codes.h"

/// Convolution and linear layers in int8, for nn::quantize. They take and give float32 tensors.
namespace kiln::quantized {

struct Layer {
  Tensor weight;        ///< int8.
  Tensor weight_scale;  ///< One for each output channel.
  Tensor bias;          ///< May be undefined.
  fusion::Grid input;
};

Tensor convolution(int64_t rank, Tensor input, const Layer& layer, const ConvOptions& options);
Tensor linear(Tensor input, const Layer& layer);

}  // namespace kiln::quantized
