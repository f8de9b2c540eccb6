#include "casts.h"

#include <kiln/autocast.h>
#include <kiln/checks.h>
#include <kiln/settings.h>

#include <algorithm>
#include <atomic>

#include "array_math.h"
#include "bfloat16_unit.h"
#include "environment.h"
#include "log.h"
#include "modes.h"

namespace kiln {

AutocastGuard::AutocastGuard(bool enabled) : outer_(std::exchange(autograd::modes().autocast, enabled)) {}
AutocastGuard::~AutocastGuard() { autograd::modes().autocast = outer_; }

bool is_autocast_enabled() {
  static const bool by_default = environment::flag("KILN_AUTOCAST", false);
  return autograd::modes().autocast.value_or(by_default);
}

namespace autograd {
namespace {

/// The nearest bfloat16 values, in the input's own type. The gradient passes as it is.
struct Rounding final : Operator {
  Rounding() : Operator("autocast") {}
  Array forward(Forward& call) override { return widened(narrowed(call.input(0))); }
  void vjp(Backward& pass) const override { pass.set(0, pass.tracked_grad()); }
};

bool has_narrow_kernels() { return bfloat16_unit() != BFloat16Unit::None && onednn_enabled(); }

bool is_factor(const Operator& op, size_t input) { return op.factors != 0 && ((op.factors >> input) & 1U) != 0; }

void announce() {
  static std::atomic<bool> is_done = false;
  if (is_done.load() || is_done.exchange(true) || !logging::is_first_rank()) return;
  const std::string unit = bfloat16_unit() == BFloat16Unit::Tiles ? "AMX" : "AVX512-BF16";
  if (bfloat16_forced()) {
    logging::info("autocast: all products are rounded to bfloat16, and run " +
                  (has_narrow_kernels() ? "on " + unit : "in float32"));
  } else if (has_narrow_kernels()) {
    logging::info("autocast: products run in bfloat16 on " + unit + ", or in float32 where that is faster");
  } else {
    logging::info(onednn_enabled() ? "autocast: this CPU has no fast bfloat16, so products stay in float32"
                                   : "autocast: the reference kernels have no bfloat16, so products stay in float32");
  }
}

/// Whether the operator is to be a product of bfloat16 operands, on whatever kernels.
bool is_narrow_product(const Operator& op, std::span<const Tensor> inputs) {
  bool any = false;
  bool all = true;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!is_factor(op, i) || !inputs[i].defined()) continue;
    if (!is_real(inputs[i].dtype())) return false;
    any = any || is_bfloat16(inputs[i]);
    all = all && is_bfloat16(inputs[i]);
  }
  if (!is_autocast_enabled()) return all;
  announce();
  // Activations that have become bfloat16 stay so, even through a small layer.
  return all || bfloat16_forced() || (has_narrow_kernels() && (any || op.gains_from_bfloat16(inputs)));
}

}  // namespace

Casts cast_inputs(const Operator& op, std::span<Tensor> inputs) {
  if (op.kind == Operator::Kind::View || op.kind == Operator::Kind::User) return {};
  if (std::ranges::none_of(inputs, is_bfloat16) && (op.factors == 0 || !is_autocast_enabled())) return {};

  const bool is_product = op.factors != 0 && is_narrow_product(op, inputs);
  const auto is_empty = [](const Tensor& input) { return input.defined() && input.numel() == 0; };
  Casts casts{is_product && has_narrow_kernels() && std::ranges::none_of(inputs, is_empty), is_product};
  // Some kernels compute in float32 even so. The reference must start from the same values as whichever runs.
  const bool rounds_factors = is_product && (bfloat16_forced() || checks().reference);
  const Tensor* first = &*std::ranges::find_if(inputs, &Tensor::defined);
  for (size_t i = 0; i < inputs.size(); ++i) {
    Tensor& input = inputs[i];
    if (rounds_factors && is_factor(op, i) && input.defined() && !is_bfloat16(input)) input = call(Rounding(), input);
    if (!is_bfloat16(input)) continue;
    if ((op.factors == 0 || casts.narrows) && op.takes_bfloat16(i, optional_array(input))) continue;
    input = input.to(DType::Float32);
    casts.rounds = casts.rounds || &input == first;
  }
  return casts;
}

}  // namespace autograd
}  // namespace kiln
