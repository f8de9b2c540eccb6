#pragma once

#include <kiln/function_ref.h>

#include "array.h"
#include "buffer.h"

namespace kiln {

/// How a file stores one element, in little-endian order.
struct Encoding {
  /// By its name in safetensors. Null for a type that Kiln cannot load.
  static const Encoding* named(std::string_view name);
  /// The one that is written.
  static const Encoding& of(DType dtype);
  /// This one, or with `keeps_bfloat16` one that does not widen that type.
  const Encoding& as_read(bool keeps_bfloat16) const {
    return keeps_bfloat16 && name == "BF16" ? of(DType::BFloat16) : *this;
  }

  /// Fills a contiguous array of `dtype` from the bytes that `read` gives, from front to back.
  void read_values(const Array& array, FunctionRef<void(void* to, size_t bytes)> read) const;

  std::string_view name;
  uint64_t bytes;
  DType dtype;
  /// Null if the stored bytes are the values.
  void (*decode)(const Buffer& stored, int64_t count, void* values) = nullptr;
};

}  // namespace kiln
