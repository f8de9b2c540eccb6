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

struct GaussianNllLossOptions {
  bool full = false;  ///< Adds the constant term.
  double eps = 1e-6;  ///< The least variance.
  std::string reduction = "mean";
};

/// `var` has the input's shape, which may lack the last dimension or have one size of 1.
Tensor gaussian_nll_loss(const Tensor& input, const Tensor& target, const Tensor& var,
                         const GaussianNllLossOptions& options = {});
Tensor gaussian_nll_loss(const Tensor& input, const Tensor& target, double var,
                         const GaussianNllLossOptions& options = {});

struct MarginLossOptions {
  double margin = 0;
  std::string reduction = "mean";
};

/// `target` is 1 where `input1` should be the larger, and -1 where `input2` should.
Tensor margin_ranking_loss(const Tensor& input1, const Tensor& input2, const Tensor& target,
                           const MarginLossOptions& options = {});
/// The inputs are [N, D] or [D]. `target` is 1 for a pair that should be alike, and -1 for one that should not.
Tensor cosine_embedding_loss(const Tensor& input1, const Tensor& input2, const Tensor& target,
                             const MarginLossOptions& options = {});

struct TripletMarginLossOptions {
  double margin = 1;
  double p = 2;
  double eps = 1e-6;
  bool swap = false;  ///< Measures the negative from the positive where that is nearer.
  std::string reduction = "mean";
};

/// Distances are along the last dimension.
Tensor triplet_margin_loss(const Tensor& anchor, const Tensor& positive, const Tensor& negative,
                           const TripletMarginLossOptions& options = {});

struct CtcLossOptions {
  int64_t blank = 0;
  std::string reduction = "mean";  ///< The mean first divides each loss by its target's length.
  bool zero_infinity = false;      ///< A target that its input cannot spell gives 0.
};

/// `log_probs` is [T, N, C] or [T, C], from `log_softmax`: as in PyTorch, the gradient is right only through that.
/// `targets` is [N, S] with padding, or a vector of all targets in a row. They and the lengths are int64.
Tensor ctc_loss(const Tensor& log_probs, const Tensor& targets, const Tensor& input_lengths,
                const Tensor& target_lengths, const CtcLossOptions& options = {});

}  // namespace kiln
