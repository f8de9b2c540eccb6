#pragma once

#include <kiln/tensor.h>

namespace kiln {

struct BatchNormOptions {
  bool training = false;
  double momentum = 0.1;
  double eps = 1e-5;
};

/// Normalizes each channel of [N, C, ...]. In training it uses the batch's statistics and updates the running ones, if
/// they are defined.
Tensor batch_norm(Tensor input, const Tensor& running_mean, const Tensor& running_var, const Tensor& weight = {},
                  const Tensor& bias = {}, const BatchNormOptions& options = {});

}  // namespace kiln
