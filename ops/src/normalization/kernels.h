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

  const char* name() const { return has_groups ? "group_norm" : (is_rms ? "rms_norm" : "layer_norm"); }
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
/// For layer and RMS norm.
extern const Kernel kRows;
/// For group norm.
extern const Kernel kChannelwise;

/// The mean and the variance of some rows, on the calling thread. Tells whether all of them suit these kernels.
bool measure_rows(const Problem& p, int64_t rows, const float* x, float* means, float* variances);
/// Whether these kernels have the range for a row, given its variance with eps added.
inline bool suits_float32(double variance) { return variance > 1e-24 && variance < 1e24; }

}  // namespace kiln::normalization
