#pragma once

#include <kiln/tensor.h>

namespace kiln {

/// A leaky ReLU whose slope is learned. `weight` holds one slope, or one for each channel of [N, C, ...].
Tensor prelu(const Tensor& input, const Tensor& weight);

}  // namespace kiln
