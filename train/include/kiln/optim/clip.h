#pragma once

#include <kiln/tensor.h>

#include <vector>

/// Gradient clipping, between `backward` and the optimizer's `step`. Parameters without a gradient are passed over.
namespace kiln::nn::utils {

struct ClipGradNormOptions {
  double norm_type = 2;  ///< Positive, and may be infinite.
  bool error_if_nonfinite = false;
};

/// Scales the gradients so that the norm of all of them together is at most `max_norm`. Returns the norm that they had.
Tensor clip_grad_norm_(const std::vector<Tensor>& parameters, double max_norm, const ClipGradNormOptions& options = {});
/// Clamps every element to [-clip_value, clip_value].
void clip_grad_value_(const std::vector<Tensor>& parameters, double clip_value);

}  // namespace kiln::nn::utils
