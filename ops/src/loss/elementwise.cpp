// The losses that compare each element with its own target.

#include <kiln/ops/activation.h>
#include <kiln/ops/loss.h>

#include <atomic>
#include <cmath>

#include "kernels/arguments.h"
#include "log.h"
#include "loss/reduce.h"
#include "math/formula.h"
#include "recorder.h"

namespace kiln {
namespace {

constexpr unsigned kBoth = kFirst | kSecond;

constexpr Formula kSquaredError{Domain::Floating,
                                float_loops<2>([](auto a, auto b) { return (a - b) * (a - b); }),
                                {derivative<kBoth>([](auto g, auto a, auto b) { return 2 * (a - b) * g; }),
                                 derivative<kBoth>([](auto g, auto a, auto b) { return 2 * (b - a) * g; })}};

constexpr auto kSmoothSlope = [](auto g, auto a, auto b, auto beta) {
  const auto d = a - b;
  return d >= beta ? g : (d <= -beta ? -g : g * d / beta);
};
constexpr Formula kSmoothError{
    Domain::Floating,
    float_loops<3>([](auto a, auto b, auto beta) {
      const auto d = std::abs(a - b);
      return d < beta ? d * d / (2 * beta) : d - (beta / 2);
    }),
    {derivative<kBoth | kThird>(kSmoothSlope),
     derivative<kBoth | kThird>([](auto g, auto a, auto b, auto beta) { return kSmoothSlope(g, b, a, beta); })}};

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
  if (all(logical_and(values >= 0, values <= 1)).item<bool>()) return;
  for (const double value : values.to_vector<double>()) {
    require(value >= 0 && value <= 1, "binary_cross_entropy: the {} must hold probabilities from 0 to 1, but holds {}",
            name, value);
  }
}

Tensor binary_cross_entropies(const Tensor& input, const Tensor& target) {
  static constexpr const char* kOp = "binary_cross_entropy";
  // PyTorch's bounds, which keep the loss and the gradient finite at 0 and 1.
  constexpr double kLeastLog = -100;
  static constexpr double kLeastVariance = 1e-12;
  autograd::Recorder record(kOp, {&input, &target});
  record.save({array_of(kOp, input), array_of(kOp, target)});
  const Tensor x = input.detach();
  const Tensor t = target.detach();
  Tensor losses = (t - 1) * clamp(log(1 - x), kLeastLog) - t * clamp(log(x), kLeastLog);
  return record.finish(take(kOp, std::move(losses)), [](autograd::Backward& pass) {
    const Tensor p = wrap(pass.saved(0));
    const Tensor g = wrap(pass.grad());
    if (pass.needs(0)) pass.set(0, take(kOp, (p - wrap(pass.saved(1))) * g / clamp((1 - p) * p, kLeastVariance)));
    if (pass.needs(1)) pass.set(1, take(kOp, (log(1 - p) - log(p)) * g));
  });
}

Tensor smooth_errors(const char* op, const Tensor& input, const Tensor& target, double beta) {
  return beta == 0 ? abs(input - target) : Terms(input, target, beta).apply(op, kSmoothError);
}

}  // namespace

Tensor mse_loss(const Tensor& input, const Tensor& target, const LossOptions& options) {
  check_regression("mse_loss", input, target, options.reduction);
  return reduce(Terms(input, target).apply("mse_loss", kSquaredError), options.reduction);
}

Tensor l1_loss(const Tensor& input, const Tensor& target, const LossOptions& options) {
  check_regression("l1_loss", input, target, options.reduction);
  return reduce(abs(input - target), options.reduction);
}

Tensor smooth_l1_loss(const Tensor& input, const Tensor& target, const SmoothL1LossOptions& options) {
  check_regression("smooth_l1_loss", input, target, options.reduction);
  require(options.beta >= 0, "smooth_l1_loss: beta cannot be negative, but is {}", options.beta);
  return reduce(smooth_errors("smooth_l1_loss", input, target, options.beta), options.reduction);
}

Tensor huber_loss(const Tensor& input, const Tensor& target, const HuberLossOptions& options) {
  check_regression("huber_loss", input, target, options.reduction);
  require(options.delta > 0, "huber_loss: delta must be positive, but is {}", options.delta);
  return reduce(smooth_errors("huber_loss", input, target, options.delta), options.reduction) * options.delta;
}

Tensor binary_cross_entropy(const Tensor& input, const Tensor& target, const BceOptions& options) {
  constexpr const char* kOp = "binary_cross_entropy";
  const Tensor wanted = checked_binary_target(kOp, input, target, options.reduction);
  require_probabilities("input", input);
  require_probabilities("target", wanted);
  return reduce(weighted(kOp, "weight", binary_cross_entropies(input, wanted), options.weight), options.reduction);
}

Tensor binary_cross_entropy_with_logits(const Tensor& input, const Tensor& target,
                                        const BceWithLogitsOptions& options) {
  constexpr const char* kOp = "binary_cross_entropy_with_logits";
  const Tensor wanted = checked_binary_target(kOp, input, target, options.reduction);
  Tensor surprise = softplus(-input);
  if (options.pos_weight.defined()) {
    surprise = std::move(surprise) * (weighted(kOp, "pos_weight", wanted, options.pos_weight) - wanted + 1);
  }
  return reduce(weighted(kOp, "weight", (1 - wanted) * input + std::move(surprise), options.weight), options.reduction);
}

Tensor kl_div(const Tensor& input, const Tensor& target, const KlDivOptions& options) {
  const bool by_batch = options.reduction == "batchmean";
  check_pair("kl_div", input, target, by_batch ? "sum" : options.reduction);
  const Tensor losses = options.log_target ? exp(target) * (target - input)
                                           : target * log(where(target == 0, 1, target)) - target * input;
  return by_batch ? sum(losses) / (input.dim() == 0 ? 1 : input.size(0)) : reduce(losses, options.reduction);
}

}  // namespace kiln
