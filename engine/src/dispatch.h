#pragma once

#include <kiln/dtype.h>

#include "shapes.h"

namespace kiln {

/// Calls `body.operator()<T>()` with the C++ type of `dtype`, as in `dispatch(dtype, [&]<class T> { ... })`.
/// C++ has no arithmetic in bfloat16, so such an array is `widened` first.
template <class Body>
decltype(auto) dispatch(DType dtype, const Body& body) {
  switch (dtype) {
    case DType::Float32:
      return body.template operator()<float>();
    case DType::Float64:
      return body.template operator()<double>();
    case DType::Int64:
      return body.template operator()<int64_t>();
    case DType::UInt8:
      return body.template operator()<uint8_t>();
    case DType::Int8:
      return body.template operator()<int8_t>();
    case DType::Bool:
      return body.template operator()<bool>();
    case DType::BFloat16:
      fail("a kernel without bfloat16 was given that type");
  }
  fail("{} is not a DType", static_cast<int>(dtype));
}

/// The same with bfloat16 too.
template <class Body>
decltype(auto) dispatch_any(DType dtype, const Body& body) {
  return dtype == DType::BFloat16 ? body.template operator()<BFloat16>() : dispatch(dtype, body);
}

/// The same for float32 and float64.
template <class Body>
decltype(auto) dispatch_float(DType dtype, const Body& body) {
  if (dtype == DType::Float32) return body.template operator()<float>();
  require(dtype == DType::Float64, "a kernel for float32 and float64 was given {}", to_string(dtype));
  return body.template operator()<double>();
}

}  // namespace kiln
