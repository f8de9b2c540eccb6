// The losses that compare each element with its own target.

#include <kiln/ops/creation.h>
#include <kiln/ops/loss.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <numbers>

#include "functions/function.h"
#include "kernels/arguments.h"
#include "kernels/in_float32.h"
#include "log.h"
#include "loss/reduce.h"
#include "onnx_trace.h"
#include "tensor_arrays.h"

namespace kiln {
namespace elementwise {
namespace {

constinit const Function kSquaredError{{[](X a, X b) { return (a - b) * (a - b); }}};
constinit const Function kSmoothError{{[](X a, X b, X beta) {
  const Expr d = a - b;
  return where(abs(d) >= beta, abs(d) - (beta / 2), d * d / (2 * beta));
}}};
constinit const Function kHuberError{{[](X a, X b, X delta) {
  const Expr d = a - b;
  return where(abs(d) >= delta, delta * (abs(d) - (delta / 2)), d / 2 * d);
}}};

constinit const Function kGaussianLoss{{[](X a, X b, X v) { return (log(v) + ((a - b) * (a - b) / v)) / 2; }}};

// The bounds are PyTorch's, which keep the loss and the gradient finite at 0 and 1.
constinit const Function kBinaryCrossEntropy{{
    .value = [](X p, X t) { return ((t - 1) * max(log1p(-p), -100)) - (t * max(log(p), -100)); },
    .gradients = {[](X p, X t, X g) { return (p - t) * g / max((1 - p) * p, 1e-12); },
                  [](X p, X /*t*/, X g) { return (log1p(-p) - log(p)) * g; }},
}};

/// A straight part plus a tail, so that no large terms cancel. `positives` is the target times its weight. Minus
/// infinity counts as high, which makes it NaN as in PyTorch.
Expr logit_loss(X x, X t, X positives, X tails) {
  const Expr is_high = either(x > 0, x == -std::numeric_limits<double>::infinity());
  return (x * where(is_high, 1 - t, -positives)) + (tails * log1p(exp(where(is_high, -x, x))));
}

Expr logit_slope(X x, X t, X positives) { return ((1 - t) * logistic(x)) - (positives * logistic(-x)); }

constinit const Function kLogitLoss{{
    .value = [](X x, X t) { return logit_loss(x, t, t, 1); },
    .gradients = {[](X x, X t, X g) { return g * logit_slope(x, t, t); }, [](X x, X /*t*/, X g) { return -g * x; }},
}};
constinit const Function kWeightedLogitLoss{{
    .value = [](X x, X t, X positives) { return logit_loss(x, t, positives, 1 - t + positives); },
    .gradients = {[](X x, X t, X positives, X g) { return g * logit_slope(x, t, positives); }},
}};

}  // namespace
}  // namespace elementwise

namespace {

using namespace elementwise;

void check_pair(const char* op, const Tensor& input, const Tensor& target, const std::string& reduction) {
  const Array& x = array_of(op, input);
  require_floating(op, x);
  broadcast_shapes(op, x.shape, array_of(op, target).shape);
  check_reduction(op, reduction);
}

/// A target [N] against an input [N, 1] trains badly without any error.
void check_regression(const char* op, const Tensor& input, const Tensor& target, const std::string& reduction) {
  check_pair(op, input, target, reduction);
  static std::atomic<bool> warned = false;
  if (input.shape() != target.shape() && !warned.exchange(true)) {
    logging::warn(fmt::format("{}: the target has shape {} but the input {}, so they broadcast, which is seldom meant",
                              op, target.shape(), input.shape()));
  }
}

/// The target, in the input's type.
Tensor checked_binary_target(const char* op, const Tensor& input, const Tensor& target, const std::string& reduction) {
  require(array_of(op, input).shape == array_of(op, target).shape,
          "{}: the target must have the input's shape {}, but has {}", op, input.shape(), target.shape());
  check_pair(op, input, target, reduction);
  return target.to(input.dtype());
}

Tensor weighted(const char* op, const char* name, Tensor values, const Tensor& weight) {
  if (!weight.defined()) return values;
  require(broadcast_shapes(op, values.shape(), weight.shape()) == values.shape(),
          "{}: {} of shape {} does not broadcast to the input's shape {}", op, name, weight.shape(), values.shape());
  return std::move(values) * weight;
}

void require_probabilities(const char* name, const Tensor& values) {
  const onnx::Untraced check;
  if (all(logical_and(values >= 0, values <= 1)).item<bool>()) return;
  for (const double value : values.to_vector<double>()) {
    require(value >= 0 && value <= 1, "binary_cross_entropy: the {} must hold probabilities from 0 to 1, but holds {}",
            name, value);
  }
}

void require_no_negative_variance(const Tensor& var) {
  const onnx::Untraced check;
  const double least = var.numel() == 0 ? 0 : amin(clamp(where(isnan(var), 0, var.detach()), {}, 0)).item<double>();
  require(least == 0, "gaussian_nll_loss: var must not be negative, but holds {}", least);
}

}  // namespace

Tensor mse_loss(const Tensor& input, const Tensor& target, const LossOptions& options) {
  if (is_bfloat16(input)) return in_float32(mse_loss, input, target, options);
  check_regression("mse_loss", input, target, options.reduction);
  return reduce(apply("mse_loss", kSquaredError, input, target), options.reduction);
}

Tensor l1_loss(const Tensor& input, const Tensor& target, const LossOptions& options) {
  if (is_bfloat16(input)) return in_float32(l1_loss, input, target, options);
  check_regression("l1_loss", input, target, options.reduction);
  return reduce(abs(input - target), options.reduction);
}

Tensor smooth_l1_loss(const Tensor& input, const Tensor& target, const SmoothL1LossOptions& options) {
  if (is_bfloat16(input)) return in_float32(smooth_l1_loss, input, target, options);
  check_regression("smooth_l1_loss", input, target, options.reduction);
  require(options.beta >= 0, "smooth_l1_loss: beta cannot be negative, but is {}", options.beta);
  if (options.beta == 0) return reduce(abs(input - target), options.reduction);
  return reduce(apply("smooth_l1_loss", kSmoothError, input, target, options.beta), options.reduction);
}

Tensor huber_loss(const Tensor& input, const Tensor& target, const HuberLossOptions& options) {
  if (is_bfloat16(input)) return in_float32(huber_loss, input, target, options);
  check_regression("huber_loss", input, target, options.reduction);
  require(options.delta > 0, "huber_loss: delta must be positive, but is {}", options.delta);
  return reduce(apply("huber_loss", kHuberError, input, target, options.delta), options.reduction);
}

Tensor binary_cross_entropy(const Tensor& input, const Tensor& target, const BceOptions& options) {
  if (is_bfloat16(input)) return in_float32(binary_cross_entropy, input, target, options);
  constexpr const char* kOp = "binary_cross_entropy";
  const Tensor wanted = checked_binary_target(kOp, input, target, options.reduction);
  require_probabilities("input", input);
  require_probabilities("target", wanted);
  return reduce(weighted(kOp, "weight", apply(kOp, kBinaryCrossEntropy, input, wanted), options.weight),
                options.reduction);
}

Tensor binary_cross_entropy_with_logits(const Tensor& input, const Tensor& target,
                                        const BceWithLogitsOptions& options) {
  if (is_bfloat16(input)) return in_float32(binary_cross_entropy_with_logits, input, target, options);
  constexpr const char* kOp = "binary_cross_entropy_with_logits";
  const Tensor wanted = checked_binary_target(kOp, input, target, options.reduction);
  Tensor losses = options.pos_weight.defined() ? apply(kOp, kWeightedLogitLoss, input, wanted,
                                                       weighted(kOp, "pos_weight", wanted, options.pos_weight))
                                               : apply(kOp, kLogitLoss, input, wanted);
  return reduce(weighted(kOp, "weight", std::move(losses), options.weight), options.reduction);
}

Tensor kl_div(const Tensor& input, const Tensor& target, const KlDivOptions& options) {
  if (is_bfloat16(input)) return in_float32(kl_div, input, target, options);
  const bool by_batch = options.reduction == "batchmean";
  check_pair("kl_div", input, target, by_batch ? "sum" : options.reduction);
  const Tensor losses =
      options.log_target ? exp(target) * (target - input) : target * (log(where(target == 0, 1, target)) - input);
  return by_batch ? sum(losses) / (input.dim() == 0 ? 1 : input.size(0)) : reduce(losses, options.reduction);
}

Tensor gaussian_nll_loss(const Tensor& input, const Tensor& target, const Tensor& var,
                         const GaussianNllLossOptions& options) {
  if (is_bfloat16(input))
    return in_float32([](const auto&... wide) { return gaussian_nll_loss(wide...); }, input, target, var, options);
  constexpr const char* kOp = "gaussian_nll_loss";
  check_pair(kOp, input, target, options.reduction);
  const Shape shape = input.shape();
  const Shape given = array_of(kOp, var).shape;
  Tensor variance = !shape.empty() && given == shape.slice(0, shape.size() - 1) ? var.unsqueeze(-1) : var;
  int64_t differences = variance.dim() == shape.size() ? 0 : 2;
  for (int64_t axis = 0; differences < 2 && axis < shape.size(); ++axis) {
    if (variance.size(axis) != shape[axis]) differences += variance.size(axis) == 1 ? 1 : 2;
  }
  require(differences < 2,
          "gaussian_nll_loss: var must have the input's shape {}, which may lack the last dimension or have one size "
          "of 1, but has {}",
          shape, given);
  if (onnx::is_tracing() || (var.numel() > 0 && !(amin(var.detach()).item<double>() >= std::max(options.eps, 0.0)))) {
    require_no_negative_variance(var);
    // As in PyTorch, a variance that was raised to eps still gets a gradient.
    variance = variance.to(input.dtype()).clone();
    clamp_(variance.detach(), options.eps);
  }
  Tensor losses = apply(kOp, kGaussianLoss, input, target, variance);
  if (options.full) losses = std::move(losses) + std::log(2 * std::numbers::pi) / 2;
  return reduce(std::move(losses), options.reduction);
}

Tensor gaussian_nll_loss(const Tensor& input, const Tensor& target, double var, const GaussianNllLossOptions& options) {
  require_floating("gaussian_nll_loss", array_of("gaussian_nll_loss", input));
  return gaussian_nll_loss(input, target, full({}, var, {.dtype = input.dtype()}).expand(input.shape()), options);
}

}  // namespace kiln
