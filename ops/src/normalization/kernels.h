#pragma once

#include "array.h"

/// The float32 kernels of layer, RMS and group norm.
namespace kiln::normalization {

/// A contiguous input as rows, each with statistics of its own.
struct Problem {
  bool has_groups;
  Shape shape;  ///< [rows, width], or for group norm [batch, channels, pixels].
  int64_t groups;
  double eps;
  bool is_rms = false;  ///< The mean counts as zero.

  int64_t rows() const { return shape[0] * groups; }
  int64_t width() const { return shape.slice(1, shape.size()).numel() / groups; }
};

/// What backward needs, in the kernel's own form.
struct Kept {
  Array x;
  Array scale;  ///< Contiguous, and ones if the call has no weight.
  Array means;
  Array spreads;
};

struct Kernel {
  /// Completes `kept`. The result is undefined if a row is beyond the range of float32. `shift` is contiguous or
  /// absent.
  Array (*forward)(const Problem&, Kept& kept, const Array& shift);
  /// The gradients of the input, and shares of those of the scale and the shift, one row each.
  std::array<Array, 3> (*backward)(const Problem&, const Kept& kept, Array dy, bool needs_input);
};

extern const Kernel kOneDnn;
/// The backward pass of `kOneDnn` for RMS norm, from a contiguous `dy`. oneDNN's still takes away the gradient through
/// the mean.
std::array<Array, 3> rms_backward(const Problem& p, const Kept& kept, Array dy);
/// For group norm.
extern const Kernel kChannelwise;

/// Whether these kernels have the range for a row, given its variance with eps added.
inline bool suits_float32(double variance) { return variance > 1e-24 && variance < 1e24; }

}  // namespace kiln::normalization
