#include "recurrent/primitives.h"

namespace kiln::recurrent {
namespace {

using dnnl::memory;
using Tag = memory::format_tag;

auto& forward_cache = cache::SignatureCache::create("rnn", "forward");
auto& backward_cache = cache::SignatureCache::create("rnn", "backward");

constexpr auto kDirection = dnnl::rnn_direction::unidirectional_left2right;

/// The three matrices, with the gates' in the layout `of_gates`.
std::array<memory::desc, 3> matrix_descs(const Sizes& s, Tag of_gates, Tag of_projection,
                                         DType dtype = DType::Float32) {
  const auto type = onednn_type(dtype);
  return {memory::desc({1, 1, s.inputs, gates_of(s.cell), s.hidden}, type, of_gates),
          memory::desc({1, 1, s.outputs, gates_of(s.cell), s.hidden}, type, of_gates),
          s.projects ? memory::desc({1, 1, s.hidden, s.outputs}, type, of_projection) : memory::desc()};
}

memory::desc typed(const memory::desc& plain, DType dtype) {
  return {plain.get_dims(), onednn_type(dtype), plain.get_strides()};
}

struct Descriptors {
  explicit Descriptors(const Sizes& s)
      : cell(s.cell),
        dx(contiguous_desc({s.steps, s.batch, s.inputs})),
        dy(contiguous_desc({s.steps, s.batch, s.outputs})),
        dh(contiguous_desc({1, 1, s.batch, s.outputs})),
        x(typed(dx, s.dtype)),
        y(typed(dy, s.dtype)),
        h(typed(dh, s.dtype)),
        c(contiguous_desc({1, 1, s.batch, s.hidden})),
        bias(contiguous_desc({1, 1, s.cell == Cell::Gru ? 4 : gates_of(s.cell), s.hidden})),
        w(matrix_descs(s, Tag::any, Tag::any, s.dtype)),
        dw(matrix_descs(s, Tag::any, Tag::any)) {}

  dnnl::algorithm activation() const {
    return cell == Cell::Relu ? dnnl::algorithm::eltwise_relu : dnnl::algorithm::eltwise_tanh;
  }

  dnnl::lstm_forward::primitive_desc lstm(const dnnl::engine& engine, dnnl::prop_kind kind,
                                          const dnnl::primitive_attr& attributes) const {
    return {engine, kind, kDirection, x, h, c, w[0], w[1], memory::desc(), w[2], bias, y, h, c, attributes};
  }
  dnnl::lbr_gru_forward::primitive_desc gru(const dnnl::engine& engine, dnnl::prop_kind kind,
                                            const dnnl::primitive_attr& attributes) const {
    return {engine, kind, kDirection, x, h, w[0], w[1], bias, y, h, attributes};
  }
  dnnl::vanilla_rnn_forward::primitive_desc rnn(const dnnl::engine& engine, dnnl::prop_kind kind,
                                                const dnnl::primitive_attr& attributes) const {
    return {engine, kind, activation(), kDirection, x, h, w[0], w[1], bias, y, h, attributes};
  }

  dnnl::primitive_desc_base forward(const dnnl::engine& engine, dnnl::prop_kind kind,
                                    const dnnl::primitive_attr& attributes) const {
    if (cell == Cell::Lstm) return lstm(engine, kind, attributes);
    if (cell == Cell::Gru) return gru(engine, kind, attributes);
    return rnn(engine, kind, attributes);
  }

