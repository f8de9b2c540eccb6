#pragma once

#include <kiln/kiln.h>

namespace kiln {

/// One of each thing that inference folds, fuses or packs, with a `forward` of its own. The seed decides its values.
struct ResidualNetwork : nn::Module {
  nn::Conv2d& first = add("first", nn::Conv2d(3, 32, 3, {.padding = 1}));
  nn::BatchNorm2d& first_norm = add("first_norm", nn::BatchNorm2d(32));
  nn::Conv2d& wide = add("wide", nn::Conv2d(32, 32, 3, {.padding = 1, .bias = false}));
  nn::BatchNorm2d& wide_norm = add("wide_norm", nn::BatchNorm2d(32));
  nn::Conv2d& depthwise = add("depthwise", nn::Conv2d(32, 32, 3, {.stride = 2, .padding = 1, .groups = 32}));
  nn::Conv2d& pointwise = add("pointwise", nn::Conv2d(32, 24, 1));
  nn::Linear& hidden = add("hidden", nn::Linear(24, 40));
  nn::Linear& head = add("head", nn::Linear(40, 10));

  explicit ResidualNetwork(uint64_t seed = 0) {
    manual_seed(seed);
    for (const auto& [name, value] : state_dict()) {
      if (value.dim() > 1) nn::init::kaiming_normal_(value);
      if (value.dim() == 1) uniform_(value, name.ends_with("bias") ? -0.2 : 0.5, 1);
    }
  }

  Tensor forward(Tensor x) override {
    x = max_pool2d(relu(first_norm(first(std::move(x)))), 2);
    x = relu(wide_norm(wide(x)) + x);
    x = pointwise(relu6(depthwise(std::move(x))));
    return head(gelu(hidden(adaptive_avg_pool2d(std::move(x), 1).flatten(1))));
  }
};

}  // namespace kiln
