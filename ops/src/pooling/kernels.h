#pragma once

#include "pooling/geometry.h"

/// The ways to run a pooling. Activations are channels-last.
namespace kiln::pooling {

struct Result {
  Array y;
  Array choices;  ///< Where each maximum was, in the kernel's own form.
};

struct Kernel {
  Result (*forward)(const PoolGeometry&, const Array& x, bool for_backward);
  /// `x` is the input if that was a pending batch norm, else undefined.
  Array (*backward)(const PoolGeometry&, const Array& dy, const Array& choices, const Array& x);
};

extern const Kernel kReference;
/// For what `onednn_has`, and for a maximum only over finite values. Forward also takes bytes.
extern const Kernel kOneDnn;
bool onednn_has(const PoolGeometry& geometry);
bool onednn_is_fast(const PoolGeometry& geometry);
/// Any average.
extern const Kernel kAverage;
/// Max pooling with up to `kMostTaps` taps or, forward only, with indices that fit in 32 bits. It applies a pending
/// batch norm and clamp as it reads.
extern const Kernel kFusedMax;
inline constexpr int64_t kMostTaps = 255;

}  // namespace kiln::pooling
