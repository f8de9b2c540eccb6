#include <cmath>

#include "array_math.h"
#include "batch_norm/kernels.h"
#include "derived.h"
#include "fusion/chain.h"
#include "fusion/gradients.h"
#include "kernels/scan.h"
#include "parallel.h"
#include "profile.h"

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

fusion::Epilogue affine_step(const Problem& problem) {
  const Array inverse_array = inverse_deviation(problem);
  const auto* inverse = inverse_array.read<float>();
  const auto* weight = problem.weight.read<float>();
  const auto* bias = problem.bias.read<float>();
  const auto* mean = problem.mean.read<float>();
  const auto scale = [&](int64_t c) { return weight[c] * inverse[c]; };
  const auto shift = [&](int64_t c) { return bias[c] - (static_cast<double>(mean[c]) * scale(c)); };
  return {per_channel(problem.channels(), scale), per_channel(problem.channels(), shift)};
}

/// In x * scale + shift, a mean of this many deviations leaves an error of 3e-5, and a larger one more.
bool has_distant_mean(const Problem& problem) {
  constexpr double kMostDeviations = 1024;
  const auto* mean = problem.mean.read<float>();
  const auto* variance = problem.variance.read<float>();
  for (int64_t c = 0; c < problem.channels(); ++c) {
    if (static_cast<double>(mean[c]) * mean[c] > kMostDeviations * kMostDeviations * (variance[c] + problem.eps))
      return true;
  }
  return false;
}

/// Subtracts the mean first, which no fused pass can.
Array centred(const Problem& problem, const Array& scale) {
  const ConstReals x = problem.x.read_reals();
  const profile::Span span({"batch_norm", "forward", "kiln:centred"}, problem.x.shape);
  Array y = Array::channels_last(problem.x.shape, problem.x.dtype);
  const Reals out = y.write_reals();
  const std::array values{problem.mean.read<float>(), scale.read<float>(), problem.bias.read<float>()};
  const int64_t channels = problem.channels();
  parallel_for(problem.pixels(), kGrain / channels, [&](int64_t begin, int64_t end) {
    channelwise::centre_and_scale(channels, values[0], values[1], values[2], x + (begin * channels),
                                  out + (begin * channels), (end - begin) * channels);
  });
  return y;
}

Normalized forward(const Problem& problem) {
  double population = 0;
  if (problem.training) {
    const auto [mean, variance] = fusion::moments_of(problem.x);
    population = problem.set_statistics(mean, variance);
  }
  // In eval mode, the same arrays for each call, so that weights which were folded with them are found again.
  auto [step, is_distant] = *derived::get_if(
      !problem.training, {problem.mean, problem.variance, problem.weight, problem.bias}, cache::Signature(problem.eps),
      [&] { return std::pair(affine_step(problem), has_distant_mean(problem)); });
  if (is_distant) return {centred(problem, step.scale), population};
  if (problem.training) step.batch_mean = problem.mean;
  return {fusion::extend(problem.x, std::move(step)), population};
}

Gradients backward(const Problem& problem, Array gradient, bool needs_input) {
  // In eval mode the input's factor is 0, which would turn its infinities into NaN.
  if (!problem.training && !all_finite(problem.x)) return kReference.backward(problem, widened(gradient), needs_input);
  const int64_t channels = problem.channels();
  fusion::NormGradient recipe = fusion::unwrap(std::move(gradient), problem.x, problem.mean);
  channelwise::Sums sums = recipe.sums();
  const Array inverse_array = inverse_deviation(problem);
  const auto* inverse = inverse_array.read<float>();
  for (int64_t c = 0; c < channels; ++c) sums.second[c] *= inverse[c];
  Gradients result{.weight = per_channel(channels, [&](int64_t c) { return sums.second[c]; }),
                   .bias = per_channel(channels, [&](int64_t c) { return sums.first[c]; })};
  if (!needs_input) return result;

  const auto* weight = problem.weight.read<float>();
  const auto scale = [&](int64_t c) { return weight[c] * inverse[c]; };
  // In training, each element also moves the batch's mean and variance.
  if (problem.training) problem.average(sums.first, sums.second);
  const auto through_batch = [&](int64_t c, double mean) { return problem.training ? -scale(c) * mean : 0; };
  recipe.factors = {per_channel(channels, scale),
                    per_channel(channels, [&](int64_t c) { return through_batch(c, sums.second[c] * inverse[c]); }),
                    per_channel(channels, [&](int64_t c) { return through_batch(c, sums.first[c]); })};
  result.input = fusion::defer(std::move(recipe));
  return result;
}

}  // namespace

const Kernel kFused{forward, backward};

}  // namespace kiln::batch_norm_kernels
