#pragma once

#include "onnx_graph.h"
#include "pooling/geometry.h"

namespace kiln::pooling {

/// The pooled values. Absent if a window lies wholly in the padding.
onnx::Value onnx_form(onnx::Builder& builder, const PoolGeometry& g, onnx::Value x);

}  // namespace kiln::pooling
