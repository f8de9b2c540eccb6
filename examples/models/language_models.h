#pragma once

#include <kiln/nn.h>
#include <kiln/ops.h>

namespace examples {

namespace nn = kiln::nn;
using kiln::Tensor;

/// From tokens [N, L] to the logits of each one's successor, [N, L, vocabulary].
struct LanguageModel : nn::Module {
  static constexpr int64_t kContext = 64;

  /// What a model keeps of the tokens so far, so that it need not read them again. It starts empty.
  struct Memory {
    int64_t length = 0;
    std::vector<Tensor> tensors;
  };

  /// For tokens that follow those in `memory`.
  virtual Tensor predict(const Tensor& tokens, Memory& memory) = 0;
  virtual bool is_full(const Memory& /*memory*/) const { return false; }

  Tensor forward(Tensor tokens) override {
    Memory memory;
    return predict(tokens, memory);
  }
};

struct GptBlock : nn::Module {
  static constexpr int64_t kWidth = 128;
  static constexpr int64_t kHeads = 4;

  nn::LayerNorm& norm1 = add("norm1", nn::LayerNorm(kWidth));
  nn::Linear& qkv = add("qkv", nn::Linear(kWidth, 3 * kWidth));
  nn::Linear& proj = add("proj", nn::Linear(kWidth, kWidth));
  nn::Sequential& mlp = add("mlp", nn::Sequential{nn::LayerNorm(kWidth), nn::Linear(kWidth, 4 * kWidth), nn::GELU(),
                                                  nn::Linear(4 * kWidth, kWidth)});

  /// `keys` and `values` are the cache: those of the earlier tokens, to which it adds those of `x`.
  Tensor operator()(Tensor x, Tensor& keys, Tensor& values) {
    const int64_t length = x.size(1);
    const Tensor heads = qkv(norm1(x)).view({x.size(0), length, 3 * kHeads, -1}).transpose(1, 2);
    auto [q, k, v] = kiln::unpack<3>(heads.chunk(3, 1));
    keys = keys.defined() ? kiln::cat({keys, k}, 2) : k;
    values = values.defined() ? kiln::cat({values, v}, 2) : v;
    const int64_t past = keys.size(2) - length;
    const Tensor visible = past > 0 ? tril(kiln::ones({length, past + length}), past) > 0 : Tensor();
    const Tensor y = scaled_dot_product_attention(q, keys, values, {.attn_mask = visible, .is_causal = past == 0});
    x = x + proj(y.transpose(1, 2).flatten(2));
    return x + mlp(x);
  }
};

struct Gpt : LanguageModel {
  explicit Gpt(int64_t vocabulary)
      : embedding(add("embedding", nn::Embedding(vocabulary, GptBlock::kWidth))),
        head(add("head", nn::Linear(GptBlock::kWidth, vocabulary))) {
    nn::init::normal_(embedding.weight, 0, 0.1);
  }

  Tensor predict(const Tensor& tokens, Memory& memory) override {
    Tensor x = embedding(tokens) + positions.narrow(0, memory.length, tokens.size(1));
    memory.length += tokens.size(1);
    memory.tensors.resize(2 * blocks.size());
    for (int64_t i = 0; i < blocks.size(); ++i) {
      x = blocks.at<GptBlock>(i)(std::move(x), memory.tensors[2 * i], memory.tensors[(2 * i) + 1]);
    }
    return head(norm(std::move(x)));
  }
  bool is_full(const Memory& memory) const override { return memory.length == kContext; }

  nn::Embedding& embedding;
  Tensor& positions = add_parameter("positions", 0.1 * kiln::randn({kContext, GptBlock::kWidth}));
  nn::ModuleList& blocks = add("blocks", nn::ModuleList{GptBlock(), GptBlock()});
  nn::LayerNorm& norm = add("norm", nn::LayerNorm(GptBlock::kWidth));
  nn::Linear& head;
};

struct Lstm : LanguageModel {
  explicit Lstm(int64_t vocabulary)
      : embedding(add("embedding", nn::Embedding(vocabulary, 64))),
        lstm(add("lstm", nn::LSTM(64, 256, {.batch_first = true}))),
        head(add("head", nn::Linear(256, vocabulary))) {}

  Tensor predict(const Tensor& tokens, Memory& memory) override {
    memory.tensors.resize(2);
    auto [output, state] = lstm(embedding(tokens), {memory.tensors[0], memory.tensors[1]});
    memory.tensors = {state.h, state.c};
    return head(std::move(output));
  }

  nn::Embedding& embedding;
  nn::LSTM& lstm;
  nn::Linear& head;
};

}  // namespace examples
