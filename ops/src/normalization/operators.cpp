#include <kiln/ops/arithmetic.h>
#include <kiln/ops/batch_norm.h>
#include <kiln/ops/normalization.h>
#include <kiln/ops/reduction.h>
#include <kiln/recompute.h>

#include <cfloat>
#include <numeric>

#include "array_math.h"
#include "kernels/arguments.h"
#include "kernels/choice.h"
#include "normalization/kernels.h"
#include "operator.h"

namespace kiln {
namespace {

using namespace autograd;
using normalization::Kept;
using normalization::Problem;

/// Its inputs are x, the weight and the bias.
struct Norm final : Operator {
  Norm(const char* op, const Problem& problem, const Shape& of_weight)
      : Operator(op, Kind::Fast), p(problem), weight_shape(of_weight) {}

  bool takes_bfloat16(size_t index, const Array& input) const override {
    return index == 0 && is_accelerated(input) && !prefers_onednn();
  }

  Array forward(Forward& call) override {
    if (!is_accelerated(call.input(0))) return {};
    // oneDNN's backward pass of group norm makes one float32 sum of a group, and one of a channel.
    const bool is_short = p.has_groups && std::max(p.width(), p.shape[0] * p.shape[2]) <= kMostFloat32Terms;
    kernel = p.has_groups ? &normalization::kChannelwise : &normalization::kRows;
    if (prefers_onednn() && (is_short || !p.has_groups)) kernel = &normalization::kOneDnn;
    Kept kept{call.input(0), call.input(1).defined() ? to_contiguous(call.input(1)) : filled(weight_shape, 1)};
    Array y = kernel->forward(p, kept, to_contiguous(call.input(2)));
    call.save_input(0, kept.x);
    call.save_input(1, kept.scale);
    call.save_extra(0, kept.means);
    call.save_extra(1, kept.spreads);
    return y;
  }

  Tensor composite(const Tensors& x) const override { return normalized(x, DType::Float64); }

  void backward(Backward& pass) const override {
    auto [dx, dscale, dshift] = kernel->backward(p, {pass.input(0), pass.input(1), pass.extra(0), pass.extra(1)},
                                                 pass.take_grad(), pass.needs(0));
    pass.set(0, std::move(dx));
    if (pass.needs(1)) pass.set(1, sum_to(dscale, {weight_shape.numel()}).reshape(weight_shape));
    if (pass.needs(2)) pass.set(2, sum_to(dshift, {weight_shape.numel()}).reshape(weight_shape));
  }

  void vjp(Backward& pass) const override {
    const Tensor dy = pass.tracked_grad();
    pass.set(2, p.has_groups ? dy.transpose(1, -1) : dy);
    // A kernel has run, so the rows are within the range of float32.
    pass.differentiate([&](const Tensors& x) { return normalized(x, DType::Float32); }, dy);
  }

  onnx::Value to_onnx(onnx::Call& c) const override {
    const DType dtype = c.input(0).dtype;
    if (p.is_rms || dtype != DType::Float32) return c.value_of(normalized(c.tensors(), dtype));
    if (!p.has_groups) {
      const onnx::Value scale = c.input(1).defined() ? c.input(1) : c.filled(weight_shape, 1, dtype);
      // ONNX Runtime takes the variance as E[x^2] - E[x]^2, which cancels if the mean is large.
      Shape axes = Shape::filled(weight_shape.size(), 0);
      std::iota(axes.begin(), axes.end(), -axes.size());
      const onnx::Value centred = c.node("Sub", {c.input(0), c.reduce("ReduceMean", c.input(0), axes, true)});
      return c.node("LayerNormalization", {centred, scale, c.input(2)},
                    {{"axis", -weight_shape.size()}, {"epsilon", p.eps}});
    }
    const onnx::Value groups = c.reshape(c.input(0), {p.shape[0], p.groups, p.width()});
    onnx::Value y =
        c.node("InstanceNormalization", {groups, c.filled({p.groups}, 1, dtype), c.filled({p.groups}, 0, dtype)},
               {{"epsilon", p.eps}});
    y = c.reshape(y, c.shape(0));
    const Shape spread = join(weight_shape, Shape::filled(c.shape(0).size() - 2, 1));
    if (c.input(1).defined()) y = c.node("Mul", {y, c.reshape(c.input(1), spread)});
    return c.input(2).defined() ? c.node("Add", {y, c.reshape(c.input(2), spread)}) : y;
  }

  Tensor normalized(const Tensors& x, DType dtype) const {
    Tensor centred = x[0].to(dtype).reshape({x[0].numel() == 0 ? 0 : p.rows(), p.width()});
    // The second round removes the rounding error of the first mean.
    for (int round = 0; round < 2 && !p.is_rms; ++round) centred = centred - mean(centred, 1, {.keepdim = true});
    Tensor y = (centred / sqrt(mean(pow(centred, 2), 1, {.keepdim = true}) + p.eps)).reshape(x[0].shape());
    const Shape spread = p.has_groups ? join(weight_shape, Shape::filled(y.dim() - 2, 1)) : weight_shape;
    if (x[1].defined()) y = std::move(y) * x[1].reshape(spread);
    if (x[2].defined()) y = std::move(y) + x[2].reshape(spread);
    return y.to(x[0].dtype());
  }

