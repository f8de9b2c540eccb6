#pragma once

#include <kiln/tensor.h>

#include <vector>

/// How a user's function or module is called with a list of tensors.
namespace kiln::detail {

using Tensors = std::vector<Tensor>;

[[noreturn]] void refuse_input_count(const char* op, size_t count);

/// Calls `function` with as many separate arguments as there are inputs.
template <class Function, class... Arguments>
Tensors call_spread(const char* op, Function& function, Tensors& inputs, Arguments&... arguments) {
  constexpr size_t kMostArguments = 8;
  if (sizeof...(Arguments) < inputs.size()) {
    if constexpr (sizeof...(Arguments) < kMostArguments) {
      return call_spread(op, function, inputs, arguments..., inputs[sizeof...(Arguments)]);
    }
  } else if constexpr (requires { Tensors{function(arguments...)}; }) {
    return Tensors{function(arguments...)};
  } else if constexpr (requires { function.forward(arguments...); }) {
    return Tensors{function.forward(arguments...)};
  }
  refuse_input_count(op, inputs.size());
}

template <class Function>
Tensors call_with(const char* op, Function& function, Tensors& inputs) {
  if constexpr (requires { Tensors{function(inputs)}; }) {
    return Tensors{function(inputs)};
  } else if constexpr (requires { function.forward(inputs); }) {
    return Tensors{function.forward(inputs)};
  } else {
    return call_spread(op, function, inputs);
  }
}

}  // namespace kiln::detail
