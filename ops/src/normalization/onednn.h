#pragma once

#include <kiln/tensor.h>

/// Layer and group norm on oneDNN's primitives, for checked float32 arguments. Each gives an undefined tensor if a
/// sample needs the reference.
namespace kiln::normalization {

Tensor layer_norm_on_onednn(const Tensor& input, const Shape& normalized_shape, const Tensor& weight,
                            const Tensor& bias, double eps);
Tensor group_norm_on_onednn(const Tensor& input, int64_t groups, const Tensor& weight, const Tensor& bias, double eps);

}  // namespace kiln::normalization
