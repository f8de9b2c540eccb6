#include "pooling/kernels.h"
#include "primitive.h"

namespace kiln::pooling {
namespace {

using Kind = PoolGeometry::Kind;
using Type = dnnl::memory::data_type;

auto& forward_cache = cache::SignatureCache::create("pooling", "forward");
auto& backward_cache = cache::SignatureCache::create("pooling", "backward");

/// A geometry in oneDNN's terms.
struct Descriptors {
  explicit Descriptors(const PoolGeometry& g, Type type = Type::f32)
      : x(strided_desc(g.input_shape(), channels_last_strides(g.input_shape()), type)),
        y(strided_desc(g.output_shape(), channels_last_strides(g.output_shape()), type)),
        kernel(to_dims(last_axes(g.kernel, g.rank))),
        stride(to_dims(last_axes(g.stride, g.rank))),
        before(to_dims(last_axes(g.padding, g.rank))) {
    for (size_t axis = 3 - g.rank; axis < 3; ++axis) {
      gaps.push_back(g.dilation[axis] - 1);
      after.push_back(g.padding_after(axis));
    }
    if (g.kind == Kind::AverageWithPadding) algorithm = dnnl::algorithm::pooling_avg_include_padding;
    if (g.kind == Kind::Average) algorithm = dnnl::algorithm::pooling_avg_exclude_padding;
  }

  dnnl::pooling_forward::primitive_desc forward(const dnnl::engine& engine, const dnnl::primitive_attr& attributes,
                                                bool for_backward) const {
    const auto purpose = for_backward ? dnnl::prop_kind::forward_training : dnnl::prop_kind::forward_inference;
    return {engine, purpose, algorithm, x, y, stride, kernel, gaps, before, after, attributes};
  }

  dnnl::algorithm algorithm = dnnl::algorithm::pooling_max;
  dnnl::memory::desc x;
  dnnl::memory::desc y;
  dnnl::memory::dims kernel;
  dnnl::memory::dims stride;
  dnnl::memory::dims gaps;
  dnnl::memory::dims before;
  dnnl::memory::dims after;
};

struct Forward {
  Primitive primitive;
  int64_t workspace_bytes;
};

Result forward(const PoolGeometry& g, const Array& x, bool for_backward) {
  const auto found = cached(forward_cache, cache::Signature(g, x.dtype, for_backward), [&] {
    const Primitive primitive(forward_cache, [&](const auto& engine, const auto& attributes) {
      return Descriptors(g, x.dtype == DType::UInt8 ? Type::u8 : Type::f32).forward(engine, attributes, for_backward);
    });
    return Forward{primitive, static_cast<int64_t>(primitive.desc(DNNL_ARG_WORKSPACE).get_size())};
  });
  Result result{Array::channels_last(g.output_shape(), x.dtype)};
  if (found->workspace_bytes > 0) result.choices = Array::empty({found->workspace_bytes}, DType::UInt8);
  found->primitive.run({{DNNL_ARG_SRC, x.read_bytes()},
                        {DNNL_ARG_DST, result.y.write_bytes()},
                        {DNNL_ARG_WORKSPACE, result.choices.write_bytes()}});
  return result;
}

Array backward(const PoolGeometry& g, const Array& dy, const Array& choices, const Array& /*x*/) {
  const auto primitive = cached(backward_cache, cache::Signature(g, choices.shape), [&] {
    return Primitive(backward_cache, [&](const auto& engine, const auto& attributes) {
      const Descriptors d(g);
      return dnnl::pooling_backward::primitive_desc(engine, d.algorithm, d.x, d.y, d.stride, d.kernel, d.gaps, d.before,
                                                    d.after, d.forward(engine, attributes, true), attributes);
    });
  });
  Array dx = Array::channels_last(g.input_shape());
  primitive->run({{DNNL_ARG_DIFF_DST, dy.read<float>()},
                  {DNNL_ARG_WORKSPACE, choices.read_bytes()},
                  {DNNL_ARG_DIFF_SRC, dx.write<float>()}});
  return dx;
}

}  // namespace

bool onednn_has(const PoolGeometry& g) {
  for (size_t axis = 0; axis < 3; ++axis) {
    // oneDNN would count ceil mode's overhang as padding.
    if (g.kind == Kind::AverageWithPadding && g.padding_after(axis) > g.padding[axis]) return false;
    // A dilated window may step over the whole input, and its maximum would be the lowest finite number.
    if (g.dilation[axis] > g.in[axis]) return false;
  }
  return !g.is_adaptive && !g.gives_indices && g.divisor_override == 0;
}

bool onednn_is_fast(const PoolGeometry& g) { return onednn_has(g) && g.dilation == Triple{1, 1, 1}; }

const Kernel kOneDnn{forward, backward};

}  // namespace kiln::pooling
