#include <kiln/dtype.h>

#include <array>

#include "dispatch.h"

namespace kiln {

size_t size_of(DType dtype) {
  return dispatch_any(dtype, []<class T> { return sizeof(T); });
}

std::string_view to_string(DType dtype) {
  constexpr std::array kNames{"float32", "float64", "int64", "uint8", "int8", "bool", "bfloat16"};
  return kNames.at(static_cast<size_t>(dtype));
}

}  // namespace kiln
