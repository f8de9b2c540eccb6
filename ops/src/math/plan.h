#pragma once

#include <kiln/tensor.h>

#include "onnx_graph.h"
#include "tensor_arrays.h"

namespace kiln {

/// The checked dimensions of one reduction.
struct Plan {
  Plan(const char* name, const Tensor& input, const Shape& dims, bool keepdim);
  /// For a reduction that keeps the input's type.
  Plan(const char* name, const Tensor& input, const Shape& dims, const ReduceOptions& options);

  /// The ONNX operator `type` over these axes.
  onnx::Value to_onnx(onnx::Builder& builder, const char* type, onnx::Value x) const {
    return builder.reduce(type, x, reduced, after.size() == before.size());
  }

  const char* op;
  Shape reduced;  ///< The axes.
  Shape before;
  Shape kept;   ///< With 1 for each reduced axis.
  Shape after;  ///< Without those, unless keepdim.
  Shape order;  ///< The axes that stay, then the reduced ones.
  int64_t count = 1;
};

/// The type of a sum or product of values of type `input`.
DType total_dtype(DType input, std::optional<DType> wanted);

}  // namespace kiln
