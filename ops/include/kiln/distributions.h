#pragma once

#include <kiln/tensor.h>

/// Probability distributions, as in `torch.distributions`. A sample has the shape `sample_shape` followed by
/// `batch_shape()`. Parameters and values outside their range throw, unless `validate_args` is false.
namespace kiln::distributions {

struct NormalOptions {
  bool validate_args = true;
};

class Normal {
 public:
  /// Tensors or numbers, which broadcast.
  Normal(const Tensor& mean, const Tensor& deviation, const NormalOptions& options = {});
  Normal(const Tensor& mean, double deviation, const NormalOptions& options = {});
  Normal(double mean, const Tensor& deviation, const NormalOptions& options = {});
  Normal(double mean, double deviation, const NormalOptions& options = {});

  Shape batch_shape() const { return loc.shape(); }
  Tensor sample(const Shape& sample_shape = {}) const;
  /// A sample through which gradients reach the parameters.
  Tensor rsample(const Shape& sample_shape = {}) const;
  Tensor log_prob(const Tensor& value) const;
  Tensor entropy() const;
  Tensor cdf(const Tensor& value) const;
  Tensor icdf(const Tensor& value) const;
  Tensor mean() const { return loc; }
  Tensor mode() const { return loc; }
  Tensor stddev() const { return scale; }
  Tensor variance() const;

  Tensor loc;
  Tensor scale;

 private:
  bool validates_;
};

/// Give one of the two tensors.
struct ProbsOrLogits {
  Tensor probs;
  Tensor logits;
  bool validate_args = true;
};

/// The last dimension of the parameter holds the classes. It need not be normalized.
class Categorical {
 public:
  explicit Categorical(const ProbsOrLogits& given);
  explicit Categorical(const Tensor& weights) : Categorical({.probs = weights}) {}

  Shape batch_shape() const;
  /// int64.
  Tensor sample(const Shape& sample_shape = {}) const;
  Tensor log_prob(const Tensor& value) const;
  Tensor entropy() const;
  Tensor mode() const;
  Tensor probs() const;
  Tensor logits() const;

 private:
  ProbsOrLogits normalized_;
};

class Bernoulli {
 public:
  explicit Bernoulli(ProbsOrLogits given);
  explicit Bernoulli(const Tensor& chances) : Bernoulli({.probs = chances}) {}

  Shape batch_shape() const;
  /// 0 or 1, in the parameter's type.
  Tensor sample(const Shape& sample_shape = {}) const;
  Tensor log_prob(const Tensor& value) const;
  Tensor entropy() const;
  Tensor mean() const { return probs(); }
  Tensor variance() const;
  Tensor probs() const;
  Tensor logits() const;

 private:
  ProbsOrLogits given_;
};

Tensor kl_divergence(const Normal& p, const Normal& q);
Tensor kl_divergence(const Categorical& p, const Categorical& q);
Tensor kl_divergence(const Bernoulli& p, const Bernoulli& q);

}  // namespace kiln::distributions
