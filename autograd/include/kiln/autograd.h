#pragma once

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
};

/// The gradients for `inputs` alone. No tensor's `grad()` changes.
std::vector<Tensor> grad(const std::vector<Tensor>& outputs, const std::vector<Tensor>& inputs,
                         const GradOptions& options = {});

class Backward;
class Recorder;

/// What the forward half of a user's function may leave for the backward half.
class ForwardContext : Scoped {
 public:
  explicit ForwardContext(Recorder& recorder) : recorder_(&recorder) {}

  bool needs_input_grad(size_t input) const;
  /// Unlike a captured tensor, a saved one is freed by backward and checked for changes.
  void save_for_backward(const std::vector<Tensor>& tensors);

 private:
  Recorder* recorder_;
};

class BackwardContext : Scoped {
 public:
  explicit BackwardContext(const Backward& pass) : pass_(&pass) {}

  bool needs_input_grad(size_t input) const;
  Tensor saved(size_t index) const;

 private:
  const Backward* pass_;
};

/// Returns one gradient for each input. An undefined one counts as zero.
using BackwardFunction = std::function<std::vector<Tensor>(const BackwardContext&, const Tensor& grad_output)>;

/// Calls a differentiable function of the user's own. Both halves run with the graph off.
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

}  // namespace autograd
}  // namespace kiln
