#include <kiln/ops/softmax.h>

#include <algorithm>
#include <atomic>
#include <limits>

#include "array_math.h"
#include "kernels/arguments.h"
#include "kernels/choice.h"
#include "kernels/scan.h"
#include "math/vector_math.h"
#include "primitive.h"
#include "profile.h"
#include "recorder.h"
#include "reference_check.h"
#include "simd.h"
#include "softmax/reference.h"

namespace kiln {
namespace {

auto& forward_cache = cache::SignatureCache::create("softmax", "forward");
auto& backward_cache = cache::SignatureCache::create("softmax", "backward");

struct Problem {
  int64_t rows;
  int64_t width;
  bool is_log;

  /// oneDNN's logarithm is off by about 1e-6 near 1, which is all of a likely class's result.
  bool forward_is_precise_on_onednn() const { return !is_log; }
  cache::Signature signature() const { return cache::Signature(rows, width, is_log); }
  dnnl::algorithm algorithm() const {
    return is_log ? dnnl::algorithm::softmax_log : dnnl::algorithm::softmax_accurate;
  }
  dnnl::memory::desc data() const { return contiguous_desc({rows, width}); }
  dnnl::softmax_forward::primitive_desc describe(const dnnl::engine& engine,
                                                 const dnnl::primitive_attr& attributes) const {
    return {engine, dnnl::prop_kind::forward_training, algorithm(), data(), data(), 1, attributes};
  }
};

/// Calls `body(first element)` for each row.
void for_each_row(const Problem& p, const char* direction, FunctionRef<void(int64_t)> body) {
  const profile::Span span({"softmax", direction, "kiln:vector"}, {p.rows, p.width});
  parallel_for(p.rows, kGrain / p.width, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) body(row * p.width);
  });
}

Array forward(const Problem& p, const Array& x) {
  Array y = reuse(x);
  if (!p.forward_is_precise_on_onednn()) {
    const auto* in = x.read<float>();
    auto* out = y.write<float>();
    for_each_row(p, "forward", [&](int64_t at) { vector_log_softmax(out + at, in + at, p.width); });
    return y;
  }
  cached(forward_cache, p.signature(), [&] {
    return Primitive(forward_cache,
                     [&](const auto& engine, const auto& attributes) { return p.describe(engine, attributes); });
  })->run({{DNNL_ARG_SRC, x.read<float>()}, {DNNL_ARG_DST, y.write<float>()}});
  return y;
}

Array backward(const Problem& p, const Array& y, const Array& dy) {
  Array dx = reuse(dy);
  if (!onednn_has_avx512() && !prefers_onednn()) {  // Without AVX-512, oneDNN has only scalar code.
    const auto* result = y.read<float>();
    const auto* upstream = dy.read<float>();
    auto* out = dx.write<float>();
    for_each_row(p, "backward",
                 [&](int64_t at) { vector_softmax_backward(out + at, result + at, upstream + at, p.width, p.is_log); });
    return dx;
  }
  cached(backward_cache, p.signature(),
         [&] {
           return Primitive(backward_cache, [&](const auto& engine, const auto& attributes) {
             return dnnl::softmax_backward::primitive_desc(engine, p.algorithm(), p.data(), p.data(), p.data(), 1,
                                                           p.describe(engine, attributes), attributes);
           });
         })
      ->run({{DNNL_ARG_DST, y.read<float>()},
             {DNNL_ARG_DIFF_DST, dy.read<float>()},
             {DNNL_ARG_DIFF_SRC, dx.write<float>()}});
  return dx;
}

/// oneDNN hides NaN and +inf. Its plain softmax is right about -inf, which masks use.
bool all_below_infinity(const Array& dense) {
  const auto* values = dense.read<float>();
  std::atomic<bool> below = true;
  parallel_for(dense.numel(), 4 * kGrain, [&](int64_t begin, int64_t end) {
    int faults = 0;
#pragma omp simd reduction(| : faults)
    for (int64_t i = begin; i < end; ++i) faults |= values[i] < std::numeric_limits<float>::infinity() ? 0 : 1;
    if (faults != 0) below = false;
  });
  return below;
}

Tensor normalize(const char* op, Tensor input, int64_t dim, bool is_log) {
  if (reference_check::applies(input)) {
    return reference_check::run(op, {input}, [&](const auto& x) { return normalize(op, x[0], dim, is_log); });
  }
  const Array& given = array_of(op, input);
  require_floating(op, given);
  const int64_t axis = wrap_axis(op, dim, given.rank());
  if (!is_accelerated(given) || given.rank() == 0) return reference_softmax(input, axis, is_log);

  Shape order = axes_by_stride(given.shape, given.strides);
  int64_t* place = std::ranges::find(order, axis);
  std::rotate(place, place + 1, order.end());
  const Array x = to_strides(given, strides_in_order(given.shape, order));
  if (!(is_log ? all_finite(x) : all_below_infinity(x))) return reference_softmax(input, axis, is_log);

  autograd::Recorder record(op, {&input});
  input = Tensor();  // Its memory may now hold the result.
  const Problem problem{x.numel() / x.shape[axis], x.shape[axis], is_log};
  Array y = forward(problem, x);
  record.save({y});
  return record.finish(std::move(y), [problem](autograd::Backward& pass) {
    const Array& saved = pass.saved(0);
    const Array dy = to_strides(std::exchange(pass.grad(), {}), saved.strides);
    pass.set(0, backward(problem, saved, dy));
  });
}

}  // namespace

Tensor softmax(Tensor input, int64_t dim) { return normalize("softmax", std::move(input), dim, false); }
Tensor log_softmax(Tensor input, int64_t dim) { return normalize("log_softmax", std::move(input), dim, true); }

}  // namespace kiln
