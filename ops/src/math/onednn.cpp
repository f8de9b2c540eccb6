#include "math/onednn.h"

#include "kernels/arguments.h"
#include "kernels/choice.h"
#include "primitive.h"

namespace kiln {
namespace {

auto& arithmetic_cache = cache::SignatureCache::create("arithmetic", "forward");

}  // namespace

bool suits_onednn(dnnl_alg_kind_t algorithm, std::span<const Array> inputs) {
  return algorithm != dnnl_alg_kind_undef && prefers_onednn() && std::ranges::all_of(inputs, [&](const Array& input) {
           return is_accelerated(input) && input.shape == inputs[0].shape && input.is_dense() &&
                  input.has_strides(inputs[0].strides);
         });
}

void arithmetic_on_onednn(dnnl_alg_kind_t algorithm, const Array& out, std::span<const Array> inputs) {
  const auto describe = [&](const auto& engine, const auto& attributes) -> dnnl::primitive_desc_base {
    const auto kind = static_cast<dnnl::algorithm>(algorithm);
    const auto data = contiguous_desc({out.numel()});
    if (inputs.size() == 2) return dnnl::binary::primitive_desc(engine, kind, data, data, data, attributes);
    return dnnl::eltwise_forward::primitive_desc(engine, dnnl::prop_kind::forward_inference, kind, data, data,
                                                 attributes);
  };
  cached(arithmetic_cache, cache::Signature(algorithm, out.numel()),
         [&] { return Primitive(arithmetic_cache, describe); })
      ->run({{DNNL_ARG_SRC_0, inputs[0].read<float>()},
             {DNNL_ARG_SRC_1, inputs.size() == 2 ? inputs[1].read<float>() : nullptr},
             {DNNL_ARG_DST, out.write<float>()}});
}

}  // namespace kiln
