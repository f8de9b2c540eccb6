#include "gradient.h"

#include <kiln/checks.h>

#include "array_math.h"
#include "door.h"
#include "elementwise/deferred.h"
#include "modes.h"
#include "nan_check.h"
#include "pending.h"
#include "tensor_impl.h"

namespace kiln::autograd {
namespace {

/// In the memory of either, if that is disposable.
Array sum_of(Array total, Array term) {
  const auto& add = elementwise::addition();
  if (elementwise::is_deferred(term)) std::swap(total, term);
  if (elementwise::is_deferred(total) && term.dtype == total.dtype && term.shape == total.shape &&
      (term.has_strides(total.strides) || !term.is_dense())) {
    const std::array<elementwise::Argument, 2> terms{total, term};
    return elementwise::defer({"add", "backward", "kiln:fused"}, add, terms, Array::like(total));
  }
  total.materialize();
  if (!total.is_disposable()) {
    term.materialize();
    std::swap(total, term);
  } else if (!pending_as<PendingInPieces>(term)) {
    term.materialize();
  }
  if (total.is_disposable()) {
    add_into(total, term);
    return total;
  }
  Array sum = Array::like(total.has_repeats() ? term : total);
  add.run(sum, {total, term});
  return sum;
}

struct Accumulate final : TypedOperator {
  Accumulate() : TypedOperator("add") {}

  Array forward(Forward& call) override { return sum_of(call.take(0), call.take(1)); }

  void vjp(Backward& pass) const override {
    const Tensor gradient = pass.tracked_grad();
    pass.set(0, gradient);
    pass.set(1, gradient);
  }
};

Tensor tensor_of(Gradient gradient) { return tracked(std::move(gradient.array), std::move(gradient.node)); }

}  // namespace

Gradient gradient_of(const Tensor& tensor) {
  return {optional_array(tensor), is_grad_enabled() ? history_of(tensor) : nullptr};
}

void accumulate(Gradient& total, Gradient term) {
  if (!term.array.defined()) {
    total.is_zero = total.is_zero || term.is_zero;
  } else if (!total.array.defined()) {
    total = std::move(term);
  } else if (!total.node && !term.node) {
    total.array = sum_of(std::move(total.array), std::move(term.array));
  } else {
    const Override in_derivative(modes().in_derivative, true);
    total = gradient_of(call(Accumulate(), tensor_of(std::move(total)), tensor_of(std::move(term))));
  }
}

Tensor to_user(Gradient gradient) {
  Array& array = gradient.array;
  // One that comes in pieces waits for the optimizer.
  if (!pending_as<PendingInPieces>(array)) array.materialize();
  if (!array.is_disposable() || !array.is_contiguous()) {
    const Array own = Array::empty(array.shape, array.dtype);
    copy(own, array);
    array = own;
  }
  Tensor tensor = tensor_of(std::move(gradient));
  return tensor.requires_grad() ? alias("gradient", std::move(tensor)) : tensor;
}

void run_hooks(const Node& node, Gradient& gradient) {
  const auto hooks = node.hooks->current();
  if (hooks.empty()) return;
  const Override users_own(modes().in_derivative, false);
  Tensor current = to_user(std::move(gradient));
  for (const auto& hook : hooks) {
    Tensor next = (*hook)(current);
    if (!next.defined()) continue;
    require(next.shape() == node.shape && widened(next.dtype()) == widened(node.dtype),
            "a hook must return a gradient like the one it got, {} of shape {}, but returned {} of shape {}",
            node.dtype, node.shape, next.dtype(), next.shape());
    // A hook cannot know what autocast chose.
    current = next.to(node.dtype);
  }
  gradient = gradient_of(current);
}

void add_to_grad(Node& node, Gradient gradient) {
  const auto slot = [&] {
    const std::scoped_lock lock(node.mutex);
    return node.grad.lock();
  }();
  if (!slot) return;
  const std::scoped_lock lock(slot->mutex);
  if (slot->value.defined() && !is_grad_enabled()) {
    add_into(array_of("backward", slot->value), gradient.array);
  } else {
    accumulate(gradient, gradient_of(slot->value));
    slot->value = to_user(std::move(gradient));
  }
  if (checks().nan) NanCheck::check_state("adding up gradients", array_of("backward", slot->value));
}

}  // namespace kiln::autograd
