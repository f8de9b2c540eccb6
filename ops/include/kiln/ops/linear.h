#pragma once

#include <kiln/tensor.h>

namespace kiln {

/// input [..., in_features] times the transpose of weight [out_features, in_features], plus bias if it is defined.
Tensor linear(Tensor input, const Tensor& weight, const Tensor& bias = {});

}  // namespace kiln
