#include <kiln/lent_memory.h>

#include "onnx_trace.h"
#include "shapes.h"
#include "tensor_arrays.h"

namespace kiln::detail {

LentMemory lend(const char* op, const Tensor& tensor) {
  const Array& array = array_of(op, tensor);
  require(!tensor.requires_grad(), "{}: the tensor requires a gradient; call detach() first", op);
  onnx::require_constant(op, tensor);
  array.storage->expose();
  return {const_cast<std::byte*>(array.read_bytes()), array.shape, array.strides, array.storage->read_only(),
          array.storage};
}

}  // namespace kiln::detail
