#include <kiln/nn/embedding.h>
#include <kiln/ops/creation.h>

#include "shapes.h"

namespace kiln::nn {
namespace {

Tensor make_table(int64_t rows, int64_t width, std::optional<int64_t> padding) {
  check_shape("Embedding", {rows, width});
  require(!padding || (*padding >= -rows && *padding < rows), "Embedding: padding_idx {} is outside the {} rows",
          padding.value_or(0), rows);
  Tensor table = randn({rows, width});
  if (padding) table[*padding].zero_();
  return table;
}

}  // namespace

Embedding::Embedding(int64_t num_embeddings, int64_t embedding_dim, const EmbeddingOptions& options)
    : weight(add_parameter("weight", make_table(num_embeddings, embedding_dim, options.padding_idx))),
      options_(options) {}

Tensor Embedding::forward(Tensor input) { return embedding(input, weight, options_); }

}  // namespace kiln::nn
