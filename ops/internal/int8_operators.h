#pragma once

#include <kiln/ops/convolution.h>

#include "quantization.h"

/// Convolution and linear layers in int8, for nn::quantize. They take and give float32 tensors.
namespace kiln::quantized {

struct Layer {
  Tensor weight;        ///< int8.
  Tensor weight_scale;  ///< One for each output channel.
  Tensor bias;          ///< May be undefined.
  Quantization input;
};

/// Up to this many weights for each output, no sum of products with bytes can pass 32 bits.
inline constexpr int64_t kMostSafeTerms = INT32_MAX / (255 * 128);
/// Whether no input can take an output's sum past 32 bits. A layer whose sums may pass them computes in float32.
bool sums_fit(const Tensor& weight);

Tensor convolution(int64_t rank, Tensor input, const Layer& layer, const ConvOptions& options);
Tensor linear(Tensor input, const Layer& layer);

}  // namespace kiln::quantized
