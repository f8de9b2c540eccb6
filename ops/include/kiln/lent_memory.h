#pragma once

// What <kiln/dlpack.h> needs of the library, which is built without DLPack.

#include <kiln/tensor.h>

#include <memory>

namespace kiln::detail {

struct LentMemory {
  void* data;
  Shape shape;
  Shape strides;
  bool read_only;
  std::shared_ptr<void> owner;
};

/// The tensor's memory, which another library may from then on read and write at any time.
LentMemory lend(const char* op, const Tensor& tensor);

}  // namespace kiln::detail
