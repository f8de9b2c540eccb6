#pragma once

#include <kiln/tensor.h>

namespace kiln {

/// The transpose of `gather` from a tensor of `shape`: zeros, to which each value is added at its index along `axis`.
/// It trusts its arguments.
Tensor scatter_into_zeros(const Tensor& values, int64_t axis, const Tensor& index, const Shape& shape);

}  // namespace kiln
