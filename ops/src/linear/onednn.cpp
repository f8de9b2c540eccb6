#include "linear/product.h"
#include "primitive.h"

namespace kiln::product {
namespace {

using cache::SignatureCache;

const std::array caches{&SignatureCache::create("linear", "forward"),
                        &SignatureCache::create("linear", "backward data"),
                        &SignatureCache::create("linear", "backward weights")};

dnnl::memory::desc matrix_desc(const Array& matrix) {
  using enum dnnl::memory::format_tag;
  return {to_dims(matrix.shape), dnnl::memory::data_type::f32, matrix.is_contiguous() ? ab : ba};
}

}  // namespace

Array onednn(Pass pass, const Array& a, const Array& b, const Array& bias, const fusion::PostOps& post) {
  SignatureCache& cache = *caches.at(static_cast<size_t>(pass));
  Array result = Array::empty({a.shape[0], b.shape[1]});
  const auto make = [&] {
    const auto describe = [&](const auto& engine, const auto& attributes) {
      const auto out = matrix_desc(result);
      return dnnl::matmul::primitive_desc(engine, matrix_desc(a), matrix_desc(b),
                                          bias.defined() ? contiguous_desc({1, b.shape[1]}) : dnnl::memory::desc(), out,
                                          post.added_to(attributes, out));
    };
    return Primitive(cache, describe, 2.0 * static_cast<double>(a.numel()) * static_cast<double>(b.shape[1]));
  };
  cached(cache, cache::Signature(a.shape, b.shape, a.is_contiguous(), b.is_contiguous(), bias.defined(), post), make)
      ->run({{DNNL_ARG_SRC, a.read<float>()},
             {DNNL_ARG_WEIGHTS, b.read<float>()},
             {DNNL_ARG_BIAS, bias.read<float>()},
             {fusion::PostOps::kResidualArgument, post.residual.read<float>()},
             {DNNL_ARG_DST, result.write<float>()}});
  return result;
}

}  // namespace kiln::product
