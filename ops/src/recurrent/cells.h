#pragma once

#include "recurrent/layer.h"

/// What a step does between its matrix products, for one sequence, in vectors.
namespace kiln::recurrent {

struct CellRow {
  Cell cell;
  int64_t hidden;
  /// Forward turns the gates' inputs into their values, and backward those into the gradients of their inputs.
  float* gates;
  /// A GRU's product with the state, which it keeps apart. Backward writes the gradient of that.
  float* from_state;
  /// The cell state of an LSTM before the step, and a GRU's state.
  const float* before;
  /// An LSTM's cell state after the step, and the last third of a GRU's `from_state`. Only forward writes it.
  float* memory;
};

void cell_forward(const CellRow& row, float* y);
/// The step's output has the gradient `dy` plus `dh`. A GRU's `dh` becomes what reaches the earlier state past the
/// product, and an LSTM's `dc` becomes the gradient of the earlier cell state.
void cell_backward(const CellRow& row, const float* dy, float* dh, float* dc);

}  // namespace kiln::recurrent
