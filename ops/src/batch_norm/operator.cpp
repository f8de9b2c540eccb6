#include <kiln/ops/arithmetic.h>
#include <kiln/ops/batch_norm.h>
#include <kiln/ops/reduction.h>
#include <kiln/recompute.h>
#include <numeric>

#include "array_math.h"
#include "batch_norm/kernels.h"
#include "derived.h"
#include "dispatch.h"
#include "elementwise/program.h"
#include "fusion/chain.h"
#include "kernels/arguments.h"
#include "kernels/in_float32.h"
#include "linear_map.h"

namespace kiln {
namespace {

using namespace autograd;
using batch_norm_kernels::Kernel;
using batch_norm_kernels::Problem;

constexpr const char* kOp = "batch_norm";

const Kernel* choose(const Problem& problem) {
  if (!is_accelerated(problem.x)) return &batch_norm_kernels::kReference;
  const bool fused = fusion::may_defer(problem.x) || problem.sum_over_ranks != nullptr;
  return fused ? &batch_norm_kernels::kFused : &batch_norm_kernels::kOneDnn;
}

void update(const Array& running, const Array& batch, double momentum, double correction) {
  if (!running.defined()) return;
  using elementwise::X;
  const std::array<elementwise::Argument, 4> inputs{running, batch, 1 - momentum, momentum * correction};
  elementwise::compiled([](X old, X now, X kept, X share) {
    return (kept * old) + (share * now);
  }).run(DType::Float64, running, inputs);
}

/// Its own transpose, since every rank gets the same sum.
struct OverRanks {
  Array apply(const Array& x) const {
    const Array sums = Array::empty(x.shape, DType::Float64);
    copy(sums, x);
    sum({sums.write<double>(), static_cast<size_t>(sums.numel())});
    return to_dtype(sums, x.dtype);
  }
  Array transposed(const Array& dy, const Shape& /*input*/) const { return apply(dy); }

  SumOverRanks sum;
};

/// Its inputs are x, the weight, the bias, and the running mean and variance.
struct BatchNorm final : Operator {
  explicit BatchNorm(const BatchNormOptions& given) : Operator(kOp, Kind::Fast), options(given) {
    if (!options.training) options.sum_over_ranks = nullptr;
  }

  bool takes_bfloat16(size_t index, const Array& input) const override {
    return index == 0 && fusion::may_defer(input);
  }

  Array forward(Forward& call) override {
    const Shape channels{call.input(0).shape[1]};
    const DType dtype = widened(call.input(0).dtype);
    // The running statistics are copied for backward, because a later call in training changes them.
    const auto statistic = [&](const Array& running) {
      if (options.training) return Array::empty(channels, dtype);
      return call.records() ? clone(running) : to_contiguous(running);
    };
    const auto or_filled = [&](const Array& array, double value) {
      if (array.defined()) return to_contiguous(array);
      return *derived::get_if(!options.training, {call.input(3)}, cache::Signature(value),
                              [&] { return filled(channels, value, dtype); });
    };
    const Problem problem{to_channels_last(call.take(0)),
                          or_filled(call.input(1), 1),
                          or_filled(call.input(2), 0),
                          statistic(call.input(3)),
                          statistic(call.input(4)),
                          options.training,
                          options.eps,
                          options.sum_over_ranks};
    kernel = choose(problem);
    auto [y, pixels] = kernel->forward(problem);
    population = pixels;
    if (options.training && population > 0) {
      require(population > 1,
              "batch_norm: training needs more than 1 value for each channel, but the input has shape {}", y.shape);
      if (!is_recomputing()) {
        update(call.input(3), problem.mean, options.momentum, 1);
        update(call.input(4), problem.variance, options.momentum, population / (population - 1));
      }
    }
    call.save_input(0, problem.x);
    call.save_input(1, problem.weight);
    call.save_extra(0, problem.mean);
    call.save_extra(1, problem.variance);
    return std::move(y);
  }

  void backward(Backward& pass) const override {
    const Problem saved{pass.input(0), pass.input(1),    {},          pass.extra(0),
                        pass.extra(1), options.training, options.eps, options.sum_over_ranks};
    auto gradients = kernel->backward(saved, pass.take_grad(), pass.needs(0));
    pass.set(0, std::move(gradients.input));
    pass.set(1, std::move(gradients.weight));
    pass.set(2, std::move(gradients.bias));
  }

