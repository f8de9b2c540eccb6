#include <kiln/ops/softmax.h>

#include <algorithm>
#include <atomic>
#include <limits>

#include "array_math.h"
#include "kernels/arguments.h"
#include "kernels/choice.h"
#include "kernels/in_float32.h"
#include "kernels/scan.h"
#include "math/vector_math.h"
#include "operator.h"
#include "primitive.h"
#include "profile.h"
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

Array normalized(const Problem& p, const Array& x) {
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

Array input_gradient(const Problem& p, const Array& y, const Array& dy) {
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

struct Softmax final : autograd::Operator {
  Softmax(const char* op, int64_t its_axis, bool is_log)
      : Operator(op, Kind::Fast), axis(its_axis), p{.is_log = is_log} {}

  Array forward(autograd::Forward& call) override {
    const Array& given = call.input(0);
    if (!is_accelerated(given) || given.rank() == 0) return {};
    Shape order = axes_by_stride(given.shape, given.strides);
    int64_t* place = std::ranges::find(order, axis);
    std::rotate(place, place + 1, order.end());
    const Array x = to_strides(given, strides_in_order(given.shape, order));
    if (!(p.is_log ? all_finite(x) : all_below_infinity(x))) return {};

    call.take(0);  // Its memory may now hold the result.
    p.width = x.shape[axis];
    p.rows = x.numel() / p.width;
    Array y = normalized(p, x);
    call.save_result(0, y);
    return y;
  }

  Tensor composite(const autograd::Tensors& x) const override { return reference_softmax(x[0], axis, p.is_log); }

  void backward(autograd::Backward& pass) const override {
    const Array dy = to_strides(pass.take_grad(), pass.result().strides);
    pass.set(0, input_gradient(p, pass.result(), dy));
  }

  void vjp(autograd::Backward& pass) const override {
    const Tensor y = pass.tracked_result();
    const Tensor dy = pass.tracked_grad();
    const Tensor total = sum(p.is_log ? dy : dy * y, axis, {.keepdim = true});
    pass.set(0, p.is_log ? dy - exp(y) * total : y * (dy - total));
  }

  onnx::Value to_onnx(onnx::Call& c) const override {
    if (c.shape(0).empty()) return c.value_of(composite(c.tensors()));
    return c.node(p.is_log ? "LogSoftmax" : "Softmax", c.inputs(), {{"axis", axis}});
  }

  int64_t axis;
  Problem p;
};

Tensor normalize(const char* op, Tensor input, int64_t dim, bool is_log) {
  if (is_bfloat16(input)) return in_float32(normalize, op, input, dim, is_log);
  require_floating(op, array_of(op, input));
  const Softmax softmax(op, wrap_axis(op, dim, input.dim()), is_log);
  return call(softmax, std::move(input));
}

}  // namespace

Tensor softmax(Tensor input, int64_t dim) { return normalize("softmax", std::move(input), dim, false); }
Tensor log_softmax(Tensor input, int64_t dim) { return normalize("log_softmax", std::move(input), dim, true); }

}  // namespace kiln
