// oneDNN has only scalar code for the backward pass, so each sample goes through batch norm's vector kernels.

#include <kiln/ops/normalization.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "array_math.h"
#include "kernels/arguments.h"
#include "kernels/channelwise.h"
#include "kernels/choice.h"
#include "normalization/onednn.h"
#include "normalization/reference.h"
#include "parallel.h"
#include "profile.h"
#include "recorder.h"
#include "reference_check.h"

namespace kiln {
namespace {

constexpr const char* kOp = "group_norm";

struct Problem {
  int64_t batch;
  int64_t channels;
  int64_t group;   ///< The channels in one group.
  int64_t sample;  ///< The elements in one sample.
  double eps;
};

/// Replaces each channel's value by the average over its group.
void average_groups(const Problem& p, std::vector<double>& values) {
  for (auto first = values.begin(); first != values.end(); first += p.group) {
    std::fill_n(first, p.group, std::accumulate(first, first + p.group, 0.0) / static_cast<double>(p.group));
  }
}

/// `means` and `inverses` get the mean of each channel's group, and one over its standard deviation.
void forward_sample(const Problem& p, const float* x, const float* weight, const float* bias, float* means,
                    float* inverses, float* y) {
  channelwise::Moments moments(p.channels);
  moments.add(0, x, p.sample);
  auto [channel_means, variances] = moments.result();
  std::vector<double> group_means = channel_means;
  average_groups(p, group_means);
  for (int64_t c = 0; c < p.channels; ++c) variances[c] += std::pow(channel_means[c] - group_means[c], 2);
  average_groups(p, variances);

  std::vector<float> scale(p.channels);
  std::vector<float> shift(p.channels);
  for (int64_t c = 0; c < p.channels; ++c) {
    means[c] = static_cast<float>(group_means[c]);
    inverses[c] = static_cast<float>(1 / std::sqrt(variances[c] + p.eps));
    scale[c] = inverses[c] * weight[c];
    shift[c] = static_cast<float>((bias == nullptr ? 0 : bias[c]) - ((group_means[c] - means[c]) * scale[c]));
  }
  channelwise::centre_and_scale(p.channels, means, scale.data(), shift.data(), x, y, p.sample);
}

void backward_sample(const Problem& p, const float* x, const float* dy, const float* weight, const float* means,
                     const float* inverses, float* dx, float* dweight, float* dbias) {
  // Without a clamp, the scale and the shift change nothing.
  const channelwise::GradientTerms terms(p.channels, {x, dy, means, inverses, means, {}});
  channelwise::Totals totals(p.channels);
  terms.add_sums(0, p.sample, totals);
  auto [plain, centred] = totals.result();
  const double pixels = static_cast<double>(p.sample) / static_cast<double>(p.channels);
  for (int64_t c = 0; c < p.channels; ++c) {
    dbias[c] = static_cast<float>(plain[c]);
    dweight[c] = static_cast<float>(centred[c] * inverses[c]);
    plain[c] *= weight[c] / pixels;
    centred[c] *= weight[c] / pixels;
  }
  if (dx == nullptr) return;
  average_groups(p, plain);
  average_groups(p, centred);
  std::vector<float> of_g(p.channels);
  std::vector<float> of_d(p.channels);
  std::vector<float> constant(p.channels);
  for (int64_t c = 0; c < p.channels; ++c) {
    const double inverse = inverses[c];
    of_g[c] = weight[c] * inverses[c];
    of_d[c] = static_cast<float>(-centred[c] * inverse * inverse * inverse);
    constant[c] = static_cast<float>(-plain[c] * inverse);
  }
  terms.combine(0, p.sample, {{{of_g.data(), p.channels}, {of_d.data(), p.channels}, {constant.data(), p.channels}}},
                dx);
}

/// Calls `body(first element, first statistic)` for each sample.
void for_each_sample(const Problem& p, const char* direction, FunctionRef<void(int64_t, int64_t)> body) {
  const profile::Span span({kOp, direction, "kiln"}, {p.batch, p.channels, p.sample / p.channels});
  parallel_for(p.batch, kGrain / p.sample, [&](int64_t begin, int64_t end) {
    for (int64_t n = begin; n < end; ++n) body(n * p.sample, n * p.channels);
  });
}

void backward(const Problem& p, autograd::Backward& pass) {
  const Array upstream = to_channels_last(std::exchange(pass.grad(), {}));
  const auto* dy = upstream.read<float>();
  const auto* x = pass.saved(0).read<float>();
  const auto* weight = pass.saved(1).read<float>();
  const auto* means = pass.saved(2).read<float>();
  const auto* inverses = pass.saved(3).read<float>();
  // Autograd adds up the samples' shares of the last two.
  const std::array gradients{pass.needs(0) ? reuse(upstream) : Array(), Array::empty({p.batch, p.channels}),
                             Array::empty({p.batch, p.channels})};
  auto* dx = gradients[0].write<float>();
  auto* dweight = gradients[1].write<float>();
  auto* dbias = gradients[2].write<float>();
  for_each_sample(p, "backward", [&](int64_t i, int64_t c) {
    backward_sample(p, x + i, dy + i, weight, means + c, inverses + c, dx == nullptr ? nullptr : dx + i, dweight + c,
                    dbias + c);
  });
  for (size_t i = 0; i < gradients.size(); ++i) pass.set(i, gradients[i]);
}

/// Undefined if a sample needs the reference.
Tensor accelerated(const Problem& p, const Tensor& input, const Tensor& weight, const Tensor& bias) {
  autograd::Recorder record(kOp, {&input, &weight, &bias});
  const Array source = to_channels_last(array_of(kOp, input));
  const Array scale = weight.defined() ? to_contiguous(array_of(kOp, weight)) : filled({p.channels}, 1);
  const Array shift = to_contiguous(optional_array(bias));
  const std::array results{Array::channels_last(source.shape), Array::empty({p.batch, p.channels}),
                           Array::empty({p.batch, p.channels})};
  const auto* x = source.read<float>();
  const auto* scales = scale.read<float>();
  const auto* shifts = shift.read<float>();
  auto* y = results[0].write<float>();
  auto* means = results[1].write<float>();
  auto* inverses = results[2].write<float>();
  for_each_sample(p, "forward", [&](int64_t i, int64_t c) {
    forward_sample(p, x + i, scales, shifts, means + c, inverses + c, y + i);
  });
  const auto is_in_range = [](double inverse) { return normalization::suits_float32(1 / (inverse * inverse)); };
  if (!std::all_of(inverses, inverses + results[2].numel(), is_in_range)) return {};
  record.save({source, scale, results[1], results[2]});
  return record.finish(results[0], [p](autograd::Backward& pass) { backward(p, pass); });
}

}  // namespace

Tensor group_norm(const Tensor& input, int64_t num_groups, const Tensor& weight, const Tensor& bias,
                  const NormalizationOptions& options) {
  if (reference_check::applies(input)) {
    return reference_check::run(kOp, {input, weight, bias},
                                [&](const auto& x) { return group_norm(x[0], num_groups, x[1], x[2], options); });
  }
  const Array& x = array_of(kOp, input);
  require_floating(kOp, x);
  require(x.rank() >= 2, "group_norm: the input must be [N, C, ...], but has shape {}", x.shape);
  const int64_t channels = x.shape[1];
  require(num_groups >= 1 && num_groups <= kLargestOption && channels % num_groups == 0,
          "group_norm: num_groups must be positive and divide the channels, but is {} for shape {}", num_groups,
          x.shape);
  require_per_channel(kOp, x, "weight", optional_array(weight), channels);
  require_per_channel(kOp, x, "bias", optional_array(bias), channels);
  const Problem p{x.shape[0], channels, channels / num_groups, x.shape.slice(1, x.rank()).numel(), options.eps};
  if (is_accelerated(x)) {
    // oneDNN's backward pass makes one float32 sum of a group, and one of a channel.
    const bool is_short = std::max(p.sample / num_groups, x.numel() / channels) <= kMostFloat32Terms;
    Tensor y = prefers_onednn() && is_short
                   ? normalization::group_norm_on_onednn(input, num_groups, weight, bias, p.eps)
                   : accelerated(p, input, weight, bias);
    if (y.defined()) return y;
  }

  const auto along_channels = [&](const Tensor& values) {
    return values.defined() ? values.reshape(join({channels}, Shape::filled(x.rank() - 2, 1))) : values;
  };
  return normalization::reference(input, {channels == 0 ? 0 : p.batch * num_groups, p.sample / num_groups},
                                  along_channels(weight), along_channels(bias), p.eps);
}

}  // namespace kiln
