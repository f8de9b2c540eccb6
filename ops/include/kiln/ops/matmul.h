#pragma once

#include <kiln/tensor.h>

namespace kiln {

/// The product of the last two dimensions; the others broadcast. A vector is a row on the left, a column on the right.
Tensor matmul(const Tensor& input, const Tensor& other);

}  // namespace kiln
