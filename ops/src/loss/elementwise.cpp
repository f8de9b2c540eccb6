// The losses that compare each element with its own target.

#include <kiln/ops/activation.h>
#include <kiln/ops/loss.h>

#include <algorithm>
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

constexpr auto kHuberSlope = [](auto g, auto a, auto b, auto delta) { return g * std::clamp(a - b, -delta, delta); };
constexpr Formula kHuberError{
    Domain::Floating,
    float_loops<3>([](auto a, auto b, auto delta) {
      const auto d = std::abs(a - b);
      return d < delta ? d / 2 * d : delta * (d - (delta / 2));
    }),
    {derivative<kBoth | kThird>(kHuberSlope),
     derivative<kBoth | kThird>([](auto g, auto a, auto b, auto delta) { return kHuberSlope(g, b, a, delta); })}};

// A logit's loss is a straight part plus softplus(-|x|), so that no large terms cancel. Minus infinity counts as high,
// which makes it NaN as in PyTorch.
constexpr auto kIsHigh = [](auto x) { return x > 0 || std::isinf(x); };
constexpr auto kMirrored = [](auto value, auto x) { return kIsHigh(x) ? -value : value; };
constexpr Formula kLowSide{
    Domain::Floating, float_loops<1>([](auto x) { return kMirrored(x, x); }), {derivative<kFirst>(kMirrored)}};
constexpr auto kStraightPart = [](auto factor, auto x, auto target, auto weighted_target) {
  return factor * (kIsHigh(x) ? 1 - target : -weighted_target);
};
constexpr Formula kStraightLoss{Domain::Floating,
                                float_loops<3>([](auto x, auto target, auto weighted_target) {
                                  return kStraightPart(x, x, target, weighted_target);
                                }),
                                {derivative<kBoth | kThird>(kStraightPart),
                                 derivative<kFirst>([](auto g, auto x) { return kIsHigh(x) ? -g * x : 0; }),
                                 derivative<kFirst>([](auto g, auto x) { return kIsHigh(x) ? 0 : -g * x; })}};

/// log(1 - p), with the digits of a small p that the subtraction rounds away.
Tensor log_of_complement(const Tensor& p) {
  static constexpr Formula kCorrected{Domain::Floating, float_loops<2>([](auto logarithm, auto a) {
                                        const auto rest = 1 - a;
                                        return rest == 0 ? logarithm : logarithm + (((1 - rest) - a) / rest);
                                      })};
  return Terms(log(1 - p), p).apply("binary_cross_entropy", kCorrected);
}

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
  Tensor losses = (t - 1) * clamp(log_of_complement(x), kLeastLog) - t * clamp(log(x), kLeastLog);
  return record.finish(take(kOp, std::move(losses)), [](autograd::Backward& pass) {
    const Tensor p = wrap(pass.saved(0));
    const Tensor g = wrap(pass.grad());
    if (pass.needs(0)) pass.set(0, take(kOp, (p - wrap(pass.saved(1))) * g / clamp((1 - p) * p, kLeastVariance)));
    if (pass.needs(1)) pass.set(1, take(kOp, (log_of_complement(p) - log(p)) * g));
  });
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
  if (options.beta == 0) return reduce(abs(input - target), options.reduction);
  return reduce(Terms(input, target, options.beta).apply("smooth_l1_loss", kSmoothError), options.reduction);
}

Tensor huber_loss(const Tensor& input, const Tensor& target, const HuberLossOptions& options) {
  check_regression("huber_loss", input, target, options.reduction);
  require(options.delta > 0, "huber_loss: delta must be positive, but is {}", options.delta);
  return reduce(Terms(input, target, options.delta).apply("huber_loss", kHuberError), options.reduction);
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
  constexpr SoftplusOptions kExact{.threshold = 40};  // The usual one shows in float64.
  const Tensor positives = weighted(kOp, "pos_weight", wanted, options.pos_weight);
  Tensor tail = softplus(Terms(input).apply(kOp, kLowSide), kExact);
  if (options.pos_weight.defined()) tail = std::move(tail) * (1 - wanted + positives);
  Tensor losses = Terms(input, wanted, positives).apply(kOp, kStraightLoss) + std::move(tail);
  return reduce(weighted(kOp, "weight", std::move(losses), options.weight), options.reduction);
}

Tensor kl_div(const Tensor& input, const Tensor& target, const KlDivOptions& options) {
  const bool by_batch = options.reduction == "batchmean";
  check_pair("kl_div", input, target, by_batch ? "sum" : options.reduction);
  const Tensor losses =
      options.log_target ? exp(target) * (target - input) : target * (log(where(target == 0, 1, target)) - input);
  return by_batch ? sum(losses) / (input.dim() == 0 ? 1 : input.size(0)) : reduce(losses, options.reduction);
}

}  // namespace kiln
