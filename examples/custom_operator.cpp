// An operator of the user's own, with a hand-written gradient and the gradcheck suite that guards it.

#include <kiln/kiln.h>

#include <iostream>

#include "support/command_line.h"

using namespace kiln;

namespace {

/// x * sigmoid(beta * x), for x of shape [N, C] and a learned beta of shape [C]. Autograd would keep two more tensors
/// of x's size for this formula; here backward computes them again.
Tensor swish(const Tensor& x, const Tensor& beta, bool broken) {
  return autograd::apply(
      "swish", {x, beta},
      [&](autograd::ForwardContext& context) {
        context.save_for_backward({x, beta});
        return x * sigmoid(beta * x);
      },
      [broken](const autograd::BackwardContext& context, const Tensor& grad) {
        const Tensor input = context.saved(0);
        const Tensor steepness = context.saved(1);
        const Tensor gate = sigmoid(steepness * input);
        const Tensor through_gate = grad * input * gate * (1 - gate);
        // The mistake is a typical one: it forgets the chain rule's factor, and so is right wherever beta is 1.
        const Tensor grad_input = (grad * gate) + (broken ? through_gate : through_gate * steepness);
        return std::vector{grad_input, sum(through_gate * input, 0)};
      });
}

struct Network : nn::Module {
  explicit Network(bool is_broken) : broken(is_broken) {}
  Tensor forward(Tensor x) override { return output(swish(hidden(std::move(x)), beta, broken)); }

  bool broken;
  nn::Linear& hidden = add("hidden", nn::Linear(3, 5));
  Tensor& beta = add_parameter("beta", linspace(0.5, 2, 5));
  nn::Linear& output = add("output", nn::Linear(5, 2));
};

void check(bool broken) {
  const auto function = [&](const Tensor& x, const Tensor& beta) { return swish(x, beta, broken); };
  const std::pair<const char*, GradcheckResult> suite[] = {
      {"beta of 1", gradcheck(function, {randn({4, 3}), ones({3})})},
      {"any beta", gradcheck(function, {randn({4, 3}), randn({3})})},
      {"a single value", gradcheck(function, {tensor({{0.7}}), tensor({-2.0})})},
      {"a transposed input", gradcheck(function, {randn({3, 4}).t(), randn({3})})},
      {"a large input", gradcheck(function, {randn({100, 50}), randn({50})})},
      {"inside a network", gradcheck(Network(broken), {randn({4, 3})})}};

  int failed = 0;
  for (const auto& [name, result] : suite) {
    std::cout << name << ": " << result << '\n';
    failed += result ? 0 : 1;
  }
  const std::string checks = std::to_string(std::size(suite)) + " checks";
  if (failed > 0) throw Error(std::to_string(failed) + " of " + checks + " failed");
  std::cout << "all " << checks << " passed\n";
}

}  // namespace

int main(int argc, char** argv) {
  examples::CommandLine command_line("Checks the gradient of a hand-written operator against finite differences.");
  bool broken = false;
  command_line.add("--broken", broken, "Put a mistake in the gradient, to see the checks fail");
  return command_line.run(argc, argv, [&] { check(broken); });
}
