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

struct NllLossOptions {
  Tensor weight;
  int64_t ignore_index = -100;
  std::string reduction = "mean";
};

/// The same for log-probabilities and class indices.
Tensor nll_loss(const Tensor& input, const Tensor& target, const NllLossOptions& options = {});

struct LossOptions {
  std::string reduction = "mean";
};
struct SmoothL1LossOptions {
  std::string reduction = "mean";
  double beta = 1;
};
struct HuberLossOptions {
  std::string reduction = "mean";
  double delta = 1;
};

// A target of another shape broadcasts, with a warning.
Tensor mse_loss(const Tensor& input, const Tensor& target, const LossOptions& options = {});
Tensor l1_loss(const Tensor& input, const Tensor& target, const LossOptions& options = {});
Tensor smooth_l1_loss(const Tensor& input, const Tensor& target, const SmoothL1LossOptions& options = {});
Tensor huber_loss(const Tensor& input, const Tensor& target, const HuberLossOptions& options = {});

struct BceOptions {
  Tensor weight;  ///< Broadcasts to the input.
  std::string reduction = "mean";
};
struct BceWithLogitsOptions {
  Tensor weight;
  std::string reduction = "mean";
  Tensor pos_weight;  ///< Of the positive examples. Broadcasts to the input.
};

/// `input` and `target` hold probabilities, in one shape.
Tensor binary_cross_entropy(const Tensor& input, const Tensor& target, const BceOptions& options = {});
Tensor binary_cross_entropy_with_logits(const Tensor& input, const Tensor& target,
                                        const BceWithLogitsOptions& options = {});

struct KlDivOptions {
  std::string reduction = "mean";  ///< Or also "batchmean", which is the divergence of each sample, averaged.
  bool log_target = false;
};

/// `input` holds log-probabilities.
Tensor kl_div(const Tensor& input, const Tensor& target, const KlDivOptions& options = {});

}  // namespace kiln
