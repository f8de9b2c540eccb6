#pragma once

#include <kiln/ops/attention.h>

namespace kiln {

/// The weights [..., L, S] that attention multiplies the values by, for checked arguments. A query that may attend to
/// nothing gets zeros.
Tensor attention_weights(const Tensor& query, const Tensor& key, const AttentionOptions& options);

}  // namespace kiln
