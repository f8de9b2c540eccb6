// oneDNN has only scalar code for the backward pass, so each sample goes through batch norm's vector kernels.
// Only the sums take a pass. The results are formulas, which join an activation or the kernel that reads them.

#include "kernels/channelwise.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <numeric>

#include "array_math.h"
#include "elementwise/deferred.h"
#include "kernels/arguments.h"
#include "normalization/kernels.h"
#include "parallel.h"
#include "profile.h"

namespace kiln::normalization {
namespace {

using elementwise::compiled;
using elementwise::X;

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

/// Calls `add(sample, part, first element, count, values)` for pieces of `x`, and `finish(sample)` after a sample's
/// last.
void for_each_sample(const Sizes& p, const char* direction, const Array& x,
                     FunctionRef<void(int64_t, int64_t, int64_t, int64_t, const float*)> add,
                     FunctionRef<void(int64_t)> finish) {
  if (!elementwise::is_deferred(x)) x.materialize();
  const profile::Span span({"group_norm", direction, "kiln"}, x.shape);
  std::vector<std::atomic<int64_t>> seen(p.batch);
  // Threads share a sample only where whole ones would leave some of them idle.
  const bool shares = p.batch < 4 * available_threads() && p.batch % available_threads() != 0;
  elementwise::for_each_piece(x, shares ? p.channels : p.sample,
                              [&](int64_t part, int64_t first, int64_t count, const float* values) {
                                for (int64_t at = first; at < first + count;) {
                                  const int64_t sample = at / p.sample;
                                  const int64_t length = std::min((sample + 1) * p.sample, first + count) - at;
                                  add(sample, part, at, length, values + (at - first));
                                  const int64_t so_far = seen[sample] += length;
                                  if (so_far == p.sample) finish(sample);
                                  at += length;
                                }
                              });
}

/// A formula of channels-last arrays, followed by some with a value for each channel of each sample.
Array apply(const char* direction, const elementwise::Program& formula, std::vector<Array> arrays, size_t whole) {
  const Shape shape = arrays[0].shape;
  const DType dtype = arrays[0].dtype;
  for (Array& each : std::span(arrays).subspan(whole))
    each = each.reshape(join(shape.slice(0, 2), Shape::filled(shape.size() - 2, 1)));
  const std::vector<elementwise::Argument> inputs(arrays.begin(), arrays.end());
  Array result = Array::channels_last(shape, dtype);
  const profile::Label label{"group_norm", direction, "kiln"};
  if (elementwise::is_worth_deferring(shape)) return elementwise::defer(label, formula, inputs, std::move(result));
  const profile::Span span(label, shape);
  formula.run(DType::Float32, result, inputs);
  return result;
}

Array forward(const Problem& problem, Kept& kept, const Array& bias) {
  const Sizes p(problem);
  const auto each = [&] { return Array::empty({p.batch, p.channels}); };
  // The mean of each channel's group, and one over its standard deviation.
  kept = {to_channels_last(kept.x), kept.scale, each(), each()};
  const std::array affine{each(), each()};
  const auto* weights = kept.scale.read<float>();
  const auto* biases = bias.read<float>();
  auto* means = kept.means.write<float>();
  auto* inverses = kept.spreads.write<float>();
  auto* scales = affine[0].write<float>();
  auto* shifts = affine[1].write<float>();
  std::vector<channelwise::Moments> moments;
  moments.reserve(p.batch);
  for (int64_t n = 0; n < p.batch; ++n) moments.emplace_back(p.channels);
  const auto finish = [&](int64_t n) {
    auto [channel_means, variances] = moments[n].result();
    moments[n].reset();
    std::vector<double> group_means = channel_means;
    average_groups(p, group_means);
    for (int64_t c = 0; c < p.channels; ++c) variances[c] += std::pow(channel_means[c] - group_means[c], 2);
    average_groups(p, variances);
    for (int64_t c = 0, i = n * p.channels; c < p.channels; ++c, ++i) {
      means[i] = static_cast<float>(group_means[c]);
      inverses[i] = static_cast<float>(1 / std::sqrt(variances[c] + p.eps));
      scales[i] = inverses[i] * weights[c];
      shifts[i] = static_cast<float>((biases == nullptr ? 0 : biases[c]) - ((group_means[c] - means[i]) * scales[i]));
    }
  };
  for_each_sample(
      p, "forward", kept.x,
      [&](int64_t n, int64_t part, int64_t, int64_t count, const float* x) { moments[n].add(part, x, count); }, finish);
  const auto is_in_range = [](double inverse) { return suits_float32(1 / (inverse * inverse)); };
  if (!std::all_of(inverses, inverses + kept.spreads.numel(), is_in_range)) return {};
  return apply("forward", compiled([](X x, X mean, X scale, X shift) { return ((x - mean) * scale) + shift; }),
               {kept.x, kept.means, affine[0], affine[1]}, 1);
}

std::array<Array, 3> backward(const Problem& problem, const Kept& kept, Array dy, bool needs_input) {
  const Sizes p(problem);
  dy = to_channels_last(dy);
  const ConstReals x = kept.x.read_reals();
  const auto* weights = kept.scale.read<float>();
  const auto* means = kept.means.read<float>();
  const auto* inverses = kept.spreads.read<float>();
  std::array<Array, 5> results;
  std::array<float*, 5> out{};
  for (size_t i = 0; i < out.size(); ++i) out[i] = (results[i] = Array::like(kept.means)).write<float>();
  std::vector<channelwise::SharedTotals> totals;
  totals.reserve(p.batch);
  for (int64_t n = 0; n < p.batch; ++n) totals.emplace_back(p.channels);
  const auto add = [&](int64_t n, int64_t part, int64_t first, int64_t count, const float* upstream) {
    // Without a clamp, the scale and the shift change nothing.
    const float* mean = means + (n * p.channels);
    channelwise::GradientTerms(p.channels, {x + first, upstream, mean, mean, mean, {}})
        .add_sums(0, count, totals[n].of(part));
  };
  const auto finish = [&](int64_t n) {
    const auto [dweight, dbias, of_dy, of_deviation, constant] = out;
    auto [plain, centred] = std::exchange(totals[n], channelwise::SharedTotals(p.channels)).result();
    const double pixels = static_cast<double>(p.sample) / static_cast<double>(p.channels);
    for (int64_t c = 0, i = n * p.channels; c < p.channels; ++c, ++i) {
      dbias[i] = static_cast<float>(plain[c]);
      dweight[i] = static_cast<float>(centred[c] * inverses[i]);
      plain[c] *= weights[c] / pixels;
      centred[c] *= weights[c] / pixels;
    }
    average_groups(p, plain);
    average_groups(p, centred);
    for (int64_t c = 0, i = n * p.channels; c < p.channels; ++c, ++i) {
      const double inverse = inverses[i];
      of_dy[i] = weights[c] * inverses[i];
      of_deviation[i] = static_cast<float>(-centred[c] * inverse * inverse * inverse);
      constant[i] = static_cast<float>(-plain[c] * inverse);
    }
  };
  for_each_sample(p, "backward", dy, add, finish);
  const auto& formula = compiled([](X g, X value, X mean, X of_g, X of_deviation, X constant) {
    return (((value - mean) * of_deviation) + constant) + (g * of_g);
  });
  return {needs_input ? apply("backward", formula, {dy, kept.x, kept.means, results[2], results[3], results[4]}, 2)
                      : Array(),
          results[0], results[1]};
}

}  // namespace

const Kernel kChannelwise{forward, backward};

}  // namespace kiln::normalization
