#include <kiln/ops/arithmetic.h>
#include <kiln/ops/lrn.h>
#include <kiln/ops/pooling.h>
#include <kiln/ops/resize.h>
#include <cmath>

#include "array_math.h"
#include "kernels/arguments.h"
#include "kernels/choice.h"
#include "kernels/scan.h"
#include "lrn/kernels.h"
#include "operator.h"

namespace kiln {
namespace {

/// oneDNN takes the cube of k + alpha x^2, which must stay within float32.
bool onednn_has_range_for(const lrn::Problem& p, const Array& x) {
  constexpr double kMost = 1e10;
  return p.k > 1 / kMost && p.k < kMost &&
         all_finite(x, static_cast<float>(std::sqrt(kMost / std::max(p.alpha, 1e-9))));
}

const lrn::Kernel& choose(const lrn::Problem& p, const Array& x) {
  if (!is_accelerated(x) || !(p.k > 0 && p.alpha >= 0 && p.beta > 0)) return lrn::kReference;
  const bool is_wanted = prefers_onednn() ? lrn::onednn_has(p) : lrn::onednn_is_fast(p);
  return is_wanted && onednn_has_range_for(p, x) ? lrn::kOneDnn : lrn::kVector;
}

constexpr const char* kOp = "local_response_norm";

struct ResponseNorm final : autograd::Operator {
  explicit ResponseNorm(const lrn::Problem& problem) : Operator(kOp, Kind::Fast), p(problem) {}

  Array forward(autograd::Forward& call) override {
    const Array x = to_channels_last(call.take(0));
    p.for_backward = call.records();
    kernel = &choose(p, x);
    auto [y, workspace] = kernel->forward(p, x);
    call.save_input(0, x);
    call.save_extra(0, workspace);
    return std::move(y);
  }

  Tensor composite(const autograd::Tensors& inputs) const override {
    const Tensor x = inputs[0].transpose(1, -1);
    if (x.numel() == 0) return inputs[0].clone();
    const int64_t window = p.before() + p.after() + 1;
    const Tensor squares = pad(pow(x, 2).reshape({p.pixels, 1, p.channels}), {p.before(), p.after()});
    const Tensor means = avg_pool1d(squares, window, {.stride = 1}).reshape(x.shape());
    const double share = p.alpha * static_cast<double>(window) / static_cast<double>(p.size);
    return (x * pow(p.k + means * share, -p.beta)).transpose(1, -1);
  }

  void backward(autograd::Backward& pass) const override {
    pass.set(0, kernel->backward(p, pass.input(0), to_channels_last(pass.grad()), pass.extra(0)));
  }

  void vjp(autograd::Backward& pass) const override { pass.differentiate(*this); }

  onnx::Value to_onnx(onnx::Call& c) const override {
    // Runtimes have kernels only for this case.
    if (p.size % 2 == 0 || c.shape(0).size() != 4 || p.alpha <= 0 || p.beta <= 0 || c.input(0).dtype != DType::Float32)
      return c.value_of(composite(c.tensors()));
    return c.node("LRN", c.inputs(), {{"size", p.size}, {"alpha", p.alpha}, {"beta", p.beta}, {"bias", p.k}});
  }

  lrn::Problem p;
  const lrn::Kernel* kernel = nullptr;
};

}  // namespace

Tensor local_response_norm(Tensor input, int64_t size, const LocalResponseNormOptions& options) {
  const Array& x = array_of(kOp, input);
  require_floating(kOp, x);
  require(x.rank() >= 3, "local_response_norm: the input must have at least 3 dimensions, but has shape {}", x.shape);
  require(size >= 1, "local_response_norm: size must be at least 1, but is {}", size);
  const int64_t channels = x.shape[1];
  const ResponseNorm norm(
      {channels == 0 ? 0 : x.numel() / channels, channels, size, options.alpha, options.beta, options.k});
  return call(norm, std::move(input));
}

}  // namespace kiln
