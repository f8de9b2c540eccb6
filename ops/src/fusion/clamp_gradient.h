#pragma once

#include "activation/activation.h"

/// Backward fusion. The gradient through a clamp that followed a batch norm is left pending, and batch norm's backward
/// works out the clamp's input again from its own.
namespace kiln::fusion {

/// `dy` where `saved`, the clamp's input or output, lies between the bounds, else 0. Both have the same dense strides.
Array clamp_gradient(Clamp clamp, const Array& saved, Array dy);

/// The gradient `dy` through clamp(x * scale + shift). Without `scale` it is just `dy`.
struct ClampedGradient {
  Array dy;
  Array scale;
  Array shift;
  Clamp clamp;
};
/// Takes `gradient` apart if it is still pending on `x`.
ClampedGradient unwrap(Array gradient, const Array& x);

}  // namespace kiln::fusion
