#include "fusion/layer_weights.h"
#include "kernels/gemm.h"
#include "linear/product.h"
#include "primitive.h"

namespace kiln::product {
namespace {

using cache::SignatureCache;

auto& forward_cache = SignatureCache::create("linear", "forward");
const std::array caches{&forward_cache, &forward_cache, &SignatureCache::create("linear", "backward data"),
                        &SignatureCache::create("linear", "backward weights")};

dnnl::memory::desc matrix_desc(const Array& matrix, bool by_rows) {
  using enum dnnl::memory::format_tag;
  return {to_dims(matrix.shape), onednn_type(matrix.dtype), by_rows ? ab : ba};
}

/// On AVX2, oneDNN would choose panels four times as wide as its kernel, which then takes a third longer.
dnnl::memory::desc packed_desc(const Shape& shape, DType dtype) {
  using enum dnnl::memory::format_tag;
  return {to_dims(shape), onednn_type(dtype), gemm::lanes() == 8 ? BA16a16b : any};
}

struct Entry {
  Primitive primitive;
  LayoutPtr weights;  ///< For inference, of the transpose of b.
};

}  // namespace

Array onednn(Purpose purpose, const Array& a, const Array& b, const Array& bias, const fusion::PostOps& post,
             DType dtype) {
  SignatureCache& cache = *caches.at(static_cast<size_t>(purpose));
  const bool packs = purpose == Purpose::Inference;
  const bool has_bias = bias.defined() || post.scale.defined();
  Array result = Array::empty({a.shape[0], b.shape[1]}, dtype);
  const auto make = [&] {
    const auto describe = [&](const auto& engine, const auto& attributes) {
      const auto out = matrix_desc(result, true);
      return dnnl::matmul::primitive_desc(engine, matrix_desc(a, a.is_contiguous()),
                                          packs ? packed_desc(b.shape, a.dtype) : matrix_desc(b, b.is_contiguous()),
                                          has_bias ? contiguous_desc({1, b.shape[1]}) : dnnl::memory::desc(), out,
                                          post.added_to(attributes, out));
    };
    const Primitive primitive(cache, describe, 2.0 * static_cast<double>(a.numel()) * static_cast<double>(b.shape[1]));
    return Entry{primitive, packs ? Layout::make(primitive.desc(DNNL_ARG_WEIGHTS), matrix_desc(b, false)) : nullptr};
  };
  const auto entry = cached(cache,
                            cache::Signature(purpose, a.dtype, b.dtype, dtype, a.shape, b.shape, a.is_contiguous(),
                                             b.is_contiguous(), has_bias, post),
                            make);
  const auto* input = a.read_bytes();
  const auto run = [&](const void* weights, const float* offsets) {
    entry->primitive.run({{DNNL_ARG_SRC, input},
                          {DNNL_ARG_WEIGHTS, weights},
                          {DNNL_ARG_BIAS, offsets},
                          {fusion::PostOps::kResidualArgument, post.residual.read_bytes()},
                          {DNNL_ARG_DST, result.write_bytes()}});
  };
  if (packs) {
    const fusion::LayerWeights layer(b.transpose(0, 1), bias, post, entry->weights, true);
    run(layer.weight(), layer.bias());
  } else {
    run(b.read_bytes(), bias.read<float>());
  }
  return result;
}

}  // namespace kiln::product
