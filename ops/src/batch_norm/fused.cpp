#include <cmath>

#include "batch_norm/kernels.h"
#include "derived.h"
#include "fusion/chain.h"
#include "fusion/gradients.h"
#include "kernels/scan.h"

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

Normalized forward(const Problem& problem) {
  if (problem.training) {
    const auto [mean, variance] = fusion::moments_of(problem.x);
    const double population = problem.set_statistics(mean, variance);
    fusion::Epilogue step = affine_step(problem);
    step.batch_mean = problem.mean;
    return {fusion::extend(problem.x, std::move(step)), population};
  }
  // The same arrays for each call, so that weights which were folded with them are found again.
  const auto step = derived::get({problem.mean, problem.variance, problem.weight, problem.bias},
                                 cache::Signature(problem.eps), [&] { return affine_step(problem); });
  return {fusion::extend(problem.x, *step)};
}

Gradients backward(const Problem& problem, Array gradient, bool needs_input) {
  // In eval mode the input's factor is 0, which would turn its infinities into NaN.
  if (!problem.training && !all_finite(problem.x))
    return kReference.backward(problem, std::move(gradient), needs_input);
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
