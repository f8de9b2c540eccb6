#pragma once

#include <kiln/tensor.h>

#include <span>

namespace kiln {

/// Replaces each value by its sum over the processes of a job.
using SumOverRanks = void (*)(std::span<double> values);

struct BatchNormOptions {
  bool training = false;
  double momentum = 0.1;
  double eps = 1e-5;
  /// With one, training takes the statistics of all ranks' inputs together. See distributed::DataParallel.
  SumOverRanks sum_over_ranks = nullptr;
};

/// Normalizes each channel of [N, C, ...]. In training it uses the batch's statistics and updates the running ones, if
/// they are defined.
Tensor batch_norm(Tensor input, const Tensor& running_mean, const Tensor& running_var, const Tensor& weight = {},
                  const Tensor& bias = {}, const BatchNormOptions& options = {});

}  // namespace kiln
