#pragma once

#include <kiln/tensor.h>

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

}  // namespace kiln
