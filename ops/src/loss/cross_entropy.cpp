#include <kiln/ops/arithmetic.h>
#include <kiln/ops/creation.h>
#include <kiln/ops/indexing.h>
#include <kiln/ops/loss.h>
#include <kiln/settings.h>

#include "array_math.h"
#include "elementwise/deferred.h"
#include "kernels/arguments.h"
#include "kernels/in_float32.h"
#include "loss/cross_entropy_kernel.h"
#include "loss/reduce.h"
#include "operator.h"
#include "profile.h"
#include "softmax/reference.h"

namespace kiln {
namespace {

using namespace autograd;

constexpr const char* kOp = "cross_entropy";

const Array& checked_scores(const char* op, const Tensor& input) {
  const Array& scores = array_of(op, input);
  require(is_floating_point(scores.dtype) && scores.rank() > 0,
          "{}: the input must be floating-point of shape [C], [N, C] or [N, C, ...], but is {} of shape {}", op,
          scores.dtype, scores.shape);
  return scores;
}

void check_class_weights(const char* op, const Tensor& weights, const Array& scores) {
  const Array weight = optional_array(weights);
  require(!weight.defined() || (weight.shape == Shape{scores.shape[1]} && widened(weight.dtype) == scores.dtype),
          "{}: weight must be {} of shape [{}], one for each class, but is {} of shape {}", op, scores.dtype,
          scores.shape[1], weight.dtype, weight.shape);
}

/// The class indices as contiguous int64, and how many of them are not ignored.
std::pair<Tensor, int64_t> checked_labels(const char* op, const Tensor& given, const Shape& logits,
                                          int64_t ignore_index) {
  const Array& target = array_of(op, given);
  Shape positions = logits;
  positions.erase(1);
  require(target.dtype != DType::Bool && !is_floating_point(target.dtype) && target.shape == positions,
          "{}: for an input of shape {}, class indices must be integers of shape {}, but are {} of shape {}", op,
          logits, positions, target.dtype, target.shape);
  const Array labels = to_contiguous(to_dtype(target, DType::Int64));
  const int64_t classes = logits[1];
  int64_t counted = 0;
  for (const int64_t label : std::span(labels.read<int64_t>(), static_cast<size_t>(labels.numel()))) {
    if (label == ignore_index) continue;
    if (label < 0 || label >= classes) {
      fail("{}: the target holds the class {}, but the input's {} classes are 0 to {}", op, label, classes,
           classes - 1);
    }
    ++counted;
  }
  return {onnx::noted(op, {&given}, wrap(labels), [](onnx::Call& c) { return c.input(0); }), counted};
}

// The reference is written with tensor operators, so autograd derives its gradients.

/// One value for each class, shaped to broadcast against `input`.
Tensor along_classes(const Tensor& values, const Tensor& input) {
  return values.reshape(join({input.size(1)}, Shape::filled(input.dim() - 2, 1)));
}

Tensor weighted(const Tensor& values, const Tensor& weight) {
  return weight.defined() ? values * along_classes(weight, values) : values;
}

Tensor minus_log_softmax(const Tensor& input) { return -reference_softmax(input, 1, true); }

double smoothed_share(const Tensor& input, const CrossEntropyOptions& options) {
  return options.label_smoothing / static_cast<double>(input.size(1));
}

Tensor with_probabilities(const Tensor& input, const Tensor& target, const CrossEntropyOptions& options) {
  require(target.shape() == input.shape(),
          "cross_entropy: a {} target holds probabilities and must have the input's shape {}, but has {}; class "
          "indices must be int64",
          target.dtype(), input.shape(), target.shape());
  require(options.ignore_index < 0, "cross_entropy: ignore_index is {}, but probabilities have no index to ignore",
          options.ignore_index);
  const Tensor smoothed = target * (1 - options.label_smoothing) + smoothed_share(input, options);
  return reduce(sum(weighted(minus_log_softmax(input) * smoothed, options.weight), 1), options.reduction);
}

Tensor reference(const Tensor& input, const Tensor& labels, const CrossEntropyOptions& options) {
  const Tensor counts = labels.unsqueeze(1) != options.ignore_index;
  const Tensor is_label = logical_and(counts, labels.unsqueeze(1) == along_classes(arange(input.size(1)), input));
  const Tensor terms = weighted(minus_log_softmax(input), options.weight);
  Tensor losses = sum(where(is_label, terms, 0), 1) * (1 - options.label_smoothing);
  if (options.label_smoothing > 0) losses = losses + sum(where(counts, terms, 0), 1) * smoothed_share(input, options);
  if (options.reduction == "none") return losses;
  return options.reduction == "sum" ? sum(losses) : sum(losses) / sum(weighted(is_label, options.weight));
}

double total_weight(const CrossEntropyRows& job) {
  double total = 0;
  for (const int64_t label : std::span(job.labels, static_cast<size_t>(job.rows))) {
    if (label != job.ignore_index) total += job.weights[label];
  }
  return total;
}

/// Its inputs are the logits, the labels and the weights of the classes. The gradient for an upstream gradient of 1 is
/// a second result, which forward leaves ready. So the usual backward has nothing to compute.
struct CrossEntropy final : Operator {
  CrossEntropy(const CrossEntropyOptions& given, int64_t labelled)
      : Operator(kOp, Kind::Fast), options(given), counted(labelled) {
    options.weight = {};
  }

