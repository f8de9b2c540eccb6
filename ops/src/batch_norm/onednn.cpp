#include <algorithm>
#include <cmath>

#include "array_math.h"
#include "batch_norm/kernels.h"
#include "fusion/chain.h"
#include "fusion/gradients.h"
#include "kernels/choice.h"
#include "primitive.h"

namespace kiln::batch_norm_kernels {
namespace {

auto& forward_cache = cache::SignatureCache::create("batch_norm", "forward");
auto& backward_cache = cache::SignatureCache::create("batch_norm", "backward");

// Only the number of pixels matters, so shapes that agree on it share a primitive.
cache::Signature signature(const Problem& problem) {
  return cache::Signature(problem.pixels(), problem.channels(), problem.training, problem.eps);
}

dnnl::memory::desc data_desc(const Problem& problem) {
  return channels_last_desc({1, problem.channels(), problem.pixels(), 1});
}

dnnl::normalization_flags flags(const Problem& problem) {
  using enum dnnl::normalization_flags;
  return use_scale | use_shift | (problem.training ? none : use_global_stats);
}

dnnl::batch_normalization_forward::primitive_desc describe_forward(const Problem& problem, const dnnl::engine& engine,
                                                                   const dnnl::primitive_attr& attributes,
                                                                   dnnl::normalization_flags with) {
  const auto data = data_desc(problem);
  return {engine, dnnl::prop_kind::forward_training, data, data, static_cast<float>(problem.eps), with, attributes};
}

Normalized forward(const Problem& problem) {
  const auto primitive = cached(forward_cache, signature(problem), [&] {
    return Primitive(forward_cache, [&](const auto& engine, const auto& attributes) {
      return describe_forward(problem, engine, attributes,
                              flags(problem) | dnnl::normalization_flags::use_global_stats);
    });
  });
  if (problem.training) {
    // oneDNN would add in float32, and miss the mean of many pixels by more than their spread.
    const auto [mean, variance] = fusion::moments_of(problem.x);
    problem.set_statistics(mean, variance);
  }
  Array y = Array::channels_last(problem.x.shape);
  primitive->run({{DNNL_ARG_SRC, problem.x.read<float>()},
                  {DNNL_ARG_SCALE, problem.weight.read<float>()},
                  {DNNL_ARG_SHIFT, problem.bias.read<float>()},
                  {DNNL_ARG_MEAN, problem.mean.read<float>()},
                  {DNNL_ARG_VARIANCE, problem.variance.read<float>()},
                  {DNNL_ARG_DST, y.write<float>()}});
  return {y, static_cast<double>(problem.pixels())};
}

/// Whether the primitive's float32 sums over all pixels have stayed close to precise ones.
bool has_precise_sums(const Problem& problem, const Array& dy, const Gradients& result) {
  if (problem.pixels() <= kMostFloat32Terms) return true;
  const auto [plain, centred] = fusion::NormGradient{problem.x, dy, problem.mean}.sums();
  double largest = 0;
  double error = 0;
  for (int64_t c = 0; c < problem.channels(); ++c) {
    const double of_weight = centred[c] / std::sqrt(problem.variance.read<float>()[c] + problem.eps);
    largest = std::max({largest, std::abs(plain[c]), std::abs(of_weight)});
    error = std::max({error, std::abs(result.bias.read<float>()[c] - plain[c]),
                      std::abs(result.weight.read<float>()[c] - of_weight)});
  }
  return error <= 2e-5 * largest;
}

Gradients backward(const Problem& problem, Array dy, bool needs_input) {
  const auto primitive = cached(backward_cache, signature(problem), [&] {
    return Primitive(backward_cache, [&](const auto& engine, const auto& attributes) {
      const auto data = data_desc(problem);
      return dnnl::batch_normalization_backward::primitive_desc(
          engine, dnnl::prop_kind::backward, data, data, data, static_cast<float>(problem.eps), flags(problem),
          describe_forward(problem, engine, attributes, flags(problem)), attributes);
    });
  });
  dy = to_channels_last(dy);
  Gradients result{Array::channels_last(dy.shape), Array::like(problem.mean), Array::like(problem.mean)};
  primitive->run({{DNNL_ARG_SRC, problem.x.read<float>()},
                  {DNNL_ARG_SCALE, problem.weight.read<float>()},
                  {DNNL_ARG_MEAN, problem.mean.read<float>()},
                  {DNNL_ARG_VARIANCE, problem.variance.read<float>()},
                  {DNNL_ARG_DIFF_DST, dy.read<float>()},
                  {DNNL_ARG_DIFF_SRC, result.input.write<float>()},
                  {DNNL_ARG_DIFF_SCALE, result.weight.write<float>()},
                  {DNNL_ARG_DIFF_SHIFT, result.bias.write<float>()}});
  return has_precise_sums(problem, dy, result) ? result : kFused.backward(problem, std::move(dy), needs_input);
}

}  // namespace

const Kernel kOneDnn{forward, backward};

}  // namespace kiln::batch_norm_kernels
