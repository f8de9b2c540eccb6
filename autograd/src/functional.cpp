#include <kiln/functional.h>

#include "array_math.h"
#include "tensor_arrays.h"

namespace kiln::detail {
namespace {

using autograd::FunctionalOptions;

Tensor constant_like(const Tensor& tensor, int value) { return wrap(filled(tensor.shape(), value, tensor.dtype())); }

/// The function at inputs that each have a node of their own, so that its derivatives are along each alone.
struct Point {
  Point(const char* op, TensorsFunction function, const Tensors& given, const FunctionalOptions& options) {
    require(!given.empty(), "{}: it needs at least one input", op);
    for (const Tensor& input : given) {
      require(is_floating_point(array_of(op, input).dtype), "{}: input {} must be floating-point, but is {}", op,
              inputs.size(), input.dtype());
      const bool keeps_history = options.create_graph && input.requires_grad();
      inputs.push_back(keeps_history ? input.reshape(input.shape()) : input.detach().requires_grad_());
    }
    Tensors arguments = inputs;
    outputs = function(arguments);
    for (const Tensor& output : outputs) array_of(op, output);
  }

  Tensors values(const FunctionalOptions& options) const {
    Tensors result = outputs;
    for (Tensor& output : result) output = options.create_graph ? output : output.detach();
    return result;
  }

  GradModeGuard grad_mode{true};
  Tensors inputs;
  Tensors outputs;
};

Tensors checked_vectors(const char* op, const Tensors& v, const Tensors& like) {
  if (v.empty()) {
    require(like.size() == 1 && like[0].numel() == 1, "{}: v may be left out only where it would be one number", op);
    return {constant_like(like[0], 1)};
  }
  require(v.size() == like.size(), "{}: v must hold {} tensors, but holds {}", op, like.size(), v.size());
  for (size_t i = 0; i < v.size(); ++i) {
    require(array_of(op, v[i]).shape == like[i].shape(), "{}: tensor {} of v must have shape {}, but has {}", op, i,
            like[i].shape(), v[i].shape());
  }
  return v;
}

/// The gradients of a function that returns one number.
Tensors slopes(const char* op, const Tensors& outputs, const Tensors& inputs, bool strict) {
  require(outputs.size() == 1 && array_of(op, outputs[0]).numel() == 1, "{}: the function must return one number", op);
  return pull_back(outputs, inputs, {constant_like(outputs[0], 1)}, {.create_graph = true, .strict = strict});
}

/// The Jacobians of `outputs` times `v`. Their pull-back is linear in the upstream gradient, so it can be turned round.
Tensors push_forward(const Tensors& outputs, const Tensors& inputs, const Tensors& v,
                     const FunctionalOptions& options) {
  Tensors upstream;
  for (const Tensor& output : outputs)
    upstream.push_back(constant_like(output, 0).requires_grad_(output.requires_grad()));
  return pull_back(pull_back(outputs, inputs, upstream, {.create_graph = true, .strict = options.strict}), upstream, v,
                   options);
}

}  // namespace

Tensors pull_back(const Tensors& outputs, const Tensors& inputs, const Tensors& upstream,
                  const FunctionalOptions& options, bool retain_graph) {
  autograd::GradOptions how{.retain_graph = retain_graph, .allow_unused = true, .create_graph = options.create_graph};
  Tensors roots;
  for (size_t i = 0; i < outputs.size(); ++i) {
    require(outputs[i].requires_grad() || !options.strict,
            "output {} does not depend on any input, which `strict` forbids", i);
    if (!outputs[i].requires_grad()) continue;
    roots.push_back(outputs[i]);
    how.grad_outputs.push_back(upstream[i]);
  }
  Tensors wanted = inputs;
  std::erase_if(wanted, [](const Tensor& input) { return !input.requires_grad(); });
  const Tensors found = roots.empty() || wanted.empty() ? Tensors(wanted.size()) : autograd::grad(roots, wanted, how);
  Tensors gradients;
  for (size_t next = 0; const Tensor& input : inputs) {
    const Tensor gradient = input.requires_grad() ? found[next++] : Tensor();
    require(gradient.defined() || !options.strict, "an output does not depend on input {}, which `strict` forbids",
            gradients.size());
    gradients.push_back(gradient.defined() ? gradient : constant_like(input, 0));
  }
  return gradients;
}

Blocks jacobian(TensorsFunction function, const Tensors& inputs, const FunctionalOptions& options) {
  const Point point("jacobian", function, inputs, options);
  Blocks blocks;
  for (const Tensor& output : point.outputs) {
    Tensors& row = blocks.emplace_back();
    for (const Tensor& input : point.inputs)
      row.push_back(wrap(filled(join({output.numel()}, {input.numel()}), 0, input.dtype())));
    for (int64_t i = 0; i < output.numel(); ++i) {
      const Tensor pick = constant_like(output, 0);
      pick.flatten()[i].fill_(1);
      const Tensors gradients = pull_back({output}, point.inputs, {pick}, options, /*retain_graph=*/true);
      for (size_t j = 0; j < row.size(); ++j) row[j][i].copy_(gradients[j].flatten());
    }
    for (size_t j = 0; j < row.size(); ++j) row[j] = row[j].reshape(join(output.shape(), inputs[j].shape()));
  }
  return blocks;
}

Blocks hessian(TensorsFunction function, const Tensors& inputs, const FunctionalOptions& options) {
  const auto gradients = [&](Tensors& arguments) {
    const Tensors point = arguments;
    return slopes("hessian", function(arguments), point, options.strict);
  };
  return jacobian(gradients, inputs, options);
}

ValuesAndProducts vjp(TensorsFunction function, const Tensors& inputs, const Tensors& v,
                      const FunctionalOptions& options) {
  const Point point("vjp", function, inputs, options);
  return {point.values(options),
          pull_back(point.outputs, point.inputs, checked_vectors("vjp", v, point.outputs), options)};
}

ValuesAndProducts jvp(TensorsFunction function, const Tensors& inputs, const Tensors& v,
                      const FunctionalOptions& options) {
  const Point point("jvp", function, inputs, options);
  return {point.values(options),
          push_forward(point.outputs, point.inputs, checked_vectors("jvp", v, point.inputs), options)};
}

ValuesAndProducts hvp(TensorsFunction function, const Tensors& inputs, const Tensors& v,
                      const FunctionalOptions& options) {
  const Point point("hvp", function, inputs, options);
  // A Hessian is symmetric, so v can multiply it from the left, which takes one pass less.
  const Tensors gradients = slopes("hvp", point.outputs, point.inputs, options.strict);
  return {point.values(options), pull_back(gradients, point.inputs, checked_vectors("hvp", v, point.inputs), options)};
}

}  // namespace kiln::detail
