#include "reference_check.h"

#include <kiln/checks.h>
#include <kiln/random.h>
#include <kiln/settings.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "array_math.h"
#include "recorder.h"

namespace kiln::reference_check {
namespace {

using Tensors = std::vector<Tensor>;

// Ten times the parity cases' tolerance: a user's sums can be much longer than theirs.
constexpr double kRelative = 1e-3;
constexpr double kAbsolute = 1e-5;

thread_local bool is_running = false;

class Running : Scoped {
 public:
  Running() { is_running = true; }
  ~Running() { is_running = false; }
};

double largest_finite(const std::vector<double>& values) {
  double largest = 0;
  for (const double value : values) largest = std::isfinite(value) ? std::max(largest, std::abs(value)) : largest;
  return largest;
}

Shape index_of(int64_t position, Shape shape) {
  for (int64_t axis = shape.size() - 1; axis >= 0; --axis) {
    position /= std::exchange(shape[axis], position % shape[axis]);
  }
  return shape;
}

void compare(std::string_view what, const Tensor& actual, const Tensor& expected, double absolute) {
  if (!actual.defined() || !expected.defined()) return;
  const auto ours = actual.to_vector<double>();
  auto theirs = expected.to_vector<double>();
  // What overflows float32 is rightly infinite there.
  for (double& value : theirs) value = std::abs(value) > std::numeric_limits<float>::max() ? value * INFINITY : value;
  const double tolerance = (kRelative * largest_finite(theirs)) + absolute;
  for (size_t i = 0; i < ours.size(); ++i) {
    if (ours[i] == theirs[i] || std::abs(ours[i] - theirs[i]) <= tolerance) continue;
    if (std::isnan(ours[i]) && std::isnan(theirs[i])) continue;
    fail("KILN_CHECK=reference: {}, of shape {}, has {:.7g} at {}, where the reference kernel has {:.7g}", what,
         actual.shape(), ours[i], index_of(static_cast<int64_t>(i), actual.shape()), theirs[i]);
  }
}

/// One of the two runs, in a graph of its own.
struct Side {
  Tensors leaves;  ///< Those inputs that need a gradient.
  Tensor result;

  Tensors gradients(const Tensor& upstream) const {
    return autograd::grad({result}, leaves, {.grad_outputs = {upstream}, .retain_graph = true, .allow_unused = true});
  }
};

/// The float32 side shares the inputs' memory, so that running statistics get their update.
Side run_side(const Tensors& inputs, const autograd::Recorder& record, bool widened,
              FunctionRef<Tensor(const Tensors&)> call) {
  Side side;
  Tensors arguments;
  for (const Tensor& input : inputs) {
    Tensor argument = input.defined() ? input.detach() : input;
    if (widened && input.defined() && input.dtype() == DType::Float32) argument = argument.to(DType::Float64);
    if (record.needs(arguments.size())) side.leaves.push_back(argument.requires_grad_());
    arguments.push_back(argument);
  }
  side.result = call(arguments);
  return side;
}

void backward(std::string_view op, const Side& actual, const Side& expected, const std::vector<size_t>& places,
              autograd::Backward& pass) {
  if (!actual.result.requires_grad()) return;
  const Tensor upstream = wrap(pass.grad());
  const Tensors ours = actual.gradients(upstream);
  const Tensors theirs = expected.gradients(upstream);
  // A gradient can be a long sum that cancels out, as that of a bias before batch norm is.
  const double absolute =
      kAbsolute * largest_finite(upstream.to_vector<double>()) * (1 + (std::sqrt(upstream.numel()) / 30));
  for (size_t i = 0; i < places.size(); ++i) {
    compare(fmt::format("{} backward: the gradient of input {}", op, places[i]), ours[i], theirs[i], absolute);
    pass.set(places[i], optional_array(ours[i]));
  }
}

}  // namespace

bool applies(const Tensor& input) {
  return checks().reference && !is_running && onednn_enabled() && input.defined() &&
         optional_array(input).dtype == DType::Float32;
}

Tensor run(std::string_view op, const Tensors& inputs, FunctionRef<Tensor(const Tensors&)> call) {
  const Running running;
  autograd::Recorder record(op, inputs);
  std::vector<size_t> places;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (record.needs(i)) places.push_back(i);
  }
  // Taken first, since the call may write to its inputs.
  Tensors copies = inputs;
  for (Tensor& tensor : copies) tensor = tensor.defined() ? wrap(clone(optional_array(tensor))) : tensor;
  Generator same_numbers = default_generator();
  const Side actual = run_side(inputs, record, false, call);
  const GeneratorScope scope(same_numbers);
  const Side expected = run_side(copies, record, true, call);
  compare(fmt::format("{} forward: the result", op), actual.result, expected.result, kAbsolute);
  return record.finish(array_of(op, actual.result),
                       [=](autograd::Backward& pass) { backward(op, actual, expected, places, pass); });
}

}  // namespace kiln::reference_check
