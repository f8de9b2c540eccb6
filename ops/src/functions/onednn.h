#pragma once

#include "functions/unary.h"

/// Element-wise functions on oneDNN's primitives. All arrays are dense float32 with the same strides, and the result
/// may be an input.
namespace kiln::elementwise {

void forward_on_onednn(const Unary& unary, const Array& x, const Array& y);
/// `saved` is the input or the result, as the function says.
void backward_on_onednn(const Unary& unary, const Array& saved, const Array& dy, const Array& dx);
void binary_on_onednn(dnnl_alg_kind_t algorithm, const Array& a, const Array& b, const Array& y);

bool is_binary(const OnOneDnn& primitive);

}  // namespace kiln::elementwise
