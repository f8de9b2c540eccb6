#pragma once

#include <kiln/ops/batch_norm.h>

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
  SumOverRanks sum_over_ranks;  ///< Null unless training. oneDNN's kernel takes none.

  int64_t channels() const { return x.shape[1]; }
  int64_t pixels() const { return channels() == 0 ? 0 : x.numel() / channels(); }

  /// Writes `mean` and `variance`, given those of `x`. Returns the number of pixels that they cover, on all ranks.
  double set_statistics(std::span<const double> own_mean, std::span<const double> own_variance) const;
  /// Turns each channel's two sums over the pixels of `x` into means over those of all ranks.
  void average(std::span<double> first, std::span<double> second) const;
};

struct Normalized {
  Array y;
  double population = 0;  ///< In training, the pixels that the statistics cover.
};

struct Gradients {
  Array input;
  Array weight;
  Array bias;
};

struct Kernel {
  Normalized (*forward)(const Problem& problem);
  /// `dy` may have any strides.
  Gradients (*backward)(const Problem& problem, Array dy, bool needs_input);
};

extern const Kernel kReference;
extern const Kernel kOneDnn;
/// Leaves its result pending, so that an addition, activation or pooling can join the pass.
extern const Kernel kFused;

}  // namespace kiln::batch_norm_kernels
