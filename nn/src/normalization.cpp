#include <kiln/nn/normalization.h>
#include <kiln/ops/batch_norm.h>
#include <kiln/ops/normalization.h>
#include <kiln/recompute.h>

#include "array_math.h"
#include "tensor_arrays.h"

namespace kiln::nn {
namespace {

Tensor filled_if(bool wanted, const Shape& shape, int value, DType dtype = DType::Float32) {
  check_shape("normalization layer", shape);
  return wanted ? wrap(filled(shape, value, dtype)) : Tensor();
}

}  // namespace

template <int Rank>
BatchNorm<Rank>::BatchNorm(int64_t num_features, const BatchNormOptions& options)
    : weight(add_parameter("weight", filled_if(options.affine, {num_features}, 1))),
      bias(add_parameter("bias", filled_if(options.affine, {num_features}, 0))),
      running_mean(add_buffer("running_mean", filled_if(options.track_running_stats, {num_features}, 0))),
      running_var(add_buffer("running_var", filled_if(options.track_running_stats, {num_features}, 1))),
      num_batches_tracked(
          add_buffer("num_batches_tracked", filled_if(options.track_running_stats, {}, 0, DType::Int64))),
      options_(options) {
  cloneable<BatchNorm>(num_features, options);
}

template <int Rank>
Tensor BatchNorm<Rank>::forward(Tensor input) {
  require(input.dim() == Rank + 2 || (Rank == 1 && input.dim() == 2),
          "BatchNorm{}d: the input must have {}{} dimensions, but has shape {}", Rank, Rank == 1 ? "2 or " : "",
          Rank + 2, input.shape());
  const bool counts = is_training() && num_batches_tracked.defined() && !autograd::is_recomputing();
  const int64_t batches = counts ? num_batches_tracked.item<int64_t>() + 1 : 1;
  Tensor output = batch_norm(std::move(input), running_mean, running_var, weight, bias,
                             {.training = is_training() || !running_mean.defined(),
                              .momentum = options_.momentum.value_or(1 / static_cast<double>(batches)),
                              .eps = options_.eps,
                              .sum_over_ranks = is_training() ? sum_over_ranks_ : nullptr});
  if (counts) num_batches_tracked.fill_(batches);
  return output;
}

template class BatchNorm<1>;
template class BatchNorm<2>;
template class BatchNorm<3>;

LayerNorm::LayerNorm(const IntOrList& normalized_shape, const LayerNormOptions& options)
    : weight(add_parameter("weight", filled_if(options.elementwise_affine, normalized_shape, 1))),
      bias(add_parameter("bias", filled_if(options.elementwise_affine && options.bias, normalized_shape, 0))),
      normalized_shape_(normalized_shape),
      eps_(options.eps) {
  cloneable<LayerNorm>(normalized_shape, options);
}

Tensor LayerNorm::forward(Tensor input) { return layer_norm(input, normalized_shape_, weight, bias, {eps_}); }

GroupNorm::GroupNorm(int64_t num_groups, int64_t num_channels, const GroupNormOptions& options)
    : weight(add_parameter("weight", filled_if(options.affine, {num_channels}, 1))),
      bias(add_parameter("bias", filled_if(options.affine, {num_channels}, 0))),
      num_groups_(num_groups),
      eps_(options.eps) {
  require(num_groups >= 1 && num_channels % num_groups == 0,
          "GroupNorm: num_groups must be positive and divide num_channels, but they are {} and {}", num_groups,
          num_channels);
  cloneable<GroupNorm>(num_groups, num_channels, options);
}

Tensor GroupNorm::forward(Tensor input) { return group_norm(input, num_groups_, weight, bias, {eps_}); }

RMSNorm::RMSNorm(const IntOrList& normalized_shape, const RMSNormOptions& options)
    : weight(add_parameter("weight", filled_if(options.elementwise_affine, normalized_shape, 1))),
      normalized_shape_(normalized_shape),
      eps_(options.eps) {
  cloneable<RMSNorm>(normalized_shape, options);
}

Tensor RMSNorm::forward(Tensor input) { return rms_norm(input, normalized_shape_, weight, {eps_}); }

template <int Rank>
InstanceNorm<Rank>::InstanceNorm(int64_t num_features, const InstanceNormOptions& options)
    : weight(add_parameter("weight", filled_if(options.affine, {num_features}, 1))),
      bias(add_parameter("bias", filled_if(options.affine, {num_features}, 0))),
      running_mean(add_buffer("running_mean", filled_if(options.track_running_stats, {num_features}, 0))),
      running_var(add_buffer("running_var", filled_if(options.track_running_stats, {num_features}, 1))),
      num_batches_tracked(
          add_buffer("num_batches_tracked", filled_if(options.track_running_stats, {}, 0, DType::Int64))),
      options_(options) {
  cloneable<InstanceNorm>(num_features, options);
}

template <int Rank>
Tensor InstanceNorm<Rank>::forward(Tensor input) {
  const bool has_batch = input.dim() == Rank + 2;
  require(has_batch || input.dim() == Rank + 1,
          "InstanceNorm{}d: the input must have {} or {} dimensions, but has shape {}", Rank, Rank + 1, Rank + 2,
          input.shape());
  const Tensor output = instance_norm(has_batch ? input : input.unsqueeze(0), running_mean, running_var, weight, bias,
                                      {is_training() || !running_mean.defined(), options_.momentum, options_.eps});
  return has_batch ? output : output.squeeze(0);
}

template class InstanceNorm<1>;
template class InstanceNorm<2>;
template class InstanceNorm<3>;

LocalResponseNorm::LocalResponseNorm(int64_t size, const LocalResponseNormOptions& options)
    : size_(size), options_(options) {
  cloneable<LocalResponseNorm>(size, options);
}

}  // namespace kiln::nn
