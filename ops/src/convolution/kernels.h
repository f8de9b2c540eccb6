#pragma once

#include "convolution/geometry.h"
#include "fusion/epilogue.h"

/// The ways to run a convolution's three passes. Activations are channels-last.
namespace kiln::conv {

struct Kernel {
  /// `bias` is contiguous or undefined.
  Array (*forward)(const ConvGeometry&, const Array& x, const Array& weight, const Array& bias,
                   const fusion::Epilogue&);
  Array (*input_gradient)(const ConvGeometry&, const Array& dy, const Array& weight);
  Array (*weight_gradient)(const ConvGeometry&, const Array& x, const Array& dy);
};

extern const Kernel kReference;
extern const Kernel kOneDnn;

/// Depends on nothing but the geometry, the settings and the CPU's vector width, so it is the same from run to run.
const Kernel& choose(const ConvGeometry& geometry, const Array& x);

}  // namespace kiln::conv
