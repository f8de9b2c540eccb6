#include "gradcheck/probe.h"

#include <kiln/autograd.h>

#include <algorithm>
#include <cmath>
#include <optional>

#include "array_math.h"
#include "float64_scope.h"
#include "node.h"

namespace kiln::autograd {
namespace {

constexpr const char* kOp = "gradcheck";

/// Lends tensors other values and no history, and gives them their own back.
class Substitution : Scoped {
 public:
  Substitution() = default;
  ~Substitution() {
    for (; !originals_.empty(); originals_.pop_back()) *originals_.back().first = std::move(originals_.back().second);
  }

  TensorImpl& replace(const Tensor& tensor, const Array& values) {
    const auto& impl = TensorImpl::of(kOp, tensor);
    Array copy = clone(values);
    originals_.emplace_back(impl, *impl);
    return *impl = {.array = std::move(copy), .rewrites = impl->rewrites};
  }

 private:
  std::vector<std::pair<std::shared_ptr<TensorImpl>, TensorImpl>> originals_;
};

Array array_from(const Values& values, const Shape& shape) {
  Array array = Array::empty(shape, DType::Float64);
  std::ranges::copy(values, array.write<double>());
  return array;
}

/// Of either sign and never near zero, so that every output counts.
Array random_upstream(const Shape& shape, Generator& random) {
  Values values(static_cast<size_t>(shape.numel()));
  for (double& value : values) {
    const double draw = (2 * random.uniform()) - 1;
    value = draw + std::copysign(0.5, draw);
  }
  return to_dtype(array_from(values, shape), DType::Float32);
}

double mean_magnitude(const Values& values) {
  double total = 0;
  for (const double value : values) total += std::isfinite(value) ? std::abs(value) : 0;
  return total > 0 ? total / static_cast<double>(values.size()) : 1;
}

}  // namespace

Probe::Probe(const detail::GradcheckSubject& subject, const std::vector<Tensor>& inputs, Generator& random)
    : subject_(&subject), inputs_(&inputs), random_(&random) {
  const auto is_marked = [](const Tensor& input) { return input.defined() && input.requires_grad(); };
  const bool takes_all = std::ranges::none_of(inputs, is_marked);
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (is_marked(inputs[i]) || (takes_all && inputs[i].defined() && is_floating_point(inputs[i].dtype()))) {
      add_variable(fmt::format("input {}", i), inputs[i]);
    }
  }
  for (const auto& [name, parameter] : subject.parameters) {
    if (is_marked(parameter)) add_variable(name, parameter);
  }
  require(!variables_.empty(), "gradcheck: there is no floating-point input and no parameter to check");
}

void Probe::add_variable(std::string name, const Tensor& tensor) {
  if (std::ranges::any_of(variables_, [&](const Variable& known) { return known.tensor.is_same(tensor); })) return;
  const Values values = tensor.to_vector<double>();
  variables_.push_back({std::move(name), tensor, clone(array_of(kOp, tensor)), values, mean_magnitude(values)});
}

void Probe::evaluate(bool in_float64, const Nudge& nudge, Use use) {
  const GradModeGuard grad_mode(true);
  Generator generator = replayed_;
  const GeneratorScope replay(generator);
  Substitution substitution;
  std::optional<Float64Scope> scope;
  if (in_float64) scope.emplace();

  for (const auto& [name, buffer] : subject_->buffers) {
    if (buffer.defined()) substitution.replace(buffer, TensorImpl::of(kOp, buffer)->array);
  }
  for (size_t i = 0; i < variables_.size(); ++i) {
    TensorImpl& impl = substitution.replace(variables_[i].tensor, variables_[i].point);
    Array seen = scope ? scope->copy_of(impl.array) : impl.array;
    make_leaf(impl, seen);
    if (i != nudge.variable || nudge.step == 0) continue;
    if (nudge.offsets != nullptr) {
      Values steps = *nudge.offsets;
      for (double& step : steps) step *= nudge.step;
      add_into(seen, array_from(steps, seen.shape));
      continue;
    }
    for (const int64_t position : index_of(nudge.element, seen.shape)) seen = seen.select(0, position);
    *seen.write<double>() += nudge.step;
  }
  use(call());
}

