#pragma once

#include <kiln/call_with.h>
#include <kiln/function_ref.h>
#include <kiln/tensor.h>

#include <iosfwd>
#include <string>
#include <utility>
#include <vector>

namespace kiln {

struct GradcheckOptions {
  /// The step of the central differences, relative to the size of the input's values.
  double eps = 1e-6;
  /// Needed only for a result that cancels to zero, where rounding is all that is left to compare.
  double atol = 0;
  /// Relative to the gradient's own size, however small that is. A pass that rounds to bfloat16 gets 1/16 more, while
  /// the same formulas in float64 are still held to this.
  double rtol = 1e-4;
  /// A larger input is checked at about this many elements, drawn at random.
  int64_t max_elements = 256;
  /// For the upstream gradients and the choice of elements.
  uint64_t seed = 0;
};

/// The verdict, and the element that was furthest outside its tolerance or nearest to it.
struct GradcheckResult {
  bool passed = true;
  int64_t checked = 0;  ///< Elements, over all inputs.
  int64_t kinks = 0;    ///< Those of them that lay on a kink or tie, and were judged at a point nearby.

  std::string input;  ///< Like "input 0", or a parameter's name.
  Shape index;
  double analytic = 0;  ///< From backward.
  double numeric = 0;   ///< From central differences in float64.
  double tolerance = 0;

  explicit operator bool() const { return passed; }
};

std::string to_string(const GradcheckResult& result);
std::ostream& operator<<(std::ostream& stream, const GradcheckResult& result);

namespace detail {

/// What gradcheck calls, and the state that it holds.
struct GradcheckSubject {
  FunctionRef<Tensors(Tensors&)> call;
  std::vector<std::pair<std::string, Tensor>> parameters;
  std::vector<std::pair<std::string, Tensor>> buffers;
};

GradcheckResult run_gradcheck(const GradcheckSubject& subject, const Tensors& inputs, const GradcheckOptions& options);
GradcheckResult run_gradgradcheck(const GradcheckSubject& subject, const Tensors& inputs,
                                  const GradcheckOptions& options);

template <class T>
concept HasNamedState = requires(T& module) {
  module.named_parameters();
  module.named_buffers();
};

template <class Function>
GradcheckResult check_with(decltype(run_gradcheck) run, const char* op, Function& function, const Tensors& inputs,
                           const GradcheckOptions& options) {
  const auto call = [&](Tensors& arguments) { return call_with(op, function, arguments); };
  GradcheckSubject subject{call, {}, {}};
  if constexpr (HasNamedState<Function>) {
    subject.parameters = function.named_parameters();
    subject.buffers = function.named_buffers();
  }
  return run(subject, inputs, options);
}

}  // namespace detail

/// Compares the gradients from backward with central differences in float64, under random upstream gradients.
///
///     GradcheckResult result = gradcheck([](Tensor x, Tensor w) { return tanh(linear(x, w)); }, {x, w});
///     if (!result) std::cout << result;
///
/// `function` is a module, or any callable. It takes one Tensor for each input, or all of them as a vector, as a lone
/// `auto` parameter does. It returns a Tensor or a vector of them.
///
/// Checked are the inputs that require a gradient, or all floating-point ones if none does, and a module's parameters
/// that require one. To check a tensor that the function captured, list it among the inputs. The values and gradients
/// of inputs, parameters and buffers end as they began, but no other thread may use them meanwhile.
template <class Function>
GradcheckResult gradcheck(Function&& function, const std::vector<Tensor>& inputs,
                          const GradcheckOptions& options = {}) {
  return detail::check_with(detail::run_gradcheck, "gradcheck", function, inputs, options);
}

/// The same for second derivatives: `gradcheck` of the function that gives the gradients, with respect to the inputs
/// and to the upstream gradients.
template <class Function>
GradcheckResult gradgradcheck(Function&& function, const std::vector<Tensor>& inputs,
                              const GradcheckOptions& options = {}) {
  return detail::check_with(detail::run_gradgradcheck, "gradgradcheck", function, inputs, options);
}

}  // namespace kiln
