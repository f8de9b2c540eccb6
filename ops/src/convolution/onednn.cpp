#include "array_math.h"
#include "convolution/descriptors.h"
#include "convolution/explicit_padding.h"
#include "convolution/kernels.h"
#include "fork_and_exit.h"
#include "fusion/layer_weights.h"
#include "fusion/pixel_reader.h"
#include "primitive.h"

namespace kiln::conv {
namespace {

using cache::SignatureCache;
using dnnl::memory;

struct Caches {
  explicit Caches(const char* op)
      : forward(SignatureCache::create(op, "forward")),
        data(SignatureCache::create(op, "backward data")),
        weights(SignatureCache::create(op, "backward weights")) {}

  SignatureCache& forward;
  SignatureCache& data;
  SignatureCache& weights;
};

const Caches convolution_caches("convolution");
const Caches deconvolution_caches("deconvolution");
const Caches& caches_of(const ConvGeometry& g) { return g.transposed ? deconvolution_caches : convolution_caches; }

struct Entry {
  Primitive primitive;
  LayoutPtr weights;
};

DType type_of(const ConvGeometry& g) { return g.narrows ? DType::BFloat16 : DType::Float32; }

ConvGeometry in_float32(ConvGeometry g) {
  g.narrows = false;
  g.in_type = g.out_type = DType::Float32;
  return g;
}

/// Whether oneDNN's bfloat16 convolution may read past its input, or past its copy of a row. It multiplies in pairs,
/// which a group of one channel leaves half empty. Depthwise signals and images have a kernel of their own.
bool overreads_when_narrow(const ConvGeometry& g) {
  const bool depthwise = g.rank < 3 && g.groups > 1 && g.group_outputs() == 1;
  return g.narrows && g.group_inputs() == 1 && !depthwise;
}

/// `describe<Op>(descriptors, engine, attributes)` builds the primitive, which has `weights` as `weights_argument`.
template <class Describe>
auto entry(SignatureCache& cache, cache::Signature&& key, const ConvGeometry& g, const Array& weights,
           int weights_argument, const Describe& describe) {
  key.add(weights.dtype);
  return cached(cache, std::move(key), [&] {
    const auto type = onednn_type(type_of(g));
    const Descriptors as_stored(g, type, onednn_type(weights.dtype), type);
    const Descriptors d = weights_argument == DNNL_ARG_DIFF_WEIGHTS ? as_stored : Descriptors(g, type, type, type);
    Primitive primitive(
        cache,
        [&](const auto& engine, const auto& attributes) -> dnnl::primitive_desc_base {
          if (g.transposed) return describe.template operator()<Deconvolution>(d, engine, attributes);
          return describe.template operator()<Convolution>(d, engine, attributes);
        },
        g.flops());
    LayoutPtr layout = Layout::make(primitive.desc(weights_argument), as_stored.plain_weights);
    return Entry{std::move(primitive), std::move(layout)};
  });
}

Array forward(const ConvGeometry& g, const Array& x, const Array& weight, const Array& bias,
              const fusion::Epilogue& epilogue) {
  if (process::is_exiting() || overreads_when_narrow(g)) {
    const Kernel& wide = process::is_exiting() ? kReference : kOneDnn;
    return fusion::apply(epilogue,
                         to_dtype(wide.forward(in_float32(g), widened(x), widened(weight), bias, {}), g.out_type));
  }
  // With post-ops, oneDNN finishes a deconvolution in scalar code.
  const fusion::PostOps post(g.transposed ? fusion::Epilogue{} : epilogue, g.inference ? g.out_channels : 0);
  const bool has_bias = bias.defined() || post.scale.defined();
  const auto found = entry(caches_of(g).forward, cache::Signature(g, has_bias, post), g, weight, DNNL_ARG_WEIGHTS,
                           [&]<class Op>(const Descriptors& d, const auto& engine, const auto& attributes) {
                             return d.forward<Op>(engine, post.added_to(attributes, d.y),
                                                  has_bias ? contiguous_desc({g.out_channels}) : memory::desc());
                           });
  const Array source = g.narrows ? fusion::in_bfloat16(x, /*is_forward=*/true) : x;
  const auto* input = source.read_bytes();
  const fusion::LayerWeights layer(weight, bias, post, found->weights, g.inference);
  Array y = Array::channels_last(g.output_shape(), type_of(g));
  found->primitive.run({{DNNL_ARG_SRC, input},
                        {DNNL_ARG_WEIGHTS, layer.weight()},
                        {DNNL_ARG_BIAS, layer.bias()},
                        {fusion::PostOps::kResidualArgument, post.residual.read_bytes()},
                        {DNNL_ARG_DST, y.write_bytes()}});
  return fusion::apply(g.transposed ? epilogue : post.rest, std::move(y));
}

Array input_gradient(const ConvGeometry& g, const Array& dy, const Array& weight) {
  if (overreads_when_narrow(g.adjoint())) return input_gradient(in_float32(g), widened(dy), widened(weight));
  const auto found = entry(caches_of(g).data, cache::Signature(g), g, weight, DNNL_ARG_WEIGHTS,
                           [&]<class Op>(const Descriptors& d, const auto& engine, const auto& attributes) {
                             return d.backward(Op::kData, Op::kAlgorithm, engine, attributes);
                           });
  Array dx = Array::channels_last(g.input_shape(), type_of(g));
  found->primitive.run({{DNNL_ARG_DIFF_DST, dy.read_bytes()},
                        {DNNL_ARG_WEIGHTS, PackedInput(weight, found->weights).data()},
                        {DNNL_ARG_DIFF_SRC, dx.write_bytes()}});
  return dx;
}

/// The pixels of `array` that a strided 1x1 kernel reads.
Array subsampled(const ConvGeometry& g, Array array, const Triple& sizes) {
  for (int64_t axis = 0; axis < g.rank; ++axis) {
    array = array.slice(2 + axis, 0, sizes[3 - g.rank + axis], g.stride[3 - g.rank + axis]);
  }
  return to_channels_last(array);
}

/// Whether oneDNN's weight gradient on AVX-512 loses its place in the padding, and is wrong or overruns its arrays.
bool miscounts_padding(const ConvGeometry& g) {
  if (g.narrows && g.rank == 3 && g.padding != Triple{}) return true;
  // Under a stride it fails from 15 columns of padding on.
  if (g.stride[2] > 1 && g.padding[2] > 8) return true;
  // Where one stride can take a window from the padding before the input into that after it.
  for (size_t axis = 0; axis < 3; ++axis) {
    if (g.stride[axis] > 1 && g.padding[axis] > 0 && g.in[axis] < g.reach(axis) + g.stride[axis]) return true;
  }
  return false;
}

Array weight_gradient(const ConvGeometry& g, const Array& x, const Array& dy) {
  const ConvGeometry plain = g.transposed ? g.adjoint() : g;
  // In bfloat16, oneDNN reads past an input of one channel and, under a dilation, past a last, partial block of 16.
  if (g.narrows && (plain.in_channels == 1 || (g.dilation != Triple{1, 1, 1} && plain.group_inputs() % 16 != 0)))
    return weight_gradient(in_float32(g), widened(x), widened(dy));
  if (miscounts_padding(plain)) {
    if (g.transposed) return weight_gradient(plain, dy, x);
    if (!can_pad(g)) return kReference.backward(g, widened(x), {}, widened(dy)).weight;
    return weight_gradient(without_padding(g), padded(g, x, 0), dy);
  }
  // oneDNN's own way with strided 1x1 kernels is wrong for few channels, and overruns its scratchpad.
  if (g.taps() == 1 && g.in != g.out && g.padding == Triple{}) {
    ConvGeometry dense = g;
    dense.in = dense.out = g.transposed ? g.in : g.out;
    dense.stride = {1, 1, 1};
    return g.transposed ? weight_gradient(dense, x, subsampled(g, dy, g.in))
                        : weight_gradient(dense, subsampled(g, x, g.out), dy);
  }
  Array dw = Array::empty(g.weight_shape());
  const auto found = entry(caches_of(g).weights, cache::Signature(g), g, dw, DNNL_ARG_DIFF_WEIGHTS,
                           [&]<class Op>(const Descriptors& d, const auto& engine, const auto& attributes) {
                             return d.backward(Op::kWeights, Op::kAlgorithm, engine, attributes, /*bias=*/nullptr);
                           });
  const PackedOutput packed(dw, found->weights);
  found->primitive.run(
      {{DNNL_ARG_SRC, x.read_bytes()}, {DNNL_ARG_DIFF_DST, dy.read_bytes()}, {DNNL_ARG_DIFF_WEIGHTS, packed.data()}});
  packed.finish();
  return dw;
}

Gradients backward(const ConvGeometry& g, const Array& x, const Array& weight, const Array& dy) {
  if (process::is_exiting()) return kReference.backward(g, widened(x), widened(weight), widened(dy));
  const Array source = g.narrows && x.defined() ? fusion::in_bfloat16(x, /*is_forward=*/false) : x;
  Gradients result = one_by_one<input_gradient, weight_gradient>(g, source, weight, dy);
  // No other pass reads a float32 weight as it is, so it takes on the layout in which the optimizer gets its gradient.
  if (g.narrows && x.defined() && weight.defined() && weight.dtype == DType::Float32) {
    if (const LayoutPtr layout = packed_layout(result.weight); layout && !packed_layout(weight))
      PackedInput(weight, layout);
  }
  return result;
}

}  // namespace

const Kernel kOneDnn{forward, backward};

}  // namespace kiln::conv
