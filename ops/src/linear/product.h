#pragma once

#include <kiln/tensor.h>
#include "fusion/epilogue.h"

/// The matrix products of a linear layer.
namespace kiln::product {

/// Checks the shapes of a call.
Shape result_shape(const char* op, const Shape& x, const Shape& weight);

/// As a matrix, with all axes but the last as its rows.
Tensor as_rows(const Tensor& tensor);

enum class Purpose : uint8_t { Inference, Forward, InputGradient, WeightGradient };

/// a [M, K] times b [K, N], plus `bias` [N] if defined, as a contiguous array.
Array reference(const Array& a, const Array& b, const Array& bias);
/// Each matrix is contiguous or the transpose of a contiguous one. For inference b is any array, and is packed once.
Array onednn(Purpose purpose, const Array& a, const Array& b, const Array& bias, const fusion::PostOps& post);

/// A layer so small that starting a primitive would take longer than its arithmetic, on contiguous arrays.
bool is_tiny(const Array& x, const Array& weight, const Array& bias);
Array tiny_forward(const Array& x, const Array& weight, const Array& bias, const Shape& shape);

/// Kiln's own kernels for training on small batches, which take contiguous matrices.
bool has_few_rows(const Array& x);
Array few_rows_forward(const Array& x, const Array& weight, const Array& bias);
Array few_rows_input_gradient(const Array& dy, const Array& weight);
Array few_rows_weight_gradient(const Array& x, const Array& dy);

}  // namespace kiln::product
