#pragma once

#include <kiln/autocast.h>

#include "tensor_arrays.h"

namespace kiln {

/// For softmax, the losses and what else needs more than 8 bits between its steps: calls `function` with its bfloat16
/// tensors widened. The result is rounded again, unless autocast is on or an argument was float32.
template <class... Arguments>
Tensor in_float32(const auto& function, const Arguments&... arguments) {
  bool rounds = !is_autocast_enabled();
  const auto wide = [&]<class T>(const T& argument) -> T {
    if constexpr (std::is_same_v<T, Tensor>) {
      if (is_bfloat16(argument)) return argument.to(DType::Float32);
      rounds = rounds && !(argument.defined() && is_floating_point(argument.dtype()));
    }
    return argument;
  };
  const Tensor result = function(wide(arguments)...);
  return rounds ? result.to(DType::BFloat16) : result;
}

}  // namespace kiln
