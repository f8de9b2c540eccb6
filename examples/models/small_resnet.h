#pragma once

#include <kiln/nn.h>
#include <kiln/ops.h>

namespace examples {

namespace nn = kiln::nn;

inline nn::Sequential conv_norm_relu(int64_t in_channels, int64_t out_channels) {
  return nn::Sequential{nn::Conv2d(in_channels, out_channels, 3, {.padding = 1, .bias = false}),
                        nn::BatchNorm2d(out_channels), nn::ReLU()};
}

/// Adds two convolutions' result to its input.
struct Residual : nn::Module {
  explicit Residual(int64_t channels)
      : body(add("body", conv_norm_relu(channels, channels) + conv_norm_relu(channels, channels))) {}

  kiln::Tensor forward(kiln::Tensor x) override { return body(x) + x; }

  nn::Sequential& body;
};

/// Seven convolutions and 0.46 million parameters, from [N, 1, 28, 28] pixels between 0 and 1 to ten logits.
inline nn::Sequential small_resnet() {
  return conv_norm_relu(1, 32) +                                                    //
         conv_norm_relu(32, 64) + nn::Sequential{nn::MaxPool2d(2), Residual(64)} +  //
         conv_norm_relu(64, 128) + nn::Sequential{nn::MaxPool2d(2), Residual(128)} +
         nn::Sequential{nn::AdaptiveAvgPool2d(1), nn::Flatten(), nn::Linear(128, 10)};
}

}  // namespace examples
