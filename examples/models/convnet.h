#pragma once

#include <kiln/nn.h>

namespace examples {

namespace nn = kiln::nn;

/// Two convolutions and two linear layers, from [N, 1, 28, 28] pixels between 0 and 1 to ten logits.
inline nn::Sequential convnet() {
  return nn::Sequential{nn::Conv2d(1, 32, 3, {.padding = 1, .bias = false}),
                        nn::BatchNorm2d(32),
                        nn::ReLU(),
                        nn::MaxPool2d(2),
                        nn::Conv2d(32, 64, 3, {.padding = 1, .bias = false}),
                        nn::BatchNorm2d(64),
                        nn::ReLU(),
                        nn::MaxPool2d(2),
                        nn::Flatten(),
                        nn::Linear(3136, 128),
                        nn::ReLU(),
                        nn::Linear(128, 10)};
}

}  // namespace examples
