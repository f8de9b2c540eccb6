#pragma once

#include <kiln/nn.h>
#include <kiln/ops.h>

namespace examples {

namespace nn = kiln::nn;

/// Squeezes [N, 1, 28, 28] pixels between 0 and 1 into 32 numbers each, and draws them again as logits.
struct Autoencoder : nn::Module {
  nn::Sequential& encoder =
      add("encoder", nn::Sequential{nn::Conv2d(1, 32, 4, {.stride = 2, .padding = 1}), nn::ReLU(),   // 14x14
                                    nn::Conv2d(32, 32, 4, {.stride = 2, .padding = 1}), nn::ReLU(),  // 7x7
                                    nn::Flatten(), nn::Linear(1568, 32)});
  nn::Sequential& decoder =
      add("decoder", nn::Sequential{nn::Linear(32, 1568), nn::ReLU(), nn::Unflatten(1, {32, 7, 7}),
                                    nn::ConvTranspose2d(32, 32, 4, {.stride = 2, .padding = 1}), nn::ReLU(),  // 14x14
                                    nn::ConvTranspose2d(32, 1, 4, {.stride = 2, .padding = 1})});             // 28x28

  kiln::Tensor forward(kiln::Tensor x) override { return decoder(encoder(std::move(x))); }
};

}  // namespace examples