  dnnl::primitive_desc_base backward(const dnnl::engine& engine, const dnnl::primitive_attr& attributes) const {
    constexpr auto kBack = dnnl::prop_kind::backward;
    constexpr auto kHint = dnnl::prop_kind::forward_training;
    const memory::desc none;
    if (cell == Cell::Lstm) {
      return dnnl::lstm_backward::primitive_desc(engine, kBack, kDirection, x, h, c, w[0], w[1], none, w[2], bias, y, h,
                                                 c, dx, dh, c, dw[0], dw[1], none, dw[2], bias, dy, dh, c,
                                                 lstm(engine, kHint, attributes), attributes);
    }
    if (cell == Cell::Gru) {
      return dnnl::lbr_gru_backward::primitive_desc(engine, kBack, kDirection, x, h, w[0], w[1], bias, y, h, dx, dh,
                                                    dw[0], dw[1], bias, dy, dh, gru(engine, kHint, attributes),
                                                    attributes);
    }
    return dnnl::vanilla_rnn_backward::primitive_desc(engine, kBack, activation(), kDirection, x, h, w[0], w[1], bias,
                                                      y, h, dx, dh, dw[0], dw[1], bias, dy, dh,
                                                      rnn(engine, kHint, attributes), attributes);
  }

  Cell cell;
  memory::desc dx, dy, dh, x, y, h, c, bias;
  std::array<memory::desc, 3> w, dw;
};

/// The plain layouts are PyTorch's.
Layouts layouts_of(const Sizes& s, const Primitive& primitive, const std::array<int, 3>& arguments) {
  const auto plain = matrix_descs(s, Tag::ldgoi, Tag::ldoi);
  Layouts layouts;
  for (size_t i = 0; i < (s.projects ? 3 : 2); ++i) layouts[i] = Layout::make(primitive.desc(arguments[i]), plain[i]);
  return layouts;
}

Kernel kernel_of(const Sizes& s, const Primitive& primitive) {
  constexpr int64_t kLine = 64;
  return {
      .primitive = primitive,
      .weights = layouts_of(s, primitive, {DNNL_ARG_WEIGHTS_LAYER, DNNL_ARG_WEIGHTS_ITER, DNNL_ARG_WEIGHTS_PROJECTION}),
      .workspace_bytes = round_up(static_cast<int64_t>(primitive.desc(DNNL_ARG_WORKSPACE).get_size()), kLine)};
}

double flops(const Sizes& s) {
  const int64_t weights = s.hidden * ((gates_of(s.cell) * (s.inputs + s.outputs)) + (s.projects ? s.outputs : 0));
  return 2 * static_cast<double>(s.steps * s.batch) * static_cast<double>(weights);
}

}  // namespace

std::shared_ptr<const Kernel> forward_kernel(const Sizes& s) {
  const auto describe = [&](const dnnl::engine& engine, const dnnl::primitive_attr& attributes) {
    const auto kind = s.for_backward ? dnnl::prop_kind::forward_training : dnnl::prop_kind::forward_inference;
    Descriptors descriptors(s);
    dnnl::primitive_desc_base chosen = descriptors.forward(engine, kind, attributes);
    // Without AVX2, inference may ask for an opaque packing, which a Layout cannot describe.
    const auto is_opaque = [&](int index) {
      return chosen.weights_desc(index).get_format_kind() != memory::format_kind::blocked;
    };
    if (!is_opaque(0) && !is_opaque(1)) return chosen;
    descriptors.w = matrix_descs(s, Tag::ldigo, Tag::ldio, s.dtype);
    return descriptors.forward(engine, kind, attributes);
  };
  return cached(forward_cache, cache::Signature(s),
                [&] { return kernel_of(s, Primitive(forward_cache, describe, flops(s))); });
}

std::shared_ptr<const Kernel> backward_kernel(const Sizes& s) {
  const auto describe = [&](const dnnl::engine& engine, const dnnl::primitive_attr& attributes) {
    return Descriptors(s).backward(engine, attributes);
  };
  return cached(backward_cache, cache::Signature(s), [&] {
    Kernel kernel = kernel_of(s, Primitive(backward_cache, describe, 2 * flops(s)));
    kernel.gradients =
        layouts_of(s, kernel.primitive,
                   {DNNL_ARG_DIFF_WEIGHTS_LAYER, DNNL_ARG_DIFF_WEIGHTS_ITER, DNNL_ARG_DIFF_WEIGHTS_PROJECTION});
    return kernel;
  });
}

}  // namespace kiln::recurrent
