#pragma once

#include <kiln/nn.h>
#include <kiln/ops.h>

namespace examples {

namespace nn = kiln::nn;

/// Lets the tokens of [N, L, width] attend to each other, then passes each through a small network.
struct TransformerBlock : nn::Module {
  TransformerBlock(int64_t width, int64_t heads)
      : norm1(add("norm1", nn::LayerNorm(width))),
        attention(add("attention", nn::MultiheadAttention(width, heads, {.batch_first = true}))),
        norm2(add("norm2", nn::LayerNorm(width))),
        mlp(add("mlp", nn::Sequential{nn::Linear(width, 2 * width), nn::GELU(), nn::Linear(2 * width, width)})) {}

  kiln::Tensor forward(kiln::Tensor x) override {
    x = x + attention(norm1(x));
    return x + mlp(norm2(x));
  }

  nn::LayerNorm& norm1;
  nn::MultiheadAttention& attention;
  nn::LayerNorm& norm2;
  nn::Sequential& mlp;
};

/// From [N, 1, 28, 28] pixels between 0 and 1 to ten logits. Each of 16 patches of 7x7 pixels is a token.
struct VisionTransformer : nn::Module {
  static constexpr int64_t kWidth = 64;
  static constexpr int64_t kHeads = 4;

  nn::Conv2d& patches = add("patches", nn::Conv2d(1, kWidth, 7, {.stride = 7}));
  kiln::Tensor& positions = add_parameter("positions", 0.2 * kiln::randn({16, kWidth}));
  nn::Sequential& blocks =
      add("blocks", nn::Sequential{TransformerBlock(kWidth, kHeads), TransformerBlock(kWidth, kHeads),
                                   TransformerBlock(kWidth, kHeads)});
  nn::LayerNorm& norm = add("norm", nn::LayerNorm(kWidth));
  nn::Linear& head = add("head", nn::Linear(kWidth, 10));

  kiln::Tensor forward(kiln::Tensor x) override {
    const kiln::Tensor tokens = patches(std::move(x)).flatten(2).transpose(1, 2);  // [N, 16, kWidth]
    return head(mean(norm(blocks(tokens + positions)), 1));
  }
};

}  // namespace examples
