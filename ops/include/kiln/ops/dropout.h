#pragma once

#include <kiln/tensor.h>

/// In training, these zero values with probability `p` and divide the others by 1 - p. They draw from
/// `default_generator()`.
namespace kiln {

struct DropoutOptions {
  double p = 0.5;
  bool training = true;
};

Tensor dropout(Tensor input, const DropoutOptions& options = {});
Tensor dropout_(Tensor self, const DropoutOptions& options = {});

// Whole channels of [N, C, ...] or, without a batch, [C, ...].
Tensor dropout1d(Tensor input, const DropoutOptions& options = {});
Tensor dropout2d(Tensor input, const DropoutOptions& options = {});
Tensor dropout3d(Tensor input, const DropoutOptions& options = {});

}  // namespace kiln
