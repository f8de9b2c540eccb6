#pragma once

#include <kiln/nn/module.h>
#include <kiln/ops/batch_norm.h>
#include <kiln/ops/lrn.h>

namespace kiln::nn {

struct BatchNormOptions {
  double eps = 1e-5;
  /// With std::nullopt, the running statistics are the plain average over all batches.
  std::optional<double> momentum = 0.1;
  bool affine = true;
  bool track_running_stats = true;
};

template <int Rank>
class BatchNorm : public Module {
 public:
  explicit BatchNorm(int64_t num_features, const BatchNormOptions& options = {});
  BatchNorm(BatchNorm&&) = default;
  BatchNorm& operator=(BatchNorm&& other) noexcept {
    assign(*this, other, &BatchNorm::options_, &BatchNorm::sum_over_ranks_);
    return *this;
  }
  Tensor forward(Tensor input) override;
  const BatchNormOptions& options() const { return options_; }
  /// distributed::DataParallel calls this for `sync_batch_norm`. Null undoes it.
  void synchronize(SumOverRanks sum) { sum_over_ranks_ = sum; }

  // Undefined where the options leave them out.
  Tensor& weight;
  Tensor& bias;
  Tensor& running_mean;
  Tensor& running_var;
  Tensor& num_batches_tracked;

 private:
  BatchNormOptions options_;
  SumOverRanks sum_over_ranks_ = nullptr;
};

using BatchNorm1d = BatchNorm<1>;
using BatchNorm2d = BatchNorm<2>;
using BatchNorm3d = BatchNorm<3>;

struct LayerNormOptions {
  double eps = 1e-5;
  bool elementwise_affine = true;
  bool bias = true;
};

class LayerNorm : public Module {
 public:
  explicit LayerNorm(const IntOrList& normalized_shape, const LayerNormOptions& options = {});
  LayerNorm(LayerNorm&&) = default;
  LayerNorm& operator=(LayerNorm&& other) noexcept {
    assign(*this, other, &LayerNorm::normalized_shape_, &LayerNorm::eps_);
    return *this;
  }
  Tensor forward(Tensor input) override;

  // Undefined where the options leave them out.
  Tensor& weight;
  Tensor& bias;

 private:
  Shape normalized_shape_;
  double eps_;
};

struct GroupNormOptions {
  double eps = 1e-5;
  bool affine = true;
};

class GroupNorm : public Module {
 public:
  GroupNorm(int64_t num_groups, int64_t num_channels, const GroupNormOptions& options = {});
  GroupNorm(GroupNorm&&) = default;
  GroupNorm& operator=(GroupNorm&& other) noexcept {
    assign(*this, other, &GroupNorm::num_groups_, &GroupNorm::eps_);
    return *this;
  }
  Tensor forward(Tensor input) override;

  // Undefined unless affine.
  Tensor& weight;
  Tensor& bias;

 private:
  int64_t num_groups_;
  double eps_;
};

struct RMSNormOptions {
  std::optional<double> eps;  ///< If empty, the machine epsilon of the input's type.
  bool elementwise_affine = true;
};

class RMSNorm : public Module {
 public:
  explicit RMSNorm(const IntOrList& normalized_shape, const RMSNormOptions& options = {});
  RMSNorm(RMSNorm&&) = default;
  RMSNorm& operator=(RMSNorm&& other) noexcept {
    assign(*this, other, &RMSNorm::normalized_shape_, &RMSNorm::eps_);
    return *this;
  }
  Tensor forward(Tensor input) override;

  Tensor& weight;  ///< Undefined unless affine.

 private:
  Shape normalized_shape_;
  std::optional<double> eps_;
};

struct InstanceNormOptions {
  double eps = 1e-5;
  double momentum = 0.1;
  bool affine = false;
  bool track_running_stats = false;
};

template <int Rank>
class InstanceNorm : public Module {
 public:
  explicit InstanceNorm(int64_t num_features, const InstanceNormOptions& options = {});
  InstanceNorm(InstanceNorm&&) = default;
  InstanceNorm& operator=(InstanceNorm&& other) noexcept {
    assign(*this, other, &InstanceNorm::options_);
    return *this;
  }
  Tensor forward(Tensor input) override;

  // Undefined where the options leave them out.
  Tensor& weight;
  Tensor& bias;
  Tensor& running_mean;
  Tensor& running_var;
  Tensor& num_batches_tracked;  ///< It stays 0, as in PyTorch.

 private:
  InstanceNormOptions options_;
};

using InstanceNorm1d = InstanceNorm<1>;
using InstanceNorm2d = InstanceNorm<2>;
using InstanceNorm3d = InstanceNorm<3>;

class LocalResponseNorm : public Module {
 public:
  explicit LocalResponseNorm(int64_t size, const LocalResponseNormOptions& options = {});
  Tensor forward(Tensor input) override { return local_response_norm(std::move(input), size_, options_); }

 private:
  int64_t size_;
  LocalResponseNormOptions options_;
};

}  // namespace kiln::nn
