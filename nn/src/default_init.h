#pragma once

#include <kiln/tensor.h>

#include <string_view>

/// How PyTorch starts its linear and convolution layers: uniformly within 1 / sqrt(fan_in) of zero.
namespace kiln::nn {

Tensor default_weight(std::string_view layer, const Shape& shape);
/// Undefined unless `wanted`.
Tensor default_bias(const Tensor& weight, int64_t size, bool wanted);

}  // namespace kiln::nn
