// oneDNN has only scalar code for the backward pass, so each sample goes through batch norm's vector kernels.

#include "kernels/channelwise.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "array_math.h"
#include "kernels/arguments.h"
#include "normalization/kernels.h"
#include "parallel.h"
#include "profile.h"

namespace kiln::normalization {
namespace {

struct Sizes {
  explicit Sizes(const Problem& p)
      : batch(p.shape[0]),
        channels(p.shape[1]),
        group(channels / p.groups),
        sample(channels * p.shape[2]),
        eps(p.eps) {}

  int64_t batch;
  int64_t channels;
  int64_t group;   ///< The channels in one group.
  int64_t sample;  ///< The elements in one sample.
  double eps;
};

/// Replaces each channel's value by the average over its group.
void average_groups(const Sizes& p, std::vector<double>& values) {
  for (auto first = values.begin(); first != values.end(); first += p.group) {
    std::fill_n(first, p.group, std::accumulate(first, first + p.group, 0.0) / static_cast<double>(p.group));
  }
}

/// `means` and `inverses` get the mean of each channel's group, and one over its standard deviation.
void forward_sample(const Sizes& p, const float* x, const float* weight, const float* bias, float* means,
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

void backward_sample(const Sizes& p, const float* x, const float* dy, const float* weight, const float* means,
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
void for_each_sample(const Sizes& p, const char* direction, FunctionRef<void(int64_t, int64_t)> body) {
  const profile::Span span({"group_norm", direction, "kiln"}, {p.batch, p.channels, p.sample / p.channels});
  parallel_for(p.batch, kGrain / p.sample, [&](int64_t begin, int64_t end) {
    for (int64_t n = begin; n < end; ++n) body(n * p.sample, n * p.channels);
  });
}

Array forward(const Problem& problem, Kept& kept, const Array& shift) {
  const Sizes p(problem);
  kept = {to_channels_last(kept.x), kept.scale, Array::empty({p.batch, p.channels}),
          Array::empty({p.batch, p.channels})};
  Array result = Array::channels_last(kept.x.shape);
  const auto* x = kept.x.read<float>();
  const auto* scales = kept.scale.read<float>();
  const auto* shifts = shift.read<float>();
  auto* y = result.write<float>();
  auto* means = kept.means.write<float>();
  auto* inverses = kept.spreads.write<float>();
  for_each_sample(p, "forward", [&](int64_t i, int64_t c) {
    forward_sample(p, x + i, scales, shifts, means + c, inverses + c, y + i);
  });
  const auto is_in_range = [](double inverse) { return suits_float32(1 / (inverse * inverse)); };
  return std::all_of(inverses, inverses + kept.spreads.numel(), is_in_range) ? result : Array();
}

std::array<Array, 3> backward(const Problem& problem, const Kept& kept, Array upstream, bool needs_input) {
  const Sizes p(problem);
  upstream = to_channels_last(upstream);
  const auto* dy = upstream.read<float>();
  const auto* x = kept.x.read<float>();
  const auto* weight = kept.scale.read<float>();
  const auto* means = kept.means.read<float>();
  const auto* inverses = kept.spreads.read<float>();
  std::array gradients{needs_input ? reuse(upstream) : Array(), Array::like(kept.means), Array::like(kept.means)};
  auto* dx = gradients[0].write<float>();
  auto* dweight = gradients[1].write<float>();
  auto* dbias = gradients[2].write<float>();
  for_each_sample(p, "backward", [&](int64_t i, int64_t c) {
    backward_sample(p, x + i, dy + i, weight, means + c, inverses + c, dx == nullptr ? nullptr : dx + i, dweight + c,
                    dbias + c);
  });
  return gradients;
}

}  // namespace

const Kernel kChannelwise{forward, backward};

}  // namespace kiln::normalization