  Problem p;
  Shape weight_shape;
  const normalization::Kernel* kernel = nullptr;
};

Tensor over_last_axes(const char* op, const Tensor& input, const Shape& normalized_shape, const Tensor& weight,
                      const Tensor& bias, double eps, bool is_rms) {
  const Array& x = array_of(op, input);
  require_floating(op, x);
  const int64_t leading = x.rank() - normalized_shape.size();
  require(!normalized_shape.empty() && leading >= 0 && x.shape.slice(leading, x.rank()) == normalized_shape,
          "{}: normalized_shape {} must be one or more of the last sizes of the input's shape {}", op, normalized_shape,
          x.shape);
  for (const auto& [name, array] : {std::pair("weight", optional_array(weight)), {"bias", optional_array(bias)}}) {
    require_type_of(op, x, name, array);
    require(!array.defined() || array.shape == normalized_shape, "{}: {} must have shape {}, but has {}", op, name,
            normalized_shape, array.shape);
  }
  const Problem p{false, {x.shape.slice(0, leading).numel(), normalized_shape.numel()}, 1, eps, is_rms};
  return call(Norm(op, p, normalized_shape), input, weight, bias);
}

Tensor over_groups(const char* op, const Tensor& input, int64_t groups, const Tensor& weight, const Tensor& bias,
                   double eps) {
  const Array& x = array_of(op, input);
  const int64_t channels = x.shape[1];
  require_per_channel(op, x, "weight", optional_array(weight), channels);
  require_per_channel(op, x, "bias", optional_array(bias), channels);
  const Problem p{true, {x.shape[0], channels, x.shape.slice(2, x.rank()).numel()}, groups, eps};
  return call(Norm(op, p, {channels}), input, weight, bias);
}

}  // namespace

Tensor layer_norm(const Tensor& input, const IntOrList& normalized_shape, const Tensor& weight, const Tensor& bias,
                  const NormalizationOptions& options) {
  return over_last_axes("layer_norm", input, normalized_shape, weight, bias, options.eps, false);
}

Tensor rms_norm(const Tensor& input, const IntOrList& normalized_shape, const Tensor& weight,
                const RmsNormOptions& options) {
  const double eps = options.eps.value_or(input.dtype() == DType::Float64 ? DBL_EPSILON : FLT_EPSILON);
  return over_last_axes("rms_norm", input, normalized_shape, weight, {}, eps, true);
}

Tensor group_norm(const Tensor& input, int64_t num_groups, const Tensor& weight, const Tensor& bias,
                  const NormalizationOptions& options) {
  constexpr const char* kOp = "group_norm";
  const Array& x = array_of(kOp, input);
  require_floating(kOp, x);
  require(x.rank() >= 2, "group_norm: the input must be [N, C, ...], but has shape {}", x.shape);
  require(num_groups >= 1 && num_groups <= kLargestOption && x.shape[1] % num_groups == 0,
          "group_norm: num_groups must be positive and divide the channels, but is {} for shape {}", num_groups,
          x.shape);
  return over_groups(kOp, input, num_groups, weight, bias, options.eps);
}

Tensor instance_norm(const Tensor& input, const Tensor& running_mean, const Tensor& running_var, const Tensor& weight,
                     const Tensor& bias, const InstanceNormOptions& options) {
  constexpr const char* kOp = "instance_norm";
  const Array& x = array_of(kOp, input);
  require_floating(kOp, x);
  require(x.rank() >= 2, "instance_norm: the input must be [N, C, ...], but has shape {}", x.shape);
  require(running_mean.defined() == running_var.defined(),
          "instance_norm: running_mean and running_var must both be given, or neither");
  require_per_channel(kOp, x, "running_mean", optional_array(running_mean), x.shape[1]);
  require_per_channel(kOp, x, "running_var", optional_array(running_var), x.shape[1]);
  if (!options.use_input_stats) {
    require(running_mean.defined(), "instance_norm: without use_input_stats it needs running_mean and running_var");
    return batch_norm(input, running_mean, running_var, weight, bias, {.eps = options.eps});
  }
  Shape pixels = x.shape.slice(2, x.rank());
  require(pixels.numel() != 1, "instance_norm: it needs more than 1 value in each channel, but the input has shape {}",
          x.shape);
  // Group norm would first make a contiguous input channels-last.
  Tensor y = x.is_contiguous() && !weight.defined() && !bias.defined() && !onnx::is_tracing()
                 ? over_last_axes(kOp, input, pixels, {}, {}, options.eps, false)
                 : over_groups(kOp, input, std::max<int64_t>(x.shape[1], 1), weight, bias, options.eps);
  if (running_mean.defined() && y.numel() > 0 && !is_recomputing()) {
    const NoGradGuard no_grad;
    std::iota(pixels.begin(), pixels.end(), 2);
    const Tensor wide = input.to(widened(x.dtype));
    for (const auto& [running, own] : {std::pair(running_mean, mean(wide, pixels)), {running_var, var(wide, pixels)}}) {
      running.copy_(running * (1 - options.momentum) + mean(own, 0) * options.momentum);
    }
  }
  return y;
}

}  // namespace kiln
