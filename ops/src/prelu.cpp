#include <kiln/ops/arithmetic.h>
#include <kiln/ops/prelu.h>

#include "array_math.h"
#include "kernels/arguments.h"
#include "kernels/choice.h"
#include "kernels/scan.h"
#include "operator.h"
#include "primitive.h"

namespace kiln {
namespace {

constexpr const char* kOp = "prelu";
// oneDNN's vectors run along the channels.
constexpr int64_t kFewestChannels = 4;

auto& forward_cache = cache::SignatureCache::create(kOp, "forward");
auto& backward_cache = cache::SignatureCache::create(kOp, "backward");

struct Problem {
  int64_t pixels;
  int64_t channels;

  cache::Signature signature() const { return cache::Signature(pixels, channels); }
  dnnl::memory::desc data() const { return contiguous_desc({pixels, channels}); }
  dnnl::memory::desc slopes() const { return contiguous_desc({1, channels}); }
  dnnl::prelu_forward::primitive_desc describe(const dnnl::engine& engine,
                                               const dnnl::primitive_attr& attributes) const {
    return {engine, dnnl::prop_kind::forward_training, data(), slopes(), data(), attributes};
  }
};

struct Prelu final : autograd::Operator {
  explicit Prelu(int64_t channels) : Operator(kOp, Kind::Fast), all{.channels = channels} {}

  Array forward(autograd::Forward& call) override {
    const Array& given = call.input(0);
    if (!is_accelerated(given) || given.rank() < 2 || (all.channels < kFewestChannels && !prefers_onednn())) return {};
    const Array x = to_channels_last(given);
    const Array slopes = to_contiguous(call.input(1).expand({all.channels}));
    if (!all_finite(x) || !all_finite(slopes)) return {};  // oneDNN would hide NaN.

    all.pixels = x.numel() / all.channels;
    Array y = Array::channels_last(x.shape);
    const auto describe = [&](const auto& engine, const auto& attributes) { return all.describe(engine, attributes); };
    cached(forward_cache, all.signature(), [&] { return Primitive(forward_cache, describe); })
        ->run({{DNNL_ARG_SRC, x.read<float>()},
               {DNNL_ARG_WEIGHTS, slopes.read<float>()},
               {DNNL_ARG_DST, y.write<float>()}});
    call.save_input(0, x);
    call.save_input(1, call.input(1));
    return y;
  }

  Tensor composite(const autograd::Tensors& x) const override {
    const Shape along_channels = x[1].numel() == 1 ? Shape() : join({all.channels}, Shape::filled(x[0].dim() - 2, 1));
    return x[0] * where(x[0] > 0, 1, x[1].reshape(along_channels));
  }

  void backward(autograd::Backward& pass) const override {
    const Array slopes = to_contiguous(pass.input(1).expand({all.channels}));
    const Array dy = to_channels_last(pass.grad());
    const Array dx = Array::channels_last(dy.shape);
    // Autograd adds up the shares of the blocks.
    const Array dslopes = Array::empty({ceil_div(all.pixels, kMostFloat32Terms), all.channels});
    for (int64_t first = 0; first < all.pixels; first += kMostFloat32Terms) {
      const Problem p{std::min(kMostFloat32Terms, all.pixels - first), all.channels};
      const auto describe = [&](const auto& engine, const auto& attributes) {
        return dnnl::prelu_backward::primitive_desc(engine, p.data(), p.slopes(), p.data(), p.slopes(), p.data(),
                                                    p.describe(engine, attributes), attributes);
      };
      const int64_t at = first * p.channels;
      cached(backward_cache, p.signature(), [&] { return Primitive(backward_cache, describe); })
          ->run({{DNNL_ARG_SRC, pass.input(0).read<float>() + at},
                 {DNNL_ARG_WEIGHTS, slopes.read<float>()},
                 {DNNL_ARG_DIFF_DST, dy.read<float>() + at},
                 {DNNL_ARG_DIFF_SRC, dx.write<float>() + at},
                 {DNNL_ARG_DIFF_WEIGHTS, dslopes.write<float>() + (at / kMostFloat32Terms)}});
    }
    pass.set(0, dx);
    pass.set(1, dslopes);
  }

  void vjp(autograd::Backward& pass) const override { pass.differentiate(*this); }
  onnx::Value to_onnx(onnx::Call& c) const override { return c.value_of(composite(c.tensors())); }

  Problem all;
};

}  // namespace

Tensor prelu(const Tensor& input, const Tensor& weight) {
  const Array& x = array_of(kOp, input);
  const Array& w = array_of(kOp, weight);
  require_floating(kOp, x);
  require_type_of(kOp, x, "weight", w);
  const int64_t channels = x.rank() >= 2 ? x.shape[1] : 1;
  require(w.rank() <= 1 && (w.numel() == 1 || w.numel() == channels),
          "prelu: weight must hold one slope, or one for each channel, but has shape {} for an input of shape {}",
          w.shape, x.shape);
  return call(Prelu(channels), input, weight);
}

}  // namespace kiln
