#pragma once

#include <kiln/tensor.h>

#include <optional>

/// Normalization of each sample by its own statistics. An undefined weight or bias is none.
namespace kiln {

struct NormalizationOptions {
  double eps = 1e-5;
};

/// Over the last dimensions, whose sizes are `normalized_shape`. That is the shape of `weight` and `bias` too.
Tensor layer_norm(const Tensor& input, const IntOrList& normalized_shape, const Tensor& weight = {},
                  const Tensor& bias = {}, const NormalizationOptions& options = {});
/// Over each group of channels of [N, C, ...]. `weight` and `bias` are [C].
Tensor group_norm(const Tensor& input, int64_t num_groups, const Tensor& weight = {}, const Tensor& bias = {},
                  const NormalizationOptions& options = {});

struct RmsNormOptions {
  std::optional<double> eps;  ///< If empty, the machine epsilon of the input's type.
};

/// Like `layer_norm`, but it takes the mean to be zero.
Tensor rms_norm(const Tensor& input, const IntOrList& normalized_shape, const Tensor& weight = {},
                const RmsNormOptions& options = {});

struct InstanceNormOptions {
  bool use_input_stats = true;
  double momentum = 0.1;
  double eps = 1e-5;
};

/// Over each channel of [N, C, ...]. Running statistics, if defined, follow the average of the samples' own.
Tensor instance_norm(const Tensor& input, const Tensor& running_mean = {}, const Tensor& running_var = {},
                     const Tensor& weight = {}, const Tensor& bias = {}, const InstanceNormOptions& options = {});

}  // namespace kiln
