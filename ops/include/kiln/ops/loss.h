#pragma once

#include <kiln/tensor.h>

#include <string>

namespace kiln {

struct CrossEntropyOptions {
  Tensor weight;  ///< One for each class.
  int64_t ignore_index = -100;
  std::string reduction = "mean";  ///< Or "sum" or "none".
  double label_smoothing = 0;
};

/// `input` holds logits of shape [C], [N, C] or [N, C, ...]. `target` holds class indices, in that shape without C, or
/// probabilities, in the same shape.
Tensor cross_entropy(const Tensor& input, const Tensor& target, const CrossEntropyOptions& options = {});

}  // namespace kiln
