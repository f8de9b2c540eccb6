#pragma once

#include "array.h"

/// The ways to run local response normalization. Activations are channels-last.
namespace kiln::lrn {

struct Problem {
  int64_t pixels;
  int64_t channels;
  int64_t size;
  double alpha;
  double beta;
  double k;
  bool for_backward;

  /// The channels of a window on each side of its own, as far as there can be any.
  int64_t before() const { return std::min(size / 2, channels); }
  int64_t after() const { return std::min((size - 1) / 2, channels); }
};

struct Result {
  Array y;
  Array workspace;
};

struct Kernel {
  Result (*forward)(const Problem&, const Array& x);
  Array (*backward)(const Problem&, const Array& x, const Array& dy, const Array& workspace);
};

extern const Kernel kReference;
/// Only for what `onednn_has`.
extern const Kernel kOneDnn;
bool onednn_has(const Problem& problem);
bool onednn_is_fast(const Problem& problem);
/// Needs a positive k, and an alpha that is not negative.
extern const Kernel kVector;

}  // namespace kiln::lrn
