#include "normalization/onednn.h"

#include <atomic>

#include "array_math.h"
#include "kernels/arguments.h"
#include "kernels/choice.h"
#include "math/vector_math.h"
#include "normalization/reference.h"
#include "parallel.h"
#include "primitive.h"
#include "profile.h"
#include "recorder.h"

namespace kiln::normalization {
namespace {

using cache::SignatureCache;
using dnnl::normalization_flags;

const auto kFlags = normalization_flags::use_scale | normalization_flags::use_shift;

struct Norm {
  explicit Norm(const char* name)
      : op(name), forward(SignatureCache::create(op, "forward")), backward(SignatureCache::create(op, "backward")) {}

  const char* op;
  SignatureCache& forward;
  SignatureCache& backward;
};

const Norm layer("layer_norm");
const Norm group("group_norm");

/// A contiguous input as rows, each with statistics of its own.
struct Problem {
  const Norm* norm;
  Shape shape;  ///< [rows, width], or for group norm [batch, channels, pixels].
  int64_t groups;
  float eps;

  int64_t rows() const { return shape[0] * groups; }
  int64_t width() const { return shape.numel() / rows(); }
  cache::Signature signature() const { return cache::Signature(shape, groups, eps); }

  template <class Descriptor>
  Descriptor forward(const dnnl::engine& engine, const dnnl::primitive_attr& attributes, auto statistics,
                     normalization_flags flags) const {
    const auto data = contiguous_desc(shape);
    return {engine, dnnl::prop_kind::forward_training, data, data, statistics, eps, flags, attributes};
  }

  /// The two primitives differ in one argument, which says how the statistics are taken.
  template <class Forward, class Backward>
  dnnl::primitive_desc_base describe(bool is_backward, const dnnl::engine& engine,
                                     const dnnl::primitive_attr& attributes, auto statistics) const {
    using Hint = Forward::primitive_desc;
    if (!is_backward)
      return forward<Hint>(engine, attributes, statistics, kFlags | normalization_flags::use_global_stats);
    const auto data = contiguous_desc(shape);
    return typename Backward::primitive_desc(engine, dnnl::prop_kind::backward, data, data, data, statistics, eps,
                                             kFlags, forward<Hint>(engine, attributes, statistics, kFlags), attributes);
  }

  auto primitive(bool is_backward) const {
    SignatureCache& cache = is_backward ? norm->backward : norm->forward;
    return cached(cache, signature(), [&] {
      return Primitive(cache, [&](const auto& engine, const auto& attributes) {
        using namespace dnnl;
        return norm == &layer ? describe<layer_normalization_forward, layer_normalization_backward>(
                                    is_backward, engine, attributes, contiguous_desc({rows()}))
                              : describe<group_normalization_forward, group_normalization_backward>(is_backward, engine,
                                                                                                    attributes, groups);
      });
    });
  }
};

/// oneDNN would add in float32, and miss the mean of a long row by more than its spread. Tells whether all rows suit
/// the primitives.
bool gather_statistics(const Problem& p, const float* x, float* means, float* variances) {
  const int64_t width = p.width();
  const profile::Span span({p.norm->op, "forward", "kiln:statistics"}, p.shape);
  std::atomic<bool> suits = true;
  parallel_for(p.rows(), kGrain / width, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const auto [mean, variance] = vector_moments(x + (row * width), width);
      means[row] = static_cast<float>(mean);
      variances[row] = static_cast<float>(variance);
      if (!suits_float32(variance + p.eps)) suits = false;
    }
  });
  return suits;
}

void backward(const Problem& all, autograd::Backward& pass) {
  const Array dy = to_contiguous(std::exchange(pass.grad(), {}));
  const Array& scale = pass.saved(1);
  const Array dx = reuse(dy);
  const int64_t blocks = ceil_div(all.shape[0], kMostFloat32Terms);
  const Array dscale = Array::empty({blocks, scale.numel()});
  const Array dshift = Array::like(dscale);
  for (int64_t block = 0; block < blocks; ++block) {
    Problem p = all;
    p.shape[0] = std::min(kMostFloat32Terms, all.shape[0] - (block * kMostFloat32Terms));
    const int64_t row = block * kMostFloat32Terms * p.groups;
    p.primitive(true)->run({{DNNL_ARG_SRC, pass.saved(0).read<float>() + (row * p.width())},
                            {DNNL_ARG_SCALE, scale.read<float>()},
                            {DNNL_ARG_MEAN, pass.saved(2).read<float>() + row},
                            {DNNL_ARG_VARIANCE, pass.saved(3).read<float>() + row},
                            {DNNL_ARG_DIFF_DST, dy.read<float>() + (row * p.width())},
                            {DNNL_ARG_DIFF_SRC, dx.write<float>() + (row * p.width())},
                            {DNNL_ARG_DIFF_SCALE, dscale.select(0, block).write<float>()},
                            {DNNL_ARG_DIFF_SHIFT, dshift.select(0, block).write<float>()}});
  }
  pass.set(0, dx);
  pass.set(1, sum_to(dscale, {scale.numel()}).reshape(scale.shape));
  pass.set(2, sum_to(dshift, {scale.numel()}).reshape(scale.shape));
}

Tensor normalize(const Problem& p, const Tensor& input, const Shape& weight_shape, const Tensor& weight,
                 const Tensor& bias) {
  const char* op = p.norm->op;
  const Array x = to_contiguous(array_of(op, input));
  const Array means = Array::empty({p.rows()});
  const Array variances = Array::empty({p.rows()});
  if (!gather_statistics(p, x.read<float>(), means.write<float>(), variances.write<float>())) return {};

  autograd::Recorder record(op, {&input, &weight, &bias});
  const Array scale = weight.defined() ? to_contiguous(array_of(op, weight)) : filled(weight_shape, 1);
  const Array shift = bias.defined() ? to_contiguous(array_of(op, bias)) : filled(weight_shape, 0);
  Array y = Array::empty(x.shape);
  p.primitive(false)->run({{DNNL_ARG_SRC, x.read<float>()},
                           {DNNL_ARG_SCALE, scale.read<float>()},
                           {DNNL_ARG_SHIFT, shift.read<float>()},
                           {DNNL_ARG_MEAN, means.read<float>()},
                           {DNNL_ARG_VARIANCE, variances.read<float>()},
                           {DNNL_ARG_DST, y.write<float>()}});
  record.save({x, scale, means, variances});
  return record.finish(std::move(y), [p](autograd::Backward& pass) { backward(p, pass); });
}

}  // namespace

Tensor layer_norm_on_onednn(const Tensor& input, const Shape& normalized_shape, const Tensor& weight,
                            const Tensor& bias, double eps) {
  const int64_t width = normalized_shape.numel();
  return normalize({&layer, {input.numel() / width, width}, 1, static_cast<float>(eps)}, input, normalized_shape,
                   weight, bias);
}

Tensor group_norm_on_onednn(const Tensor& input, int64_t groups, const Tensor& weight, const Tensor& bias, double eps) {
  Shape shape = input.shape().slice(0, 2);
  shape.push_back(input.numel() / shape.numel());
  return normalize({&group, shape, groups, static_cast<float>(eps)}, input, {shape[1]}, weight, bias);
}

}  // namespace kiln::normalization
