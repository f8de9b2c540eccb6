#include <kiln/autograd.h>
#include <kiln/distributions.h>
#include <kiln/ops.h>

#include <numbers>

#include "onnx_trace.h"
#include "reals.h"
#include "shapes.h"

namespace kiln::distributions {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kLogRootTwoPi = 0.9189385332046727;

void require_all(const char* op, const Tensor& holds, const char* rule) {
  const onnx::Untraced check;
  require(all(holds).item<bool>(), "{}: {}", op, rule);
}

const Tensor& parameter_of(const char* op, const ProbsOrLogits& given) {
  require(given.probs.defined() != given.logits.defined(), "{}: give either probs or logits", op);
  const Tensor& parameter = given.probs.defined() ? given.probs : given.logits;
  require(is_floating_point(parameter.dtype()), "{}: the parameter must be floating-point, but is {}", op,
          parameter.dtype());
  return parameter;
}

/// Keeps the logarithms of 0 and 1 - 1 finite.
Tensor clamped(const Tensor& probs) {
  const double eps =
      probs.dtype() == DType::Float64 ? std::numeric_limits<double>::epsilon() : std::numeric_limits<float>::epsilon();
  return clamp(probs.to(widened(probs.dtype())), eps, 1 - eps);
}

Tensor constant_like(double value, const Tensor& other) { return tensor(value, {.dtype = other.dtype()}); }

Tensor bernoulli_loss(const Tensor& logits, const Tensor& target) {
  const Shape shape = broadcast_shapes("Bernoulli", logits.shape(), target.shape());
  return binary_cross_entropy_with_logits(logits.expand(shape), target.type_as(logits).expand(shape),
                                          {.reduction = "none"});
}

/// A term p * log(p / q) of a divergence, from the logarithm.
Tensor weighted(const Tensor& p, const Tensor& q, const Tensor& log_ratio) {
  return (p * log_ratio).masked_fill(q == 0, kInfinity).masked_fill(p == 0, 0);
}

}  // namespace

Normal::Normal(const Tensor& mean, const Tensor& deviation, const NormalOptions& options)
    : validates_(options.validate_args) {
  require(is_floating_point(mean.dtype()) && is_floating_point(deviation.dtype()),
          "Normal: loc and scale must be floating-point, but are {} and {}", mean.dtype(), deviation.dtype());
  const Shape shape = broadcast_shapes("Normal", mean.shape(), deviation.shape());
  loc = mean.expand(shape);
  scale = deviation.expand(shape);
  if (!validates_) return;
  require_all("Normal", ~isnan(mean), "loc must not hold NaN");
  require_all("Normal", deviation > 0, "scale must be positive");
}

Normal::Normal(const Tensor& mean, double deviation, const NormalOptions& options)
    : Normal(mean, constant_like(deviation, mean), options) {}
Normal::Normal(double mean, const Tensor& deviation, const NormalOptions& options)
    : Normal(constant_like(mean, deviation), deviation, options) {}
Normal::Normal(double mean, double deviation, const NormalOptions& options)
    : Normal(tensor(mean), tensor(deviation), options) {}

Tensor Normal::sample(const Shape& sample_shape) const {
  const NoGradGuard no_grad;
  return rsample(sample_shape);
}

Tensor Normal::rsample(const Shape& sample_shape) const {
  return randn(join(sample_shape, batch_shape()), {.dtype = loc.dtype()}) * scale + loc;
}

Tensor Normal::log_prob(const Tensor& value) const {
  if (validates_) require_all("Normal::log_prob", ~isnan(value), "the value must not hold NaN");
  return square((value - loc) / scale) * -0.5 - log(scale) - kLogRootTwoPi;
}

Tensor Normal::entropy() const { return log(scale) + (0.5 + kLogRootTwoPi); }
Tensor Normal::cdf(const Tensor& value) const { return (erf((value - loc) / scale / std::numbers::sqrt2) + 1) * 0.5; }
Tensor Normal::icdf(const Tensor& value) const { return erfinv(value * 2 - 1) * std::numbers::sqrt2 * scale + loc; }
Tensor Normal::variance() const { return square(scale); }

Categorical::Categorical(const ProbsOrLogits& given) : normalized_(given) {
  const Tensor& parameter = parameter_of("Categorical", given);
  require(parameter.dim() >= 1 && parameter.size(-1) >= 1,
          "Categorical: the last dimension must hold at least one class, but the shape is {}", parameter.shape());
  if (given.probs.defined()) {
    normalized_.probs = parameter / sum(parameter, -1, {.keepdim = true});
    if (given.validate_args)
      require_all("Categorical", normalized_.probs >= 0, "probs must be finite, not negative, and not all zero");
  } else {
    normalized_.logits = log_softmax(parameter, -1);
    if (given.validate_args)
      require_all("Categorical", ~isnan(normalized_.logits), "logits must not hold NaN or +inf, or be all -inf");
  }
}

