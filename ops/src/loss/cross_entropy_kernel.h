#pragma once

#include <cstdint>
#include "reals.h"

namespace kiln {

/// The float32 cross-entropy of contiguous rows of logits with checked class indices.
struct CrossEntropyRows {
  int64_t rows = 0;
  int64_t classes = 0;
  ConstReals logits;
  const int64_t* labels = nullptr;
  const float* weights = nullptr;  ///< Null for all ones.
  int64_t ignore_index = 0;
  float smoothing = 0;
  float gradient_scale = 1;

  // Results. Each may be null.
  float* losses = nullptr;
  Reals gradient;  ///< Of the type of the logits.
};

/// Loss and gradient in one pass. Returns the sum of the losses, with the same bits for any number of threads.
double run_cross_entropy(const CrossEntropyRows& job);

}  // namespace kiln
