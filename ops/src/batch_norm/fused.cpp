#include <cmath>

#include "array_math.h"
#include "batch_norm/kernels.h"
#include "fusion/chain.h"
#include "fusion/clamp_gradient.h"
#include "kernels/arguments.h"
#include "kernels/channelwise.h"

namespace kiln::batch_norm_kernels {
namespace {

/// A float32 array of `value(channel)`.
template <class Value>
Array per_channel(int64_t channels, const Value& value) {
  Array array = Array::empty({channels});
  auto* values = array.write<float>();
  for (int64_t c = 0; c < channels; ++c) values[c] = static_cast<float>(value(c));
  return array;
}

Array inverse_deviation(const Problem& problem) {
  const auto* variance = problem.variance.read<float>();
  return per_channel(problem.channels(), [&](int64_t c) { return 1 / std::sqrt(variance[c] + problem.eps); });
}

Array forward(const Problem& problem) {
  if (problem.training) {
    const auto [mean, variance] = channelwise::moments(problem.x);
    std::ranges::copy(mean, problem.mean.write<float>());
    std::ranges::copy(variance, problem.variance.write<float>());
  }
  const Array inverse_array = inverse_deviation(problem);
  const auto* inverse = inverse_array.read<float>();
  const auto* weight = problem.weight.read<float>();
  const auto* bias = problem.bias.read<float>();
  const auto* mean = problem.mean.read<float>();
  const auto scale = [&](int64_t c) { return weight[c] * inverse[c]; };
  const auto shift = [&](int64_t c) { return bias[c] - (static_cast<double>(mean[c]) * scale(c)); };
  return fusion::extend(problem.x, {per_channel(problem.channels(), scale), per_channel(problem.channels(), shift)});
}

Gradients backward(const Problem& problem, Array gradient, bool needs_input) {
  const int64_t channels = problem.channels();
  auto [dy, clamp_scale, clamp_shift, clamp] = fusion::unwrap(std::move(gradient), problem.x);
  dy = to_channels_last(dy);
  const auto* mean = problem.mean.read<float>();
  // Without bounds, any scale and shift will do.
  const channelwise::Gradient terms{problem.x.read<float>(),
                                    dy.read<float>(),
                                    mean,
                                    clamp_scale.defined() ? clamp_scale.read<float>() : mean,
                                    clamp_shift.defined() ? clamp_shift.read<float>() : mean,
                                    clamp};
  const channelwise::Sums sums = channelwise::gradient_sums(dy.shape, terms);
  const Array inverse_array = inverse_deviation(problem);
  const auto* inverse = inverse_array.read<float>();
  Gradients result{.weight = per_channel(channels, [&](int64_t c) { return sums.second[c] * inverse[c]; }),
                   .bias = per_channel(channels, [&](int64_t c) { return sums.first[c]; })};
  if (!needs_input) return result;

  const auto* weight = problem.weight.read<float>();
  const auto scale = [&](int64_t c) { return weight[c] * inverse[c]; };
  // In training, each element also moves the batch's mean and variance.
  const auto through_batch = [&](int64_t c, double sum) {
    return problem.training ? -scale(c) * sum / static_cast<double>(problem.pixels()) : 0;
  };
  const Array of_g = per_channel(channels, scale);
  const Array of_d =
      per_channel(channels, [&](int64_t c) { return through_batch(c, sums.second[c] * inverse[c] * inverse[c]); });
  const Array constant = per_channel(channels, [&](int64_t c) { return through_batch(c, sums.first[c]); });
  result.input = reuse(dy);
  channelwise::input_gradient(dy.shape, terms, of_g.read<float>(), of_d.read<float>(), constant.read<float>(),
                              result.input.write<float>());
  return result;
}

}  // namespace

const Kernel kFused{forward, backward};

}  // namespace kiln::batch_norm_kernels
