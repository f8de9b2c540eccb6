#pragma once

#include <kiln/tensor.h>

#include <optional>

namespace kiln {

struct AttentionOptions {
  /// Broadcasts to [..., L, S]. A bool mask is true where a query may attend. Any other is added to the scores.
  Tensor attn_mask;
  double dropout_p = 0;
  bool is_causal = false;
  std::optional<double> scale;  ///< 1 / sqrt(E) if empty.
  /// Lets key and value have fewer heads, along dimension -3, than the query. Each serves a run of the query's.
  bool enable_gqa = false;
};

/// softmax(query key^T * scale) value, for query [..., L, E], key [..., S, E] and value [..., S, V]. A query that may
/// attend to nothing gives zeros.
Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const AttentionOptions& options = {});

}  // namespace kiln
