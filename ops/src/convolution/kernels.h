#pragma once

#include "convolution/geometry.h"
#include "fusion/epilogue.h"

/// The ways to run a convolution. Activations are channels-last.
namespace kiln::conv {

struct Gradients {
  Array input;
  Array weight;
};

struct Kernel {
  /// `bias` is contiguous or undefined.
  Array (*forward)(const ConvGeometry&, const Array& x, const Array& weight, const Array& bias,
                   const fusion::Epilogue&);
  /// Gives the weight's gradient if `x` is defined, and the input's if `weight` is.
  Gradients (*backward)(const ConvGeometry&, const Array& x, const Array& weight, const Array& dy);
};

/// The backward of a kernel that has a pass for each gradient.
template <auto InputGradient, auto WeightGradient>
Gradients one_by_one(const ConvGeometry& g, const Array& x, const Array& weight, const Array& dy) {
  return {weight.defined() ? InputGradient(g, dy, weight) : Array(), x.defined() ? WeightGradient(g, x, dy) : Array()};
}

extern const Kernel kReference;
extern const Kernel kOneDnn;

// Kiln's own kernels, which take no dilation. Each reads a pending input piece by piece, and runs its epilogue in the
// cache.

/// 1x1, with stride 1, no padding and one group.
extern const Kernel kPointwise;
/// 1D or 2D, with as many outputs as inputs. A group has one channel or, under a kernel that is 3 wide and a stride of
/// at most 2, a number that divides a vector.
extern const Kernel kDepthwise;
/// One group. It takes a whole kernel row in one step, which suits few channels, and has no primitive to create.
extern const Kernel kDirect;
/// 3x3 or 5x5, with stride 1, less padding than kernel, and groups whose channels fill whole vectors.
extern const Kernel kWinograd;

/// Depends on the geometry, the settings and the CPU. Winograd itself hands an input with an outlier to oneDNN.
const Kernel& choose(const ConvGeometry& geometry, const Array& x);
/// Whether one of float32 arrays is faster if it narrows.
bool gains_from_bfloat16(const ConvGeometry& geometry);

}  // namespace kiln::conv
