#pragma once

#include "fusion/epilogue.h"

/// The matrix products of a linear layer.
namespace kiln::product {

enum class Pass : uint8_t { Forward, InputGradient, WeightGradient };

/// a [M, K] times b [K, N], plus `bias` [N] if defined, as a contiguous array. Each matrix is contiguous or the
/// transpose of a contiguous one.
Array reference(const Array& a, const Array& b, const Array& bias);
Array onednn(Pass pass, const Array& a, const Array& b, const Array& bias, const fusion::PostOps& post);

}  // namespace kiln::product
