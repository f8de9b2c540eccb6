#pragma once

#include <kiln/nn.h>
#include <kiln/ops.h>

namespace examples {

namespace nn = kiln::nn;

inline nn::Sequential double_conv(int64_t in_channels, int64_t out_channels) {
  return nn::Sequential{nn::Conv2d(in_channels, out_channels, 3, {.padding = 1, .bias = false}),
                        nn::BatchNorm2d(out_channels),
                        nn::ReLU(),
                        nn::Conv2d(out_channels, out_channels, 3, {.padding = 1, .bias = false}),
                        nn::BatchNorm2d(out_channels),
                        nn::ReLU()};
}

/// From [N, 3, H, W] pixels to [N, classes, H, W] logits. H and W are at least 8.
struct UNet : nn::Module {
  explicit UNet(int64_t classes) : head(add("head", nn::Conv2d(16, classes, 1))) {}

  kiln::Tensor forward(kiln::Tensor x) override {
    const kiln::Tensor full = down1(std::move(x));
    const kiln::Tensor half = down2(max_pool2d(full, 2));
    const kiln::Tensor quarter = down3(max_pool2d(half, 2));
    x = bottom(max_pool2d(quarter, 2));
    x = up3(joined(x, quarter));
    x = up2(joined(x, half));
    return head(up1(joined(x, full)));
  }

  static kiln::Tensor joined(const kiln::Tensor& coarse, const kiln::Tensor& skip) {
    return kiln::cat({interpolate(coarse, {.size = {skip.size(2), skip.size(3)}}), skip}, 1);
  }

  nn::Sequential& down1 = add("down1", double_conv(3, 16));
  nn::Sequential& down2 = add("down2", double_conv(16, 32));
  nn::Sequential& down3 = add("down3", double_conv(32, 64));
  nn::Sequential& bottom = add("bottom", double_conv(64, 64));
  nn::Sequential& up3 = add("up3", double_conv(64 + 64, 32));
  nn::Sequential& up2 = add("up2", double_conv(32 + 32, 16));
  nn::Sequential& up1 = add("up1", double_conv(16 + 16, 16));
  nn::Conv2d& head;
};

}  // namespace examples
