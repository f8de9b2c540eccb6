#pragma once

#include <kiln/dtype.h>
#include <kiln/ops/convolution.h>

#include "kernels/arguments.h"
#include "signature.h"

namespace kiln {

/// The sizes and options of one convolution or deconvolution.
struct ConvGeometry {
  int64_t rank;
  bool transposed;
  int64_t batch;
  int64_t groups;
  int64_t in_channels;
  int64_t out_channels;
  Triple in;
  Triple out;
  Triple kernel;
  Triple stride;
  Triple dilation;
  Triple padding;  ///< Before the first element. That after the last follows from the sizes.
  /// No backward pass follows, so what is worked out from the weights is worth keeping for the next call.
  bool inference = false;
  /// It may multiply in bfloat16, and its arrays may be of either type.
  bool narrows = false;
  DType in_type = DType::Float32;
  DType out_type = DType::Float32;

  Shape input_shape() const { return join({batch, in_channels}, last_axes(in, rank)); }
  Shape output_shape() const { return join({batch, out_channels}, last_axes(out, rank)); }
  Shape weight_shape() const {
    return join(transposed ? Shape{in_channels, group_outputs()} : Shape{out_channels, group_inputs()},
                last_axes(kernel, rank));
  }

  int64_t group_inputs() const { return in_channels / groups; }
  int64_t group_outputs() const { return out_channels / groups; }
  int64_t taps() const { return volume(kernel); }
  int64_t reach(size_t axis) const { return ((kernel[axis] - 1) * dilation[axis]) + 1; }
  /// Negative where the last elements lie in no window.
  int64_t padding_after(size_t axis) const {
    const auto [windows, size] = transposed ? std::pair(in[axis], out[axis]) : std::pair(out[axis], in[axis]);
    return ((windows - 1) * stride[axis]) + reach(axis) - size - padding[axis];
  }
  double flops() const {
    return 2.0 * static_cast<double>(batch * volume(transposed ? in : out)) *
           static_cast<double>(weight_shape().numel());
  }

  /// The operator whose forward pass is this one's input gradient, with the same weights.
  ConvGeometry adjoint() const {
    return {rank,   !transposed, batch,    groups,  out_channels, in_channels, out,      in,
            kernel, stride,      dilation, padding, inference,    narrows,     out_type, in_type};
  }

  void sign(cache::Signature& key) const {
    key.add(rank).add(transposed).add(batch).add(groups).add(in_channels).add(out_channels).add(inference).add(narrows);
    for (const Triple* values : {&in, &out, &kernel, &stride, &dilation, &padding}) {
      for (const int64_t value : *values) key.add(value);
    }
  }
};

/// These check the shapes and options of a call with a batch dimension.
ConvGeometry convolution_geometry(const char* op, int64_t rank, const Shape& x, const Shape& weight,
                                  const ConvOptions& options);
/// Its input may be larger than `x`, and is then to be filled up with zeros.
ConvGeometry deconvolution_geometry(const char* op, int64_t rank, const Shape& x, const Shape& weight,
                                    const ConvTransposeOptions& options);

}  // namespace kiln
