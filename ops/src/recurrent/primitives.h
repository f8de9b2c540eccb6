#pragma once

#include "primitive.h"
#include "recurrent/weights.h"

namespace kiln::recurrent {

/// All that shapes a primitive.
struct Sizes {
  Cell cell;
  int64_t steps;
  int64_t batch;
  int64_t inputs;
  int64_t hidden;
  int64_t outputs;
  bool projects;
  bool for_backward;
  DType dtype;  ///< Of the inputs, the states and the weights. Cell states, biases and gradients are float32.

  void sign(cache::Signature& key) const {
    for (const int64_t size : {steps, batch, inputs, hidden, outputs}) key.add(size);
    key.add(cell).add(projects).add(for_backward).add(dtype);
  }
};

struct Kernel {
  Primitive primitive;
  Layouts weights;
  Layouts gradients;        ///< For backward.
  int64_t workspace_bytes;  ///< In whole cache lines.
};

// From the caches.
std::shared_ptr<const Kernel> forward_kernel(const Sizes& sizes);
std::shared_ptr<const Kernel> backward_kernel(const Sizes& sizes);

}  // namespace kiln::recurrent
