#include <kiln/ops/batch_norm.h>

#include "array_math.h"
#include "batch_norm/kernels.h"
#include "derived.h"
#include "dispatch.h"
#include "elementwise.h"
#include "fusion/chain.h"
#include "kernels/arguments.h"
#include "recorder.h"
#include "reference_check.h"

namespace kiln {
namespace {

using batch_norm_kernels::Kernel;
using batch_norm_kernels::Problem;

constexpr const char* kOp = "batch_norm";

const Kernel* choose(const Problem& problem) {
  if (!is_accelerated(problem.x)) return &batch_norm_kernels::kReference;
  const bool fused = fusion::may_defer(problem.x) || problem.sum_over_ranks != nullptr;
  return fused ? &batch_norm_kernels::kFused : &batch_norm_kernels::kOneDnn;
}

Array per_channel(const Array& x, std::string_view name, const Tensor& tensor) {
  Array array = optional_array(tensor);
  require_per_channel(kOp, x, name, array, x.shape[1]);
  return array;
}

void update(const Array& running, const Array& batch, double momentum, double correction) {
  if (!running.defined()) return;
  dispatch_float(running.dtype, [&]<class T> {
    map<T, T, T>(
        running, [=](T old, T now) { return static_cast<T>(((1 - momentum) * old) + (momentum * correction * now)); },
        running, batch);
  });
}

}  // namespace

Tensor batch_norm(Tensor input, const Tensor& running_mean, const Tensor& running_var, const Tensor& weight,
                  const Tensor& bias, const BatchNormOptions& options) {
  if (reference_check::applies(input)) {
    return reference_check::run(kOp, {input, weight, bias, running_mean, running_var},
                                [&](const auto& x) { return batch_norm(x[0], x[3], x[4], x[1], x[2], options); });
  }
  autograd::Recorder record(kOp, {&input, &weight, &bias});
  Array x = take(kOp, std::move(input));
  require_floating(kOp, x);
  require(x.rank() >= 2, "batch_norm: the input must be [N, C, ...], but has shape {}", x.shape);
  require(options.eps >= 0, "batch_norm: eps must not be negative, but is {}", options.eps);
  require(running_mean.defined() == running_var.defined(),
          "batch_norm: running_mean and running_var must both be given, or neither");
  require(options.training || running_mean.defined(),
          "batch_norm: outside training it needs running_mean and running_var");
  const Array means = per_channel(x, "running_mean", running_mean);
  const Array variances = per_channel(x, "running_var", running_var);
  // The running statistics are copied for backward, because a later call in training changes them.
  const auto statistic = [&](const Array& running) {
    if (options.training) return Array::empty({x.shape[1]}, x.dtype);
    return record.active() ? clone(running) : to_contiguous(running);
  };
  const auto or_filled = [&](const Array& array, double value) {
    if (array.defined()) return to_contiguous(array);
    return *derived::get_if(!options.training, {means}, cache::Signature(value),
                            [&] { return filled({x.shape[1]}, value, x.dtype); });
  };
  Problem problem{.weight = or_filled(per_channel(x, "weight", weight), 1),
                  .bias = or_filled(per_channel(x, "bias", bias), 0),
                  .mean = statistic(means),
                  .variance = statistic(variances),
                  .training = options.training,
                  .eps = options.eps,
                  .sum_over_ranks = options.training ? options.sum_over_ranks : nullptr};
  problem.x = to_channels_last(std::exchange(x, {}));

  const Kernel* kernel = choose(problem);
  auto [y, population] = kernel->forward(problem);
  if (options.training && population > 0) {
    require(population > 1, "batch_norm: training needs more than 1 value for each channel, but the input has shape {}",
            y.shape);
    update(means, problem.mean, options.momentum, 1);
    update(variances, problem.variance, options.momentum, population / (population - 1));
  }

  record.save({problem.x, problem.weight, problem.mean, problem.variance});
  return record.finish(std::move(y), [kernel, options, sum = problem.sum_over_ranks](autograd::Backward& pass) {
    const Problem saved{pass.saved(0), pass.saved(1),    {},          pass.saved(2),
                        pass.saved(3), options.training, options.eps, sum};
    auto gradients = kernel->backward(saved, std::move(pass.grad()), pass.needs(0));
    pass.set(0, std::move(gradients.input));
    pass.set(1, std::move(gradients.weight));
    pass.set(2, std::move(gradients.bias));
  });
}

}  // namespace kiln
