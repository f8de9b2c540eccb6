#pragma once

#include <vector>

#include "activation/activation.h"

/// The vector kernels of fused batch norm: passes over dense float32 arrays with the same strides, which are
/// channels-last wherever a value for each channel comes in. A result may be one of the inputs.
namespace kiln::channelwise {

/// y = clamp(x * scale + shift + residual). `scale` with `shift`, and `residual`, may be undefined.
void scale_add_clamp(const Array& x, const Array& scale, const Array& shift, const Array& residual, Clamp clamp,
                     const Array& y);
void clamp_backward(const Array& saved, const Array& dy, Clamp clamp, const Array& dx);

/// Two numbers for each channel.
struct Sums {
  std::vector<double> first;
  std::vector<double> second;
};

/// The mean and the biased variance.
Sums moments(const Array& x);

/// g is dy through clamp(x * scale + shift), and d is x - mean.
struct Gradient {
  const float* x;
  const float* dy;
  const float* mean;
  const float* scale;
  const float* shift;
  Clamp clamp;
};

/// The sums of g and of g * d.
Sums gradient_sums(const Shape& shape, const Gradient& gradient);
/// dx = g * of_g + d * of_d + constant.
void input_gradient(const Shape& shape, const Gradient& gradient, const float* of_g, const float* of_d,
                    const float* constant, float* dx);

}  // namespace kiln::channelwise
