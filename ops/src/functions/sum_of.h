#pragma once

#include "functions/function.h"

namespace kiln::elementwise {

/// The sum of `function` of the inputs, which broadcast, over `axes`, which stay with size 1. Neither it nor its first
/// gradient stores the terms. It computes in `dtype`, which is floating-point and the result's type.
Tensor sum_of(const char* op, const Function& function, DType dtype, std::vector<Tensor> inputs, const Shape& axes);

}  // namespace kiln::elementwise