std::vector<Tensor> Probe::call() {
  // Copies, so that the function may write to its arguments.
  std::vector<Tensor> arguments;
  arguments.reserve(inputs_->size());
  for (const Tensor& input : *inputs_) arguments.push_back(input.defined() ? input.clone() : input);
  std::vector<Tensor> outputs = subject_->call(arguments);
  std::erase_if(outputs, [](const Tensor& output) { return !output.defined() || !is_floating_point(output.dtype()); });
  require(!outputs.empty(), "gradcheck: the function returned no floating-point tensor");

  if (upstream_.empty()) {
    for (const Tensor& output : outputs) {
      upstream_.push_back(wrap(random_upstream(output.shape(), *random_)));
      weights_.push_back(upstream_.back().to_vector<double>());
    }
  }
  require(std::ranges::equal(outputs, upstream_, {}, &Tensor::shape, &Tensor::shape),
          "gradcheck: the number or shapes of the function's results changed from one call to the next");
  return outputs;
}

std::vector<Values> Probe::gradients(bool in_float64) {
  std::vector<Tensor> leaves;
  std::vector<Values> results;
  for (const Variable& variable : variables_) {
    leaves.push_back(variable.tensor);
    results.emplace_back(variable.values.size());
  }
  evaluate(in_float64, {}, [&](const std::vector<Tensor>& outputs) {
    std::vector<Tensor> roots;
    GradOptions options{.allow_unused = true};
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (!outputs[i].requires_grad()) continue;
      roots.push_back(outputs[i]);
      options.grad_outputs.push_back(upstream_[i]);
    }
    if (roots.empty()) return;
    const std::vector<Tensor> found = grad(roots, leaves, options);
    for (size_t i = 0; i < found.size(); ++i) {
      if (found[i].defined()) results[i] = found[i].to_vector<double>();
    }
  });
  return results;
}

std::vector<Values> Probe::outputs_at(const Nudge& nudge) {
  std::vector<Values> values;
  evaluate(true, nudge, [&](const std::vector<Tensor>& outputs) {
    for (const Tensor& output : outputs) values.push_back(output.to_vector<double>());
  });
  return values;
}

Slope Probe::slope(size_t variable, int64_t element, double step) {
  constexpr double kRounding = 32 * std::numeric_limits<double>::epsilon();
  if (center_.empty()) center_ = outputs_at({});
  const std::vector<Values> before = outputs_at({variable, element, -step});
  const std::vector<Values> after = outputs_at({variable, element, step});
  Slope slope;
  for (size_t k = 0; k < center_.size(); ++k) {
    // Differences come before sums, so outputs that did not move add no rounding, and may be infinite.
    double moved = 1;
    for (size_t i = 0; i < center_[k].size(); ++i) {
      if (before[k][i] == center_[k][i] && after[k][i] == center_[k][i]) continue;
      slope.left += weights_[k][i] * (center_[k][i] - before[k][i]) / step;
      slope.right += weights_[k][i] * (after[k][i] - center_[k][i]) / step;
      moved += weights_[k][i] * weights_[k][i];
      slope.noise = std::hypot(slope.noise, kRounding * center_[k][i] / step);
    }
    const bool is_zero = std::ranges::all_of(center_[k], [](double value) { return value == 0; });
    if (!is_zero) slope.noise += kRounding * mean_magnitude(center_[k]) * std::sqrt(moved) / step;
  }
  return slope;
}

double Probe::change_along(size_t variable, const Values& offsets) {
  const std::vector<Values> before = outputs_at({variable, 0, -1, &offsets});
  const std::vector<Values> after = outputs_at({variable, 0, 1, &offsets});
  double change = 0;
  for (size_t k = 0; k < before.size(); ++k) {
    for (size_t i = 0; i < before[k].size(); ++i) {
      if (before[k][i] != after[k][i]) change += weights_[k][i] * (after[k][i] - before[k][i]) / 2;
    }
  }
  return change;
}

void Probe::jitter() {
  constexpr double kReach = 1e-2;
  center_.clear();
  for (Variable& variable : variables_) {
    // Away from zero, where many functions' domains end.
    for (double& value : variable.values) {
      value += std::copysign(kReach * random_->uniform() * variable.typical, value);
    }
    copy(variable.point, array_from(variable.values, variable.point.shape));
  }
}

}  // namespace kiln::autograd