  void vjp(Backward& pass) const override {
    if (options.training && population == 0) {
      for (size_t i = 0; i < 3; ++i) pass.set_zero(i);
      return;
    }
    // With the channels last, their values broadcast.
    const Tensor x = pass.tracked_input(0).transpose(1, -1);
    const Tensor dy = pass.tracked_grad().to(widened(x.dtype())).transpose(1, -1);
    Shape pixels = Shape::filled(x.dim() - 1, 0);
    std::iota(pixels.begin(), pixels.end(), 0);
    const auto average = [&](const Tensor& values) {
      const Tensor own = sum(values, pixels);
      return (options.sum_over_ranks != nullptr ? call(Linear(kOp, OverRanks{options.sum_over_ranks}), own) : own) /
             population;
    };
    Tensor centred = x - wrap(pass.extra(0));
    if (options.training) centred = centred - average(centred);
    const Tensor inverse = 1 / sqrt((options.training ? average(pow(centred, 2)) : wrap(pass.extra(1))) + options.eps);
    const Tensor normal = centred * inverse;
    const Tensor products = dy * normal;
    if (pass.needs(0)) {
      const Tensor rest = options.training ? dy - average(dy) - normal * average(products) : dy;
      pass.set(0, (rest * (inverse * pass.tracked_input(1))).transpose(1, -1));
    }
    pass.set(1, products);
    pass.set(2, dy);
  }

  onnx::Value to_onnx(onnx::Call& c) const override {
    const Shape channels{c.shape(0)[1]};
    const DType dtype = c.input(0).dtype;
    onnx::Value means = c.input(3);
    onnx::Value variances = c.input(4);
    if (options.training) {
      Shape pixels = Shape::filled(c.shape(0).size(), 0);
      std::iota(pixels.begin(), pixels.end(), 0);
      pixels.erase(1);
      means = c.value_of(mean(c.tensors()[0], pixels));
      variances = c.value_of(var(c.tensors()[0], pixels, {.correction = 0}));
    }
    return c.node("BatchNormalization",
                  {c.input(0), c.input(1).defined() ? c.input(1) : c.filled(channels, 1, dtype),
                   c.input(2).defined() ? c.input(2) : c.filled(channels, 0, dtype), means, variances},
                  {{"epsilon", options.eps}});
  }

  bool is_training() const override { return options.training; }

  BatchNormOptions options;
  const Kernel* kernel = nullptr;
  double population = 0;
};

}  // namespace

Tensor batch_norm(Tensor input, const Tensor& running_mean, const Tensor& running_var, const Tensor& weight,
                  const Tensor& bias, const BatchNormOptions& options) {
  const Array& x = array_of(kOp, input);
  require_floating(kOp, x);
  require(x.rank() >= 2, "batch_norm: the input must be [N, C, ...], but has shape {}", x.shape);
  require(options.eps >= 0, "batch_norm: eps must not be negative, but is {}", options.eps);
  require(running_mean.defined() == running_var.defined(),
          "batch_norm: running_mean and running_var must both be given, or neither");
  require(options.training || running_mean.defined(),
          "batch_norm: outside training it needs running_mean and running_var");
  require_per_channel(kOp, x, "running_mean", optional_array(running_mean), x.shape[1]);
  require_per_channel(kOp, x, "running_var", optional_array(running_var), x.shape[1]);
  require_per_channel(kOp, x, "weight", optional_array(weight), x.shape[1]);
  require_per_channel(kOp, x, "bias", optional_array(bias), x.shape[1]);
  if (options.training && running_mean.defined())
    onnx::refuse(kOp, "updates its running statistics, and an ONNX model keeps no state between calls");
  if (options.training && (is_bfloat16(running_mean) || is_bfloat16(running_var))) {
    const std::array wide{running_mean.detach().to(DType::Float32), running_var.detach().to(DType::Float32)};
    Tensor y = batch_norm(std::move(input), wide[0], wide[1], weight, bias, options);
    running_mean.detach().copy_(wide[0]);
    running_var.detach().copy_(wide[1]);
    return y;
  }
  const auto constant = [](const Tensor& t) { return t.defined() && t.requires_grad() ? t.detach() : t; };
  return call(BatchNorm(options), std::move(input), weight, bias, constant(running_mean), constant(running_var));
}

}  // namespace kiln
