#include <kiln/nn/embedding.h>
#include <kiln/ops/creation.h>

#include "shapes.h"

namespace kiln::nn {
namespace {

Tensor make_table(const char* layer, int64_t rows, int64_t width, std::optional<int64_t> padding) {
  check_shape(layer, {rows, width});
  require(!padding || (*padding >= -rows && *padding < rows), "{}: padding_idx {} is outside the {} rows", layer,
          padding.value_or(0), rows);
  Tensor table = randn({rows, width});
  if (padding) table[*padding].zero_();
  return table;
}

}  // namespace

Embedding::Embedding(int64_t num_embeddings, int64_t embedding_dim, const EmbeddingOptions& options)
    : weight(add_parameter("weight", make_table("Embedding", num_embeddings, embedding_dim, options.padding_idx))),
      options_(options) {
  cloneable<Embedding>(num_embeddings, embedding_dim, options);
}

Tensor Embedding::forward(Tensor input) { return embedding(input, weight, options_); }

EmbeddingBag::EmbeddingBag(int64_t num_embeddings, int64_t embedding_dim, const EmbeddingBagOptions& options)
    : weight(add_parameter("weight", make_table("EmbeddingBag", num_embeddings, embedding_dim, options.padding_idx))),
      options_(options) {
  cloneable<EmbeddingBag>(num_embeddings, embedding_dim, options);
}

Tensor EmbeddingBag::operator()(Tensor input, const Tensor& offsets, const Tensor& per_sample_weights) const {
  return with_hooks(std::move(input), [&](const Tensor& x) { return reduce(x, offsets, per_sample_weights); });
}

Tensor EmbeddingBag::reduce(const Tensor& input, const Tensor& offsets, const Tensor& per_sample_weights) const {
  return embedding_bag(input, weight, offsets,
                       {options_.mode, per_sample_weights, options_.include_last_offset, options_.padding_idx});
}

}  // namespace kiln::nn
