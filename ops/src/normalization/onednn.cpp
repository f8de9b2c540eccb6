#include <atomic>

#include "array_math.h"
#include "kernels/arguments.h"
#include "kernels/choice.h"
#include "normalization/kernels.h"
#include "parallel.h"
#include "primitive.h"
#include "profile.h"

namespace kiln::normalization {
namespace {

using cache::SignatureCache;
using dnnl::normalization_flags;

const std::array layer_caches{&SignatureCache::create("layer_norm", "forward"),
                              &SignatureCache::create("layer_norm", "backward")};
auto& rms_cache = SignatureCache::create("rms_norm", "forward");
const std::array group_caches{&SignatureCache::create("group_norm", "forward"),
                              &SignatureCache::create("group_norm", "backward")};

/// The two primitives differ in one argument, which says how the statistics are taken.
template <class Forward, class Backward>
dnnl::primitive_desc_base describe(const Problem& p, bool is_backward, const dnnl::engine& engine,
                                   const dnnl::primitive_attr& attributes, const auto& statistics) {
  const auto data = contiguous_desc(p.shape);
  const auto eps = static_cast<float>(p.eps);
  auto flags = normalization_flags::use_scale | normalization_flags::use_shift;
  if (p.is_rms) flags |= normalization_flags::rms_norm;
  typename Forward::primitive_desc forward(engine, dnnl::prop_kind::forward_training, data, data, statistics, eps,
                                           is_backward ? flags : flags | normalization_flags::use_global_stats,
                                           attributes);
  if (!is_backward) return forward;
  return typename Backward::primitive_desc(engine, dnnl::prop_kind::backward, data, data, data, statistics, eps, flags,
                                           forward, attributes);
}

auto primitive_for(const Problem& p, DType dtype, bool is_backward) {
  SignatureCache& cache = p.is_rms ? rms_cache : *(p.has_groups ? group_caches : layer_caches)[is_backward ? 1 : 0];
  return cached(cache, cache::Signature(dtype, p.shape, p.groups, p.eps), [&] {
    return Primitive(cache, [&](const auto& engine, const auto& attributes) {
      using namespace dnnl;
      return p.has_groups ? describe<group_normalization_forward, group_normalization_backward>(p, is_backward, engine,
                                                                                                attributes, p.groups)
                          : describe<layer_normalization_forward, layer_normalization_backward>(
                                p, is_backward, engine, attributes, contiguous_desc({p.rows()}));
    });
  });
}

/// oneDNN would add in float32, and miss the mean of a long row by more than its spread. Tells whether all rows suit
/// the primitives.
bool gather_statistics(const Problem& p, const float* x, float* means, float* variances) {
  const int64_t width = p.width();
  const profile::Span span({p.name(), "forward", "kiln:statistics"}, p.shape);
  std::atomic<bool> suits = true;
  parallel_for(p.rows(), kGrain / width, [&](int64_t begin, int64_t end) {
    if (!measure_rows(p, end - begin, x + (begin * width), means + begin, variances + begin)) suits = false;
  });
  return suits;
}

Array forward(const Problem& p, Kept& kept, const Array& given_shift) {
  kept = {to_contiguous(kept.x), kept.scale, Array::empty({p.rows()}), Array::empty({p.rows()})};
  if (!gather_statistics(p, kept.x.read<float>(), kept.means.write<float>(), kept.spreads.write<float>())) return {};
  const Array shift = given_shift.defined() ? given_shift : filled(kept.scale.shape, 0);
  Array y = Array::empty(kept.x.shape);
  primitive_for(p, y.dtype, false)
      ->run({{DNNL_ARG_SRC, kept.x.read<float>()},
             {DNNL_ARG_SCALE, kept.scale.read<float>()},
             {DNNL_ARG_SHIFT, shift.read<float>()},
             {DNNL_ARG_MEAN, kept.means.read<float>()},
             {DNNL_ARG_VARIANCE, kept.spreads.read<float>()},
             {DNNL_ARG_DST, y.write<float>()}});
  return y;
}

std::array<Array, 3> backward(const Problem& all, const Kept& kept, Array dy, bool /*needs_input*/) {
  // oneDNN's backward pass of RMS norm still takes away the gradient through the mean.
  if (all.is_rms) return kRows.backward(all, kept, std::move(dy), true);
  dy = to_contiguous(dy);
  const Array dx = reuse(dy);
  const int64_t blocks = ceil_div(all.shape[0], kMostFloat32Terms);
  const Array dscale = Array::empty({blocks, kept.scale.numel()});
  const Array dshift = Array::like(dscale);
  for (int64_t block = 0; block < blocks; ++block) {
    Problem p = all;
    p.shape[0] = std::min(kMostFloat32Terms, all.shape[0] - (block * kMostFloat32Terms));
    const int64_t row = block * kMostFloat32Terms * p.groups;
    primitive_for(p, dy.dtype, true)
        ->run({{DNNL_ARG_SRC, kept.x.read<float>() + (row * p.width())},
               {DNNL_ARG_SCALE, kept.scale.read<float>()},
               {DNNL_ARG_MEAN, kept.means.read<float>() + row},
               {DNNL_ARG_VARIANCE, kept.spreads.read<float>() + row},
               {DNNL_ARG_DIFF_DST, dy.read<float>() + (row * p.width())},
               {DNNL_ARG_DIFF_SRC, dx.write<float>() + (row * p.width())},
               {DNNL_ARG_DIFF_SCALE, dscale.select(0, block).write<float>()},
               {DNNL_ARG_DIFF_SHIFT, dshift.select(0, block).write<float>()}});
  }
  return {dx, dscale, dshift};
}

}  // namespace

const Kernel kOneDnn{forward, backward};

}  // namespace kiln::normalization
