#include "reference_run.h"

#include <kiln/settings.h>

#include <algorithm>
#include <cmath>

#include "float64_scope.h"
#include "modes.h"

namespace kiln::autograd {
namespace {

// Ten times the parity cases' tolerance: a user's sums can be much longer than theirs.
constexpr double kRelative = 1e-3;
constexpr double kAbsolute = 1e-5;
// Rounding to bfloat16 changes a value by up to 2^-8 of it, and a kernel rounds a few times.
constexpr double kNarrow = 0x1p-6;

double largest_finite(const std::vector<double>& values) {
  double largest = 0;
  for (const double value : values) largest = std::isfinite(value) ? std::max(largest, std::abs(value)) : largest;
  return largest;
}

void compare(std::string_view what, const Tensor& actual, const Tensor& expected, bool is_narrow, double absolute) {
  if (!actual.defined() || !expected.defined()) return;
  const auto ours = actual.to_vector<double>();
  auto theirs = expected.detach().to_vector<double>();
  // What overflows float32 is rightly infinite there.
  for (double& value : theirs) value = std::abs(value) > std::numeric_limits<float>::max() ? value * INFINITY : value;
  const double tolerance = ((is_narrow ? kNarrow : kRelative) * largest_finite(theirs)) + absolute;
  for (size_t i = 0; i < ours.size(); ++i) {
    if (ours[i] == theirs[i] || std::abs(ours[i] - theirs[i]) <= tolerance) continue;
    if (std::isnan(ours[i]) && std::isnan(theirs[i])) continue;
    fail("KILN_CHECK=reference: {}, of shape {}, has {:.7g} at {}, where the reference kernel has {:.7g}", what,
         actual.shape(), ours[i], index_of(static_cast<int64_t>(i), actual.shape()), theirs[i]);
  }
}

}  // namespace

bool ReferenceRun::applies(const Operator& op, std::span<const Tensor> inputs) {
  const auto first = std::ranges::find_if(inputs, &Tensor::defined);
  return op.kind == Operator::Kind::Fast && onednn_enabled() && is_real(first->dtype());
}

ReferenceRun::ReferenceRun(Operator& op, Door::Copy copy, std::span<const Tensor> inputs, bool narrows)
    : is_narrow_(narrows || std::ranges::find_if(inputs, &Tensor::defined)->dtype() == DType::BFloat16) {
  const Float64Scope in_float64;
  const Override apart_from_checkpoints(modes().recorded, nullptr);
  for (const Tensor& input : inputs) {
    inputs_.push_back(input.defined() ? input.detach().requires_grad_(input.requires_grad()) : input);
  }
  Tensors arguments = inputs_;
  Tensors later(1);
  result_ = Door::run(op, copy, arguments, /*in_place=*/false, &later);
}

void ReferenceRun::check_result(std::string_view op, const Array& result) const {
  compare(fmt::format("{} forward: the result", op), wrap(result), result_, is_narrow_, kAbsolute);
}

void ReferenceRun::check_gradients(std::string_view op, const Array& upstream,
                                   std::span<const Gradient> of_inputs) const {
  // A gradient can be a long sum that cancels out, as that of a bias before batch norm is.
  const double absolute = (is_narrow_ ? kNarrow : kAbsolute) * largest_finite(wrap(upstream).to_vector<double>()) *
                          (1 + (std::sqrt(upstream.numel()) / 30));
  const GradOptions options{.grad_outputs = {wrap(upstream)}, .retain_graph = true, .allow_unused = true};
  for (size_t i = 0; i < of_inputs.size(); ++i) {
    if (!of_inputs[i].array.defined() || !result_.requires_grad()) continue;
    compare(fmt::format("{} backward: the gradient of input {}", op, i), wrap(of_inputs[i].array),
            grad({result_}, {inputs_[i]}, options)[0], is_narrow_, absolute);
  }
}

}  // namespace kiln::autograd
