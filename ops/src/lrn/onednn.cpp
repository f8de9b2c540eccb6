#include "lrn/kernels.h"
#include "primitive.h"
#include "simd.h"

namespace kiln::lrn {
namespace {

auto& forward_cache = cache::SignatureCache::create("lrn", "forward");
auto& backward_cache = cache::SignatureCache::create("lrn", "backward");

constexpr auto kAlgorithm = dnnl::algorithm::lrn_across_channels;

cache::Signature signature(const Problem& p) {
  return cache::Signature(p.pixels, p.channels, p.size, p.alpha, p.beta, p.k, p.for_backward);
}
dnnl::memory::desc data_desc(const Problem& p) { return channels_last_desc({1, p.channels, p.pixels, 1}); }

dnnl::lrn_forward::primitive_desc describe_forward(const Problem& p, const dnnl::engine& engine,
                                                   const dnnl::primitive_attr& attributes) {
  return {engine,
          p.for_backward ? dnnl::prop_kind::forward_training : dnnl::prop_kind::forward_inference,
          kAlgorithm,
          data_desc(p),
          data_desc(p),
          p.size,
          static_cast<float>(p.alpha),
          static_cast<float>(p.beta),
          static_cast<float>(p.k),
          attributes};
}

struct Forward {
  Primitive primitive;
  int64_t workspace_bytes;
};

Result forward(const Problem& p, const Array& x) {
  const auto found = cached(forward_cache, signature(p), [&] {
    const Primitive primitive(forward_cache, [&](const auto& engine, const auto& attributes) {
      return describe_forward(p, engine, attributes);
    });
    return Forward{primitive, static_cast<int64_t>(primitive.desc(DNNL_ARG_WORKSPACE).get_size())};
  });
  Result result{Array::channels_last(x.shape)};
  if (found->workspace_bytes > 0) result.workspace = Array::empty({found->workspace_bytes}, DType::UInt8);
  found->primitive.run({{DNNL_ARG_SRC, x.read<float>()},
                        {DNNL_ARG_DST, result.y.write<float>()},
                        {DNNL_ARG_WORKSPACE, result.workspace.write_bytes()}});
  return result;
}

Array backward(const Problem& p, const Array& x, const Array& dy, const Array& workspace) {
  const auto primitive = cached(backward_cache, signature(p), [&] {
    return Primitive(backward_cache, [&](const auto& engine, const auto& attributes) {
      const auto data = data_desc(p);
      return dnnl::lrn_backward::primitive_desc(
          engine, kAlgorithm, data, data, data, p.size, static_cast<float>(p.alpha), static_cast<float>(p.beta),
          static_cast<float>(p.k), describe_forward(p, engine, attributes), attributes);
    });
  });
  Array dx = Array::channels_last(x.shape);
  primitive->run({{DNNL_ARG_SRC, x.read<float>()},
                  {DNNL_ARG_DIFF_DST, dy.read<float>()},
                  {DNNL_ARG_WORKSPACE, workspace.read_bytes()},
                  {DNNL_ARG_DIFF_SRC, dx.write<float>()}});
  return dx;
}

}  // namespace

// Its window of even size is one channel short. Its AVX-512 kernels crash on a size of 1, and give a wrong gradient for
// sizes over 5 unless the channels fill whole vectors.
bool onednn_has(const Problem& p) { return p.size % 2 == 1 && p.size > 1 && (p.size <= 5 || p.channels % 16 == 0); }

// Anything else is scalar code there.
bool onednn_is_fast(const Problem& p) {
  return onednn_has_avx512() && p.size == 5 && p.beta == 0.75 && p.channels % 16 == 0;
}

const Kernel kOneDnn{forward, backward};

}  // namespace kiln::lrn
