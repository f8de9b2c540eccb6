#include <kiln/ops/arithmetic.h>
#include <kiln/ops/prelu.h>

#include "array_math.h"
#include "kernels/arguments.h"
#include "kernels/choice.h"
#include "kernels/scan.h"
#include "primitive.h"
#include "recorder.h"
#include "reference_check.h"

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

void backward(const Problem& all, autograd::Backward& pass) {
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
        ->run({{DNNL_ARG_SRC, pass.saved(0).read<float>() + at},
               {DNNL_ARG_WEIGHTS, pass.saved(1).read<float>()},
               {DNNL_ARG_DIFF_DST, dy.read<float>() + at},
               {DNNL_ARG_DIFF_SRC, dx.write<float>() + at},
               {DNNL_ARG_DIFF_WEIGHTS, dslopes.write<float>() + (at / kMostFloat32Terms)}});
  }
  pass.set(0, dx);
  pass.set(1, dslopes);
}

Tensor on_onednn(const Tensor& input, const Tensor& weight, const Array& x, const Array& slopes) {
  autograd::Recorder record(kOp, {&input, &weight});
  const Problem p{x.numel() / x.shape[1], x.shape[1]};
  Array y = Array::channels_last(x.shape);
  cached(forward_cache, p.signature(),
         [&] {
           return Primitive(forward_cache,
                            [&](const auto& engine, const auto& attributes) { return p.describe(engine, attributes); });
         })
      ->run({{DNNL_ARG_SRC, x.read<float>()},
             {DNNL_ARG_WEIGHTS, slopes.read<float>()},
             {DNNL_ARG_DST, y.write<float>()}});
  record.save({x, slopes});
  return record.finish(std::move(y), [p](autograd::Backward& pass) { backward(p, pass); });
}

}  // namespace

Tensor prelu(const Tensor& input, const Tensor& weight) {
  if (reference_check::applies(input)) {
    return reference_check::run(kOp, {input, weight}, [](const auto& x) { return prelu(x[0], x[1]); });
  }
  const Array& given = array_of(kOp, input);
  const Array& w = array_of(kOp, weight);
  require_floating(kOp, given);
  require_type_of(kOp, given, "weight", w);
  const int64_t channels = given.rank() >= 2 ? given.shape[1] : 1;
  require(w.rank() <= 1 && (w.numel() == 1 || w.numel() == channels),
          "prelu: weight must hold one slope, or one for each channel, but has shape {} for an input of shape {}",
          w.shape, given.shape);
  if (is_accelerated(given) && (channels >= kFewestChannels || (prefers_onednn() && given.rank() >= 2))) {
    const Array x = to_channels_last(given);
    const Array slopes = to_contiguous(w.expand({channels}));
    // oneDNN would hide NaN.
    if (all_finite(x) && all_finite(slopes)) return on_onednn(input, weight, x, slopes);
  }
  const Shape along_channels = w.numel() == 1 ? Shape() : join({channels}, Shape::filled(given.rank() - 2, 1));
  return input * where(input > 0, 1, weight.reshape(along_channels));
}

}  // namespace kiln
