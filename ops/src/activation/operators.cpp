#include <kiln/ops/activation.h>

#include "activation/activation.h"
#include "array_math.h"
#include "fusion/chain.h"
#include "fusion/gradients.h"
#include "kernels/arguments.h"
#include "numbers.h"
#include "pending.h"
#include "recorder.h"
#include "reference_check.h"

namespace kiln {
namespace {

using autograd::Backward;
using autograd::Recorder;
using Kind = Activation::Kind;

/// A copy that is made only if the original is written to.
struct LazyCopy final : Pending {
  explicit LazyCopy(Array given) : original(std::move(given)) {}

  std::vector<const Array*> inputs() const override { return {&original}; }
  Array run(bool /*last_use*/) const override { return clone(original); }

  Array original;
};

/// Where PyTorch saves the input and Kiln the output, the output may still be written to.
Array saved_output(const Activation& activation, const Array& y) {
  const Kind kind = activation.kind;
  if (kind == Kind::Relu || kind == Kind::Sigmoid || kind == Kind::Tanh) return y;
  Array result = Array::like(y);
  result.storage->defer(std::make_shared<LazyCopy>(y));
  return result;
}

Array without_copying(const Array& saved) {
  const auto lazy = pending_as<LazyCopy>(saved);
  return lazy ? lazy->original : saved;
}

auto backward_of(const Activation& activation, bool fused) {
  return [activation, fused](Backward& pass) {
    const Array saved = to_dense(without_copying(pass.take_saved(0)));
    Array dy = to_strides(std::exchange(pass.grad(), {}), saved.strides);
    if (fused && activation.is_clamp()) {
      pass.set(0, fusion::clamp_gradient(activation.clamp(), saved, std::move(dy)));
      return;
    }
    Array dx = reuse(dy);
    activate_backward(activation, saved, dy, dx);
    pass.set(0, std::move(dx));
  };
}

// A clamp's input serves backward as well as its output. A pending batch norm's takes no memory.
bool saves_input(const Activation& activation, const Array& x) {
  return !activation.saves_output() || (activation.is_clamp() && fusion::is_pending_affine(x));
}

void check(const char* op, const Array& x, const Activation& activation) {
  require_floating(op, x);
  if (activation.kind == Kind::Hardtanh) {
    checked_lower_bound(op, activation.alpha, x.dtype);
    checked_upper_bound(op, activation.beta, x.dtype);
  } else {
    require_fits(op, activation.alpha, x.dtype);
  }
}

Tensor apply(const char* op, Tensor input, const Activation& activation) {
  if (reference_check::applies(input)) {
    return reference_check::run(op, {input}, [&](const auto& x) { return apply(op, x[0], activation); });
  }
  Recorder record(op, {&input});
  Array x = to_dense(take(op, std::move(input)));
  check(op, x, activation);
  const bool keeps_input = saves_input(activation, x);
  // PyTorch keeps a clamp's output, so its input may still be written to.
  if (keeps_input && record.active()) record.save({activation.is_clamp() ? fusion::snapshot(x) : x});
  const bool fused = fusion::can_extend(x, fusion::Stage::Activation);
  Array y = fused ? fusion::extend(x, {.activation = activation}) : reuse(x);
  if (!fused) activate(activation, x, y);
  if (!keeps_input && record.active()) record.save({saved_output(activation, y)});
  return record.finish(std::move(y), backward_of(activation, fused));
}

Tensor apply_in_place(const char* op, Tensor self, const Activation& activation) {
  const Array& x = autograd::writable(op, self);
  check(op, x, activation);
  if (reference_check::applies(self)) return self.copy_(apply(op, self.clone(), activation));
  Recorder record(op, {&self});
  const bool keeps_input = saves_input(activation, x);
  const bool fused = fusion::can_extend(x, fusion::Stage::Activation);
  if (fused) {
    const Array before = fusion::extend_in_place(x, {.activation = activation});
    if (keeps_input) record.save({before});
  } else {
    if (keeps_input && record.active()) record.save({clone(x)});
    const Array dense = to_dense(x);
    activate(activation, dense, dense);
    if (dense.storage != x.storage) copy(x, dense);
  }
  if (!keeps_input && record.active()) record.save({saved_output(activation, x)});
  return record.finish_in_place(std::move(self), backward_of(activation, fused));
}

Activation checked_hardtanh(const HardtanhOptions& options) {
  require(options.min_val <= options.max_val, "hardtanh: min_val must not exceed max_val, but they are {} and {}",
          options.min_val, options.max_val);
  return {Kind::Hardtanh, options.min_val, options.max_val};
}

}  // namespace

Tensor relu(Tensor input) { return apply("relu", std::move(input), {Kind::Relu}); }
Tensor relu6(Tensor input) { return apply("relu6", std::move(input), {Kind::Hardtanh, 0, 6}); }
Tensor silu(Tensor input) { return apply("silu", std::move(input), {Kind::Silu}); }
Tensor mish(Tensor input) { return apply("mish", std::move(input), {Kind::Mish}); }
Tensor hardswish(Tensor input) { return apply("hardswish", std::move(input), {Kind::Hardswish}); }
Tensor hardsigmoid(Tensor input) { return apply("hardsigmoid", std::move(input), {Kind::Hardsigmoid}); }

Tensor sigmoid(Tensor input) {
  if (!is_floating_point(input.dtype())) input = input.to(DType::Float32);
  return apply("sigmoid", std::move(input), {Kind::Sigmoid});
}

Tensor tanh(Tensor input) {
  if (!is_floating_point(input.dtype())) input = input.to(DType::Float32);
  return apply("tanh", std::move(input), {Kind::Tanh});
}

Tensor hardtanh(Tensor input, const HardtanhOptions& options) {
  return apply("hardtanh", std::move(input), checked_hardtanh(options));
}

Tensor leaky_relu(Tensor input, const LeakyReluOptions& options) {
  return apply("leaky_relu", std::move(input), {Kind::LeakyRelu, options.negative_slope});
}

Tensor elu(Tensor input, const EluOptions& options) {
  return apply("elu", std::move(input), {Kind::Elu, options.alpha});
}

Tensor gelu(Tensor input, const GeluOptions& options) {
  require(options.approximate == "none" || options.approximate == "tanh",
          R"(gelu: approximate must be "none" or "tanh", but is "{}")", options.approximate);
  return apply("gelu", std::move(input), {options.approximate == "none" ? Kind::Gelu : Kind::GeluTanh});
}

Tensor softplus(Tensor input, const SoftplusOptions& options) {
  return apply("softplus", std::move(input), {Kind::Softplus, options.beta, options.threshold});
}

Tensor relu_(Tensor self) { return apply_in_place("relu_", std::move(self), {Kind::Relu}); }
Tensor relu6_(Tensor self) { return apply_in_place("relu6_", std::move(self), {Kind::Hardtanh, 0, 6}); }
Tensor silu_(Tensor self) { return apply_in_place("silu_", std::move(self), {Kind::Silu}); }
Tensor mish_(Tensor self) { return apply_in_place("mish_", std::move(self), {Kind::Mish}); }
Tensor sigmoid_(Tensor self) { return apply_in_place("sigmoid_", std::move(self), {Kind::Sigmoid}); }
Tensor tanh_(Tensor self) { return apply_in_place("tanh_", std::move(self), {Kind::Tanh}); }
Tensor hardswish_(Tensor self) { return apply_in_place("hardswish_", std::move(self), {Kind::Hardswish}); }
Tensor hardsigmoid_(Tensor self) { return apply_in_place("hardsigmoid_", std::move(self), {Kind::Hardsigmoid}); }

Tensor hardtanh_(Tensor self, const HardtanhOptions& options) {
  return apply_in_place("hardtanh_", std::move(self), checked_hardtanh(options));
}

Tensor leaky_relu_(Tensor self, const LeakyReluOptions& options) {
  return apply_in_place("leaky_relu_", std::move(self), {Kind::LeakyRelu, options.negative_slope});
}

Tensor elu_(Tensor self, const EluOptions& options) {
  return apply_in_place("elu_", std::move(self), {Kind::Elu, options.alpha});
}

}  // namespace kiln
