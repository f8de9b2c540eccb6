#pragma once

#include <kiln/nn.h>

namespace examples {

namespace nn = kiln::nn;

/// AlexNet's plan at a size for [N, 1, 28, 28] pixels between 0 and 1: local response norm after the first two
/// convolutions, overlapping pooling, and dropout among three linear layers.
inline nn::Sequential alexnet() {
  const auto conv = [](int64_t in_channels, int64_t out_channels, int64_t size) {
    return nn::Sequential{nn::Conv2d(in_channels, out_channels, size, {.padding = size / 2}), nn::ReLU()};
  };
  const auto norm = [] { return nn::LocalResponseNorm(5, {.alpha = 1e-2}); };
  const auto pool = [] { return nn::MaxPool2d(3, {.stride = 2, .padding = 1}); };
  const auto dense = [](int64_t in_features) {
    return nn::Sequential{nn::Dropout(0.25), nn::Linear(in_features, 256), nn::ReLU()};
  };
  nn::Sequential model = conv(1, 32, 5) + nn::Sequential{norm(), pool()} +   //
                         conv(32, 64, 3) + nn::Sequential{norm(), pool()} +  //
                         conv(64, 64, 3) + conv(64, 64, 3) + nn::Sequential{pool(), nn::Flatten()} + dense(1024) +
                         dense(256) + nn::Sequential{nn::Linear(256, 10)};
  // Without batch norm, the default weights would let the signal fade from layer to layer.
  for (const kiln::Tensor& parameter : model.parameters()) {
    if (parameter.dim() > 1) nn::init::kaiming_normal_(parameter);
  }
  return model;
}

}  // namespace examples