Shape Categorical::batch_shape() const {
  const Shape shape = parameter_of("Categorical", normalized_).shape();
  return shape.slice(0, shape.size() - 1);
}

Tensor Categorical::probs() const { return normalized_.probs.defined() ? normalized_.probs : exp(normalized_.logits); }
Tensor Categorical::logits() const {
  return normalized_.logits.defined() ? normalized_.logits : log(clamped(normalized_.probs));
}
Tensor Categorical::mode() const { return argmax(parameter_of("Categorical", normalized_), -1); }

Tensor Categorical::sample(const Shape& sample_shape) const {
  const NoGradGuard no_grad;
  const Shape shape = join(sample_shape, batch_shape());
  check_shape("Categorical::sample", shape);
  if (shape.numel() == 0) return empty(shape, {.dtype = DType::Int64});
  const Tensor weights = probs();
  return multinomial(weights.reshape({-1, weights.size(-1)}), sample_shape.numel(), {.replacement = true})
      .t()
      .reshape(shape);
}

Tensor Categorical::log_prob(const Tensor& value) const {
  const Tensor all_classes = logits();
  const int64_t classes = all_classes.size(-1);
  const Tensor index = value.to(DType::Int64);
  if (normalized_.validate_args) {
    const onnx::Untraced check;
    require(all((index == value) & (index >= 0) & (index < classes)).item<bool>(),
            "Categorical::log_prob: each value must be a whole number from 0 to {}", classes - 1);
  }
  const Shape shape = broadcast_shapes("Categorical::log_prob", value.shape(), batch_shape());
  return gather(all_classes.expand(join(shape, {classes})), -1, index.expand(shape).unsqueeze(-1)).squeeze(-1);
}

Tensor Categorical::entropy() const {
  // A masked class has the logit -inf, which 0 must not multiply.
  const Tensor logarithms = logits();
  return -sum(masked_fill(logarithms, isinf(logarithms), 0) * probs(), -1);
}

Bernoulli::Bernoulli(ProbsOrLogits given) : given_(std::move(given)) {
  const Tensor& parameter = parameter_of("Bernoulli", given_);
  if (!given_.validate_args) return;
  if (given_.probs.defined())
    require_all("Bernoulli", (parameter >= 0) & (parameter <= 1), "probs must be from 0 to 1");
  if (given_.logits.defined()) require_all("Bernoulli", ~isnan(parameter), "logits must not hold NaN");
}

Shape Bernoulli::batch_shape() const { return parameter_of("Bernoulli", given_).shape(); }
Tensor Bernoulli::probs() const { return given_.probs.defined() ? given_.probs : sigmoid(given_.logits); }
Tensor Bernoulli::logits() const { return given_.logits.defined() ? given_.logits : logit(clamped(given_.probs)); }
Tensor Bernoulli::sample(const Shape& sample_shape) const {
  // In bfloat16, the sigmoid of a logit of 7 is 1.
  const DType dtype = parameter_of("Bernoulli", given_).dtype();
  const Tensor p = given_.probs.defined() ? given_.probs : sigmoid(given_.logits.to(widened(dtype)));
  return bernoulli(p.expand(join(sample_shape, batch_shape()))).to(dtype);
}

Tensor Bernoulli::log_prob(const Tensor& value) const {
  if (given_.validate_args)
    require_all("Bernoulli::log_prob", (value == 0) | (value == 1), "each value must be 0 or 1");
  return -bernoulli_loss(logits(), value);
}

Tensor Bernoulli::entropy() const { return bernoulli_loss(logits(), probs()); }

Tensor Bernoulli::variance() const {
  const Tensor p = probs();
  return p * (1 - p);
}

Tensor kl_divergence(const Normal& p, const Normal& q) {
  const Tensor ratio = square(p.scale / q.scale);
  return (square((p.loc - q.loc) / q.scale) + ratio - 1 - log(ratio)) * 0.5;
}

Tensor kl_divergence(const Categorical& p, const Categorical& q) {
  const Tensor own = p.probs();
  const Tensor other = q.probs();
  require(own.size(-1) == other.size(-1), "kl_divergence: the distributions have {} and {} classes", own.size(-1),
          other.size(-1));
  // Infinite logarithms would spoil the gradients of the other classes.
  return sum(weighted(own, other, masked_fill(p.logits() - q.logits(), (own == 0) | (other == 0), 0)), -1);
}

Tensor kl_divergence(const Bernoulli& p, const Bernoulli& q) {
  const Tensor own = p.probs();
  const Tensor other = q.probs();
  return weighted(own, other, softplus(-q.logits()) - softplus(-p.logits())) +
         weighted(1 - own, 1 - other, softplus(q.logits()) - softplus(p.logits()));
}

}  // namespace kiln::distributions
