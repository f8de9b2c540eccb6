#pragma once

#include <kiln/autocast.h>
#include <kiln/function_ref.h>
#include <kiln/scoped.h>
#include <kiln/tensor.h>

#include <functional>
#include <string>
#include <vector>

namespace kiln {

/// Whether operators on this thread add to the graph.
bool is_grad_enabled();

class GradModeGuard : Scoped {
 public:
  explicit GradModeGuard(bool enabled);
  ~GradModeGuard();

 private:
  bool outer_;
};

/// PyTorch's `with torch.no_grad():`.
class NoGradGuard : GradModeGuard {
 public:
  NoGradGuard() : GradModeGuard(false) {}
};

namespace autograd {

struct GradOptions {
  /// One for each output. An output that is a single number needs none.
  std::vector<Tensor> grad_outputs;
  bool retain_graph = false;
  /// Gives an undefined tensor, not an error, for an input that no output depends on.
  bool allow_unused = false;
  /// Gives the gradients a graph of their own, so that they can be differentiated. It retains this graph too.
  bool create_graph = false;
};

/// The gradients for `inputs` alone. No tensor's `grad()` changes.
std::vector<Tensor> grad(const std::vector<Tensor>& outputs, const std::vector<Tensor>& inputs,
                         const GradOptions& options = {});

class UserFunction;

/// What the forward half of a user's function may leave for the backward half.
class ForwardContext : Scoped {
 public:
  bool needs_input_grad(size_t input) const { return input < needs_.size() && needs_[input]; }
  /// Unlike a captured tensor, a saved one is freed by backward and checked for changes. Inputs and results come back
  /// with their history, so that the backward half can be differentiated.
  void save_for_backward(const std::vector<Tensor>& tensors) {
    saved_.insert(saved_.end(), tensors.begin(), tensors.end());
  }

 private:
  friend class UserFunction;
  ForwardContext() = default;

  std::vector<bool> needs_;
  std::vector<Tensor> saved_;
};

class BackwardContext : Scoped {
 public:
  bool needs_input_grad(size_t input) const { return needs_(input); }
  Tensor saved(size_t index) const { return saved_(index); }

 private:
  friend class UserFunction;
  BackwardContext(FunctionRef<bool(size_t)> needs, FunctionRef<Tensor(size_t)> saved) : needs_(needs), saved_(saved) {}

  FunctionRef<bool(size_t)> needs_;
  FunctionRef<Tensor(size_t)> saved_;
};

/// Returns one gradient for each input. An undefined one counts as zero.
using BackwardFunction = std::function<std::vector<Tensor>(const BackwardContext&, const Tensor& grad_output)>;

/// Calls a differentiable function of the user's own. The forward half runs with the graph off, and so does
/// the backward half unless the pass creates a graph.
///
///     Tensor cube(const Tensor& x) {
///       return autograd::apply(
///           "cube", {x},
///           [&](auto& context) {
///             context.save_for_backward({x});
///             return x * x * x;
///           },
///           [](auto& context, const Tensor& grad) { return std::vector{3 * grad * pow(context.saved(0), 2)}; });
///     }
Tensor apply(std::string name, const std::vector<Tensor>& inputs, FunctionRef<Tensor(ForwardContext&)> forward,
             BackwardFunction backward);

/// Gets a gradient for each result: zeros for one that nothing used, and an undefined one for integers.
using BackwardOfMany =
    std::function<std::vector<Tensor>(const BackwardContext&, const std::vector<Tensor>& grad_outputs)>;

/// The same for a function with any number of results.
std::vector<Tensor> apply_many(std::string name, const std::vector<Tensor>& inputs,
                               FunctionRef<std::vector<Tensor>(ForwardContext&)> forward, BackwardOfMany backward);

}  // namespace autograd
}  // namespace kiln