  Array forward(Forward& call) override {
    if (!is_accelerated(call.input(0)) || call.needs(2)) return {};
    // The gradient of widened logits will be rounded anyway, so neither takes the memory of float32.
    const Array logits = to_channels_last(elementwise::before_widening(call.input(0)));
    const Array& labels = call.input(1);
    const Array weight = to_contiguous(call.input(2));
    const Array losses = options.reduction == "none" ? Array::empty(labels.shape) : Array();
    const Array gradient = call.records() ? Array::channels_last(logits.shape, logits.dtype) : Array();
    CrossEntropyRows job{.rows = labels.numel(),
                         .classes = logits.shape[1],
                         .logits = logits.read_reals(),
                         .labels = labels.read<int64_t>(),
                         .weights = weight.read<float>(),
                         .ignore_index = options.ignore_index,
                         .smoothing = static_cast<float>(options.label_smoothing),
                         .losses = losses.write<float>(),
                         .gradient = gradient.write_reals()};
    const profile::Span span({kOp, "forward", "fused"}, logits.shape);
    if (options.reduction == "mean") divisor = weight.defined() ? total_weight(job) : static_cast<double>(counted);
    job.gradient_scale = static_cast<float>(1 / divisor);
    const double total = run_cross_entropy(job);
    ignores_some = counted < labels.numel();
    call.save_input(1, labels);
    call.save_input(2, weight);
    call.save_result(1, gradient);
    return losses.defined() ? losses : filled({}, total / divisor);
  }

  Tensor composite(const Tensors& x) const override {
    CrossEntropyOptions all = options;
    all.weight = x[2];
    return reference(x[0], x[1], all);
  }

  void backward(Backward& pass) const override {
    Array gradient = pass.take_result(1);
    if (pass.grad().rank() == 0 && *pass.grad().read<float>() == 1) return pass.set(0, std::move(gradient));
    pass.set(0, wrap(std::move(gradient)) * scale_of(pass));
  }

  void vjp(Backward& pass) const override {
    const Tensor saved = pass.tracked_result(1);
    const Tensor gradient = saved.to(widened(saved.dtype()));
    Tensor total = pass.has_grad(0) ? gradient * scale_of(pass) : Tensor();
    if (pass.has_grad(1)) {
      // The gradient is softmax times the sum of the targets, minus the targets.
      const Tensor labels = pass.tracked_input(1).unsqueeze(1);
      const Tensor is_label = labels == along_classes(arange(gradient.size(1)), gradient);
      const Tensor smoothed = is_label * (1 - options.label_smoothing) + smoothed_share(gradient, options);
      const Tensor targets =
          where(labels != options.ignore_index, weighted(smoothed, pass.tracked_input(2)) / divisor, 0);
      const Tensor sums = sum(targets, 1, {.keepdim = true});
      const Tensor scaled = gradient + targets;
      const Tensor v = pass.tracked_grad(1);
      const Tensor curvature = scaled * (v - sum(scaled * v, 1, {.keepdim = true}) / where(sums == 0, 1, sums));
      total = total.defined() ? total + curvature : curvature;
    }
    pass.set(0, total);
  }

  onnx::Value to_onnx(onnx::Call& c) const override { return c.value_of(composite(c.tensors())); }

  /// Ignored rows stay zero, even if the upstream gradient is not finite.
  Tensor scale_of(Backward& pass) const {
    const Tensor upstream = pass.tracked_grad();
    const Tensor scale = upstream.dim() > 0 ? upstream.unsqueeze(1) : upstream;
    return ignores_some ? where(pass.tracked_input(1).unsqueeze(1) != options.ignore_index, scale, 0) : scale;
  }

  CrossEntropyOptions options;
  int64_t counted;  ///< The labels that are not ignored.
  double divisor = 1;
  bool ignores_some = false;
};

}  // namespace

Tensor cross_entropy(const Tensor& input, const Tensor& target, const CrossEntropyOptions& options) {
  if (is_bfloat16(input)) return in_float32(cross_entropy, input, target, options);
  const Array& logits = checked_scores(kOp, input);
  const Array& wanted = array_of(kOp, target);
  const bool has_probabilities = is_floating_point(wanted.dtype);
  if (logits.rank() == 1) {
    const bool is_batched = !has_probabilities && wanted.rank() > 0;
    return cross_entropy(input.unsqueeze(0), is_batched ? target : target.unsqueeze(0), options).squeeze();
  }
  check_reduction(kOp, options.reduction);
  require(options.label_smoothing >= 0 && options.label_smoothing <= 1,
          "cross_entropy: label_smoothing must be from 0 to 1, but is {}", options.label_smoothing);
  check_class_weights(kOp, options.weight, logits);
  if (has_probabilities) return with_probabilities(input, target, options);

  const auto [labels, counted] = checked_labels(kOp, target, logits.shape, options.ignore_index);
  return call(CrossEntropy(options, counted), input, labels, options.weight);
}

Tensor nll_loss(const Tensor& input, const Tensor& target, const NllLossOptions& options) {
  if (is_bfloat16(input)) return in_float32(nll_loss, input, target, options);
  constexpr const char* kName = "nll_loss";
  const Array& scores = checked_scores(kName, input);
  const Array& wanted = array_of(kName, target);
  if (scores.rank() == 1) {
    return nll_loss(input.unsqueeze(0), wanted.rank() > 0 ? target : target.unsqueeze(0), options).squeeze();
  }
  check_reduction(kName, options.reduction);
  check_class_weights(kName, options.weight, scores);
  const Tensor labels = checked_labels(kName, target, scores.shape, options.ignore_index).first;
  const Tensor counts = labels != options.ignore_index;
  const Tensor classes = where(counts, labels, 0);
  const Tensor shares =
      options.weight.defined()
          ? where(counts, index_select(options.weight, 0, classes.flatten()).reshape(classes.shape()), 0)
          : counts.to(scores.dtype);
  const Tensor losses = where(counts, -gather(input, 1, classes.unsqueeze(1)).squeeze(1), 0) * shares;
  return options.reduction == "mean" ? sum(losses) / sum(shares) : reduce(losses, options.reduction);
}

}  // namespace kiln
