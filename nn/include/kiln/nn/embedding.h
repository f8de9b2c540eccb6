#pragma once

#include <kiln/nn/module.h>
#include <kiln/ops/indexing.h>

namespace kiln::nn {

class Embedding : public Module {
 public:
  /// The row `padding_idx` starts as zeros.
  Embedding(int64_t num_embeddings, int64_t embedding_dim, const EmbeddingOptions& options = {});
  Embedding(Embedding&&) = default;
  Embedding& operator=(Embedding&& other) noexcept {
    assign(*this, other, &Embedding::options_);
    return *this;
  }
  Tensor forward(Tensor input) override;

  Tensor& weight;

 private:
  EmbeddingOptions options_;
};

}  // namespace kiln::nn
