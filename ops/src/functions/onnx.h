#pragma once

#include "functions/function.h"
#include "onnx_graph.h"

namespace kiln::elementwise {

/// A function of `operands` that computes in `dtype`. Absent if its formula has a step that ONNX cannot express.
onnx::Value onnx_form(onnx::Builder& builder, const Function& function, std::span<const onnx::Value> operands,
                      DType dtype);

}  // namespace kiln::elementwise
