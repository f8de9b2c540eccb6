#include <kiln/ops/arithmetic.h>
#include <kiln/ops/creation.h>
#include <kiln/ops/loss.h>
#include <kiln/ops/reduction.h>
#include <kiln/settings.h>

#include "array_math.h"
#include "loss/cross_entropy_kernel.h"
#include "profile.h"
#include "recorder.h"

namespace kiln {
namespace {

using autograd::Backward;
using autograd::Recorder;

constexpr const char* kOp = "cross_entropy";

void check_options(const CrossEntropyOptions& options, const Array& logits) {
  require(options.reduction == "mean" || options.reduction == "sum" || options.reduction == "none",
          R"(cross_entropy: reduction must be "mean", "sum" or "none", but is "{}")", options.reduction);
  require(options.label_smoothing >= 0 && options.label_smoothing <= 1,
          "cross_entropy: label_smoothing must be from 0 to 1, but is {}", options.label_smoothing);
  const Array weight = optional_array(options.weight);
  require(!weight.defined() || (weight.shape == Shape{logits.shape[1]} && weight.dtype == logits.dtype),
          "cross_entropy: weight must be {} of shape [{}], one for each class, but is {} of shape {}", logits.dtype,
          logits.shape[1], weight.dtype, weight.shape);
}

/// The class indices as contiguous int64, and how many of them are not ignored.
std::pair<Array, int64_t> checked_labels(const Array& target, const Shape& logits, int64_t ignore_index) {
  Shape positions = logits;
  positions.erase(1);
  require(target.dtype != DType::Bool && target.shape == positions,
          "cross_entropy: for an input of shape {}, class indices must be integers of shape {}, but are {} of shape {}",
          logits, positions, target.dtype, target.shape);
  const Array labels = to_contiguous(to_dtype(target, DType::Int64));
  const int64_t classes = logits[1];
  int64_t counted = 0;
  for (const int64_t label : std::span(labels.read<int64_t>(), static_cast<size_t>(labels.numel()))) {
    if (label == ignore_index) continue;
    if (label < 0 || label >= classes) {
      fail("cross_entropy: the target holds the class {}, but the input's {} classes are 0 to {}", label, classes,
           classes - 1);
    }
    ++counted;
  }
  return {labels, counted};
}

// The reference is written with tensor operators, so autograd derives its gradients.

/// One value for each class, shaped to broadcast against `input`.
Tensor along_classes(const Tensor& values, const Tensor& input) {
  return values.reshape(join({input.size(1)}, Shape::filled(input.dim() - 2, 1)));
}

Tensor weighted(const Tensor& values, const Tensor& weight) {
  return weight.defined() ? values * along_classes(weight, values) : values;
}

Tensor minus_log_softmax(const Tensor& input) {
  const Tensor shifted = input.size(1) == 0 ? input : input - amax(input.detach(), 1, {.keepdim = true});
  return log(sum(exp(shifted), 1, {.keepdim = true})) - shifted;
}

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
  Tensor losses = sum(weighted(minus_log_softmax(input) * smoothed, options.weight), 1);
  if (options.reduction == "none") return losses;
  return options.reduction == "sum" ? sum(losses) : mean(losses);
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

/// The forward pass leaves the gradient ready, so the usual backward, from a gradient of 1, has nothing to compute.
void scale_saved_gradient(Backward& pass) {
  Array gradient = pass.take_saved(0);
  const Array& upstream = pass.grad();
  if (upstream.rank() > 0 || *upstream.read<float>() != 1) {
    Tensor scale = wrap(upstream.rank() > 0 ? upstream.unsqueeze(1) : upstream);
    gradient = take(kOp, mul(wrap(std::move(gradient)), std::move(scale)));
  }
  pass.set(0, std::move(gradient));
}

Tensor fused(const Tensor& input, const Array& labels, int64_t counted, const CrossEntropyOptions& options) {
  Recorder record(kOp, {&input});
  const Array logits = to_channels_last(array_of(kOp, input));
  const Array weight = to_contiguous(optional_array(options.weight));
  const Array losses = options.reduction == "none" ? Array::empty(labels.shape) : Array();
  const Array gradient = record.active() ? Array::channels_last(logits.shape) : Array();
  CrossEntropyRows job{.rows = labels.numel(),
                       .classes = logits.shape[1],
                       .logits = logits.read<float>(),
                       .labels = labels.read<int64_t>(),
                       .weights = weight.read<float>(),
                       .ignore_index = options.ignore_index,
                       .smoothing = static_cast<float>(options.label_smoothing),
                       .losses = losses.write<float>(),
                       .gradient = gradient.write<float>()};

  const profile::Span span({kOp, "forward", "fused"}, logits.shape);
  double divisor = 1;
  if (options.reduction == "mean") divisor = weight.defined() ? total_weight(job) : static_cast<double>(counted);
  job.gradient_scale = static_cast<float>(1 / divisor);
  const double total = run_cross_entropy(job);
  record.save({gradient});
  return record.finish(losses.defined() ? losses : filled({}, total / divisor), scale_saved_gradient);
}

}  // namespace

Tensor cross_entropy(const Tensor& input, const Tensor& target, const CrossEntropyOptions& options) {
  const Array& logits = array_of(kOp, input);
  const Array& wanted = array_of(kOp, target);
  require(is_floating_point(logits.dtype) && logits.rank() > 0,
          "cross_entropy: the input must be floating-point of shape [C], [N, C] or [N, C, ...], but is {} of shape {}",
          logits.dtype, logits.shape);
  const bool has_probabilities = is_floating_point(wanted.dtype);
  if (logits.rank() == 1) {
    const bool is_batched = !has_probabilities && wanted.rank() > 0;
    return cross_entropy(input.unsqueeze(0), is_batched ? target : target.unsqueeze(0), options).squeeze();
  }
  check_options(options, logits);
  if (has_probabilities) return with_probabilities(input, target, options);

  const auto [labels, counted] = checked_labels(wanted, logits.shape, options.ignore_index);
  const bool learns_weight = options.weight.defined() && options.weight.requires_grad();
  if (logits.dtype == DType::Float32 && onednn_enabled() && logits.numel() > 0 && !learns_weight) {
    return fused(input, labels, counted, options);
  }
  return reference(input, wrap(labels), options);
}

}  // namespace kiln
