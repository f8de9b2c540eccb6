#pragma once

#include "array.h"

/// The three ways to run batch norm. `x` and `dy` are channels-last, and the arrays with a value for each channel are
/// contiguous and of the same type.
namespace kiln::batch_norm_kernels {

struct Problem {
  Array x;
  Array weight;  ///< Ones if the call has none, as `bias` is zeros.
  Array bias;
  Array mean;      ///< Forward writes this and `variance` when training, and reads them when not.
  Array variance;  ///< Biased.
  bool training;
  double eps;

  int64_t channels() const { return x.shape[1]; }
  int64_t pixels() const { return channels() == 0 ? 0 : x.numel() / channels(); }
};

struct Gradients {
  Array input;
  Array weight;
  Array bias;
};

struct Kernel {
  Array (*forward)(const Problem& problem);
  /// `dy` may have any strides.
  Gradients (*backward)(const Problem& problem, Array dy, bool needs_input);
};

extern const Kernel kReference;
extern const Kernel kOneDnn;
/// Leaves its result pending, so that an addition, activation or pooling can join the pass.
extern const Kernel kFused;

}  // namespace kiln::batch_norm_kernels
