#pragma once

#include "activation/activation.h"

/// The activations that `has_vector_kernel()`, on the calling thread. They keep their relative precision over the whole
/// range of float32. The result may be an input.
namespace kiln {

void vector_activate(const Activation& activation, const float* x, float* y, int64_t count);
void vector_activate_backward(const Activation& activation, const float* saved, const float* dy, float* dx,
                              int64_t count);

}  // namespace kiln
