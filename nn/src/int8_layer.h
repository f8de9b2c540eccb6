#pragma once

#include <kiln/nn/quantize.h>

#include "int8_operators.h"

namespace kiln::nn {

/// A quantized layer as the operators take it. Throws if its input's scale or zero point is not valid.
quantized::Layer int8_layer(const Quantizable& layer);

/// Throws if these entries, which fit `model`, would damage it unseen: an int8 layer turns NaN into a number.
void check_int8_state(Module& model, const StateDict& entries);

}  // namespace kiln::nn
