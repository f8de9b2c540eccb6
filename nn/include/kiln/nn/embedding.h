#pragma once

#include <kiln/nn/module.h>
#include <kiln/ops/embedding_bag.h>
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

struct EmbeddingBagOptions {
  std::string mode = "mean";  ///< Or "sum" or "max".
  bool include_last_offset = false;
  std::optional<int64_t> padding_idx;
};

/// See `embedding_bag`.
class EmbeddingBag : public Module {
 public:
  EmbeddingBag(int64_t num_embeddings, int64_t embedding_dim, const EmbeddingBagOptions& options = {});
  EmbeddingBag(EmbeddingBag&&) = default;
  EmbeddingBag& operator=(EmbeddingBag&& other) noexcept {
    assign(*this, other, &EmbeddingBag::options_);
    return *this;
  }
  Tensor operator()(Tensor input, const Tensor& offsets, const Tensor& per_sample_weights = {}) const;
  using Module::operator();
  Tensor forward(Tensor input) override { return reduce(input, {}, {}); }

  Tensor& weight;

 private:
  Tensor reduce(const Tensor& input, const Tensor& offsets, const Tensor& per_sample_weights) const;

  EmbeddingBagOptions options_;
};

}  // namespace kiln::nn
