#pragma once

#include "convolution/geometry.h"
#include "layout.h"

namespace kiln::conv {

/// A geometry in oneDNN's terms.
struct Descriptors {
  using Type = dnnl::memory::data_type;

  explicit Descriptors(const ConvGeometry& g, Type x_type = Type::f32, Type weight_type = Type::f32,
                       Type y_type = Type::f32)
      : x(strided_desc(g.input_shape(), channels_last_strides(g.input_shape()), x_type)),
        y(strided_desc(g.output_shape(), channels_last_strides(g.output_shape()), y_type)),
        stride(to_dims(last_axes(g.stride, g.rank))),
        before(to_dims(last_axes(g.padding, g.rank))),
        purpose(g.inference ? dnnl::prop_kind::forward_inference : dnnl::prop_kind::forward_training) {
    for (size_t axis = 3 - g.rank; axis < 3; ++axis) {
      gaps.push_back(g.dilation[axis] - 1);
      after.push_back(std::max<int64_t>(g.padding_after(axis), 0));
    }
    // oneDNN orders weights [groups, outputs, inputs, ...] for both operators, and PyTorch swaps a deconvolution's.
    Shape shape = g.weight_shape();
    shape[0] /= g.groups;
    shape.insert(0, g.groups);
    Array order{.shape = shape, .strides = contiguous_strides(shape)};
    if (g.transposed) order = order.transpose(1, 2);
    if (g.groups == 1) order = order.select(0, 0);
    plain_weights = strided_desc(order.shape, order.strides, weight_type);
    weights = {to_dims(order.shape), weight_type, dnnl::memory::format_tag::any};
  }

  template <class Op>
  Op::Forward forward(const dnnl::engine& engine, const dnnl::primitive_attr& attributes,
                      const dnnl::memory::desc& bias = {}) const {
    return {engine, purpose, Op::kAlgorithm, x, weights, bias, y, stride, gaps, before, after, attributes};
  }

  /// `create` is one of an operator's backward functions. They get no forward hint, which only oneDNN's C interface
  /// allows: no kernel reads it, and it takes up to four times as long to make as the backward primitive.
  template <class... Bias>
  dnnl::primitive_desc backward(auto create, dnnl::algorithm algorithm, const dnnl::engine& engine,
                                const dnnl::primitive_attr& attributes, Bias... bias) const {
    dnnl_primitive_desc_t made = nullptr;
    dnnl::error::wrap_c_api(
        create(&made, engine.get(), dnnl::convert_to_c(algorithm), x.get(), weights.get(), bias..., y.get(),
               stride.data(), gaps.data(), before.data(), after.data(), nullptr, attributes.get()),
        "oneDNN has no backward kernel for this convolution");
    dnnl::primitive_desc result;
    result.reset(made);
    return result;
  }

  dnnl::memory::desc x;
  dnnl::memory::desc y;
  dnnl::memory::desc weights;
  dnnl::memory::desc plain_weights;
  dnnl::memory::dims stride;
  dnnl::memory::dims gaps;
  dnnl::memory::dims before;
  dnnl::memory::dims after;
  dnnl::prop_kind purpose;
};

struct Convolution {
  using Forward = dnnl::convolution_forward::primitive_desc;
  static constexpr auto kData = dnnl_convolution_backward_data_primitive_desc_create;
  static constexpr auto kWeights = dnnl_convolution_backward_weights_primitive_desc_create;
  static constexpr auto kAlgorithm = dnnl::algorithm::convolution_direct;
};

struct Deconvolution {
  using Forward = dnnl::deconvolution_forward::primitive_desc;
  static constexpr auto kData = dnnl_deconvolution_backward_data_primitive_desc_create;
  static constexpr auto kWeights = dnnl_deconvolution_backward_weights_primitive_desc_create;
  static constexpr auto kAlgorithm = dnnl::algorithm::deconvolution_direct;
};

}  // namespace kiln::conv
