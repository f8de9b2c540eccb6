#include <kiln/ops/normalization.h>

#include <atomic>

#include "array_math.h"
#include "kernels/arguments.h"
#include "math/vector_math.h"
#include "normalization/reference.h"
#include "parallel.h"
#include "primitive.h"
#include "profile.h"
#include "recorder.h"
#include "reference_check.h"

namespace kiln {
namespace {

constexpr const char* kOp = "layer_norm";

auto& forward_cache = cache::SignatureCache::create(kOp, "forward");
auto& backward_cache = cache::SignatureCache::create(kOp, "backward");

const auto kFlags = dnnl::normalization_flags::use_scale | dnnl::normalization_flags::use_shift;

struct Problem {
  int64_t rows;
  int64_t width;
  float eps;

  cache::Signature signature() const { return cache::Signature(rows, width, eps); }
  dnnl::memory::desc data() const { return contiguous_desc({rows, width}); }
  dnnl::memory::desc statistic() const { return contiguous_desc({rows}); }
  dnnl::layer_normalization_forward::primitive_desc describe(const dnnl::engine& engine,
                                                             const dnnl::primitive_attr& attributes,
                                                             dnnl::normalization_flags flags) const {
    return {engine, dnnl::prop_kind::forward_training, data(), data(), statistic(), eps, flags, attributes};
  }
};

/// oneDNN would add in float32, and miss the mean of a long row by more than its spread. Tells whether all rows suit
/// the primitives.
bool gather_statistics(const Problem& p, const float* x, float* means, float* variances) {
  const profile::Span span({kOp, "forward", "kiln:statistics"}, {p.rows, p.width});
  std::atomic<bool> suits = true;
  parallel_for(p.rows, kGrain / p.width, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const auto [mean, variance] = vector_moments(x + (row * p.width), p.width);
      means[row] = static_cast<float>(mean);
      variances[row] = static_cast<float>(variance);
      if (!normalization::suits_float32(variance + p.eps)) suits = false;
    }
  });
  return suits;
}

void backward(const Problem& p, autograd::Backward& pass) {
  const auto primitive = cached(backward_cache, p.signature(), [&] {
    return Primitive(backward_cache, [&](const auto& engine, const auto& attributes) {
      return dnnl::layer_normalization_backward::primitive_desc(engine, dnnl::prop_kind::backward, p.data(), p.data(),
                                                                p.data(), p.statistic(), p.eps, kFlags,
                                                                p.describe(engine, attributes, kFlags), attributes);
    });
  });
  const Array dy = to_contiguous(std::exchange(pass.grad(), {}));
  const Array& scale = pass.saved(1);
  const Array dx = reuse(dy);
  const Array dscale = Array::empty(scale.shape);
  const Array dshift = Array::empty(scale.shape);
  primitive->run({{DNNL_ARG_SRC, pass.saved(0).read<float>()},
                  {DNNL_ARG_SCALE, scale.read<float>()},
                  {DNNL_ARG_MEAN, pass.saved(2).read<float>()},
                  {DNNL_ARG_VARIANCE, pass.saved(3).read<float>()},
                  {DNNL_ARG_DIFF_DST, dy.read<float>()},
                  {DNNL_ARG_DIFF_SRC, dx.write<float>()},
                  {DNNL_ARG_DIFF_SCALE, dscale.write<float>()},
                  {DNNL_ARG_DIFF_SHIFT, dshift.write<float>()}});
  pass.set(0, dx);
  pass.set(1, dscale);
  pass.set(2, dshift);
}

}  // namespace

Tensor layer_norm(const Tensor& input, const IntOrList& normalized_shape, const Tensor& weight, const Tensor& bias,
                  const NormalizationOptions& options) {
  if (reference_check::applies(input)) {
    return reference_check::run(kOp, {input, weight, bias},
                                [&](const auto& x) { return layer_norm(x[0], normalized_shape, x[1], x[2], options); });
  }
  const Array& given = array_of(kOp, input);
  require_floating(kOp, given);
  const int64_t leading = given.rank() - normalized_shape.size();
  require(!normalized_shape.empty() && leading >= 0 && given.shape.slice(leading, given.rank()) == normalized_shape,
          "layer_norm: normalized_shape {} must be one or more of the last sizes of the input's shape {}",
          normalized_shape, given.shape);
  for (const auto& [name, array] : {std::pair("weight", optional_array(weight)), {"bias", optional_array(bias)}}) {
    require_type_of(kOp, given, name, array);
    require(!array.defined() || array.shape == normalized_shape, "layer_norm: {} must have shape {}, but has {}", name,
            normalized_shape, array.shape);
  }
  const Problem p{given.shape.slice(0, leading).numel(), normalized_shape.numel(), static_cast<float>(options.eps)};
  const auto reference = [&] { return normalization::reference(input, {p.rows, p.width}, weight, bias, options.eps); };
  if (!is_accelerated(given)) return reference();
  const Array x = to_contiguous(given);
  const Array means = Array::empty({p.rows});
  const Array variances = Array::empty({p.rows});
  if (!gather_statistics(p, x.read<float>(), means.write<float>(), variances.write<float>())) return reference();

  autograd::Recorder record(kOp, {&input, &weight, &bias});
  const Array scale = weight.defined() ? to_contiguous(array_of(kOp, weight)) : filled(normalized_shape, 1);
  const Array shift = bias.defined() ? to_contiguous(array_of(kOp, bias)) : filled(normalized_shape, 0);
  Array y = Array::empty(x.shape);
  const auto primitive = cached(forward_cache, p.signature(), [&] {
    return Primitive(forward_cache, [&](const auto& engine, const auto& attributes) {
      return p.describe(engine, attributes, kFlags | dnnl::normalization_flags::use_global_stats);
    });
  });
  primitive->run({{DNNL_ARG_SRC, x.read<float>()},
                  {DNNL_ARG_SCALE, scale.read<float>()},
                  {DNNL_ARG_SHIFT, shift.read<float>()},
                  {DNNL_ARG_MEAN, means.read<float>()},
                  {DNNL_ARG_VARIANCE, variances.read<float>()},
                  {DNNL_ARG_DST, y.write<float>()}});
  record.save({x, scale, means, variances});
  return record.finish(std::move(y), [p](autograd::Backward& pass) { backward(p, pass); });
}

}  // namespace kiln
