#pragma once

#include <kiln/autograd.h>
#include <kiln/call_with.h>

#include <utility>

namespace kiln {
namespace autograd {

struct FunctionalOptions {
  /// Gives the results a graph, so that they can be differentiated.
  bool create_graph = false;
  /// Makes it an error, not zeros, if an output does not depend on an input.
  bool strict = false;
};

}  // namespace autograd

namespace detail {

using TensorsFunction = FunctionRef<Tensors(Tensors&)>;
using Blocks = std::vector<Tensors>;
using ValuesAndProducts = std::pair<Tensors, Tensors>;

/// The gradient of each input, with zeros where there is none.
Tensors pull_back(const Tensors& outputs, const Tensors& inputs, const Tensors& upstream,
                  const autograd::FunctionalOptions& options, bool retain_graph = false);
Blocks jacobian(TensorsFunction function, const Tensors& inputs, const autograd::FunctionalOptions& options);
Blocks hessian(TensorsFunction function, const Tensors& inputs, const autograd::FunctionalOptions& options);
using Product = ValuesAndProducts(TensorsFunction function, const Tensors& inputs, const Tensors& v,
                                  const autograd::FunctionalOptions& options);
Product vjp;
Product jvp;
Product hvp;

template <class Function>
auto of_one(Function& function) {
  return [&function](Tensors& inputs) {
    const Tensor output = function(inputs[0]);
    return Tensors{output};
  };
}

template <class Function>
auto of_many(const char* op, Function& function) {
  return [op, &function](Tensors& inputs) { return call_with(op, function, inputs); };
}

inline Tensors listed(const Tensor& tensor) { return tensor.defined() ? Tensors{tensor} : Tensors(); }
inline std::pair<Tensor, Tensor> only(const ValuesAndProducts& both) { return {both.first[0], both.second[0]}; }

}  // namespace detail

// Derivatives of a whole function, as in torch.autograd.functional. Each has two forms. Given one tensor, the function
// takes and returns one. Given a vector, it is called as by `gradcheck`, and the results are vectors.
namespace autograd {

/// Its shape is the output's followed by the input's.
template <class Function>
Tensor jacobian(Function&& function, const Tensor& input, const FunctionalOptions& options = {}) {
  return detail::jacobian(detail::of_one(function), {input}, options)[0][0];
}
/// `[i][j]` is that of output i and input j.
template <class Function>
std::vector<std::vector<Tensor>> jacobian(Function&& function, const std::vector<Tensor>& inputs,
                                          const FunctionalOptions& options = {}) {
  return detail::jacobian(detail::of_many("jacobian", function), inputs, options);
}

/// Of a function that returns one number.
template <class Function>
Tensor hessian(Function&& function, const Tensor& input, const FunctionalOptions& options = {}) {
  return detail::hessian(detail::of_one(function), {input}, options)[0][0];
}
template <class Function>
std::vector<std::vector<Tensor>> hessian(Function&& function, const std::vector<Tensor>& inputs,
                                         const FunctionalOptions& options = {}) {
  return detail::hessian(detail::of_many("hessian", function), inputs, options);
}

// These return the function's value and the product. `v` may be left out where it would be a single 1.

/// `v` times the Jacobian.
template <class Function>
std::pair<Tensor, Tensor> vjp(Function&& function, const Tensor& input, const Tensor& v = {},
                              const FunctionalOptions& options = {}) {
  return detail::only(detail::vjp(detail::of_one(function), {input}, detail::listed(v), options));
}
template <class Function>
detail::ValuesAndProducts vjp(Function&& function, const std::vector<Tensor>& inputs, const std::vector<Tensor>& v = {},
                              const FunctionalOptions& options = {}) {
  return detail::vjp(detail::of_many("vjp", function), inputs, v, options);
}

/// The Jacobian times `v`. It takes two backward passes.
template <class Function>
std::pair<Tensor, Tensor> jvp(Function&& function, const Tensor& input, const Tensor& v = {},
                              const FunctionalOptions& options = {}) {
  return detail::only(detail::jvp(detail::of_one(function), {input}, detail::listed(v), options));
}
template <class Function>
detail::ValuesAndProducts jvp(Function&& function, const std::vector<Tensor>& inputs, const std::vector<Tensor>& v = {},
                              const FunctionalOptions& options = {}) {
  return detail::jvp(detail::of_many("jvp", function), inputs, v, options);
}

/// The Hessian times `v`, for a function that returns one number.
template <class Function>
std::pair<Tensor, Tensor> hvp(Function&& function, const Tensor& input, const Tensor& v = {},
                              const FunctionalOptions& options = {}) {
  return detail::only(detail::hvp(detail::of_one(function), {input}, detail::listed(v), options));
}
template <class Function>
detail::ValuesAndProducts hvp(Function&& function, const std::vector<Tensor>& inputs, const std::vector<Tensor>& v = {},
                              const FunctionalOptions& options = {}) {
  return detail::hvp(detail::of_many("hvp", function), inputs, v, options);
}

}  // namespace autograd
}  // namespace kiln
