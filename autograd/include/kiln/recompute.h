#pragma once

#include <kiln/call_with.h>

#include <functional>
#include <type_traits>

namespace kiln {
namespace detail {

Tensors checkpoint(std::function<Tensors(Tensors&)> function, Tensors inputs);

/// A function is copied, and a module is borrowed.
template <class Function>
auto kept(Function&& function) {
  if constexpr (std::is_copy_constructible_v<std::decay_t<Function>>) {
    return std::decay_t<Function>(std::forward<Function>(function));
  } else {
    static_assert(std::is_lvalue_reference_v<Function>, "checkpoint: a module must outlive the backward pass");
    return std::ref(function);
  }
}

}  // namespace detail

namespace autograd {

/// `function(inputs...)`, which keeps only its inputs for backward. The rest is computed again then, from the same
/// random numbers. So the function must do the same both times, and what it refers to must last until then.
///
///     for (nn::Module& block : blocks) x = autograd::checkpoint(block, std::move(x));
///
/// It returns a Tensor or a vector of them, as the function does.
template <class Function, std::convertible_to<Tensor>... Inputs>
auto checkpoint(Function&& function, Inputs&&... inputs) {
  auto own = detail::kept(std::forward<Function>(function));
  using Result = std::decay_t<decltype(own(std::declval<std::conditional_t<true, Tensor, Inputs>>()...))>;
  const auto spread = [own](detail::Tensors& arguments) mutable {
    return [&]<size_t... I>(std::index_sequence<I...>) {
      return detail::Tensors{own(std::move(arguments[I])...)};
    }(std::index_sequence_for<Inputs...>());
  };
  detail::Tensors results = detail::checkpoint(spread, {std::forward<Inputs>(inputs)...});
  if constexpr (std::is_same_v<Result, Tensor>) {
    return Tensor(std::move(results[0]));
  } else {
    return results;
  }
}

/// Whether this thread is running a checkpointed function for the second time. State that a forward pass updates must
/// stay as it is then. Batch norm's running statistics do.
bool is_recomputing();

}  // namespace autograd
}  // namespace kiln
