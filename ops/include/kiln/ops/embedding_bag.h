#pragma once

#include <kiln/tensor.h>

#include <optional>
#include <string>

namespace kiln {

struct EmbeddingBagOptions {
  std::string mode = "mean";  ///< Or "sum" or "max".
  Tensor per_sample_weights;  ///< For "sum": a factor for each index.
  /// `offsets` ends with the number of indices.
  bool include_last_offset = false;
  std::optional<int64_t> padding_idx;  ///< An index that no bag counts.
};

/// Reduces bags of the rows of `weight`, to [bags, embedding_dim]. Each row of a matrix `input` names one bag. A vector
/// is cut into bags that start at `offsets`. An empty bag gives zeros.
Tensor embedding_bag(const Tensor& input, const Tensor& weight, const Tensor& offsets = {},
                     const EmbeddingBagOptions& options = {});

}  // namespace kiln
