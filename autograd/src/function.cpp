#include <kiln/autograd.h>

#include <algorithm>

#include "array_math.h"
#include "recorder.h"

namespace kiln::autograd {
namespace {

/// 0 for a tensor without a history, which a write cannot make wrong.
uint64_t version_in_graph(const Tensor& tensor) {
  return tensor.defined() && !tensor.is_leaf() ? optional_array(tensor).storage->version() : 0;
}

}  // namespace

bool ForwardContext::needs_input_grad(size_t input) const { return recorder_->needs(input); }

void ForwardContext::save_for_backward(const std::vector<Tensor>& tensors) {
  for (const Tensor& tensor : tensors) recorder_->save({optional_array(tensor)});
}

bool BackwardContext::needs_input_grad(size_t input) const { return pass_->needs(input); }
Tensor BackwardContext::saved(size_t index) const { return wrap(pass_->saved(index)); }

Tensor apply(std::string name, const std::vector<Tensor>& inputs, FunctionRef<Tensor(ForwardContext&)> forward,
             BackwardFunction backward) {
  require(backward != nullptr, "{}: the backward function is empty", name);
  Recorder record(name, inputs);
  ForwardContext context(record);
  std::vector<uint64_t> versions(inputs.size());
  std::ranges::transform(inputs, versions.begin(), version_in_graph);
  Array result = [&] {
    const NoGradGuard no_grad;
    return take(name, forward(context));
  }();
  for (size_t i = 0; i < inputs.size(); ++i) {
    require(!record.needs(i) || version_in_graph(inputs[i]) == versions[i],
            "{}: the forward function wrote to input {}, which the graph cannot follow; write to a clone()", name, i);
  }
  // The graph would not see a later write to the result reach the input.
  const auto shares_result = [&](const Tensor& input) {
    return input.defined() && optional_array(input).storage->overlaps(*result.storage);
  };
  if (std::ranges::any_of(inputs, shares_result)) result = clone(result);

  return record.finish(std::move(result), [name, count = inputs.size(),
                                           backward = std::move(backward)](Backward& pass) {
    // The user may write to the gradient, which other nodes can share.
    pass.grad().materialize();
    const Tensor grad_output = wrap(pass.grad().is_disposable() ? std::move(pass.grad()) : clone(pass.grad()));
    const std::vector<Tensor> gradients = backward(BackwardContext(pass), grad_output);
    require(gradients.size() == count, "{} backward: it must return {} gradients, one for each input, but returned {}",
            name, count, gradients.size());
    for (size_t i = 0; i < count; ++i) pass.set(i, optional_array(gradients[i]));
  });
}

}  // namespace kiln::autograd
