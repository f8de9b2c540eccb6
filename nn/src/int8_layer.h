#pragma once

#include <kiln/nn/quantize.h>

#include "quantized/layer.h"

namespace kiln::nn {

/// A quantized layer as the operators take it. Throws if its input's scale or zero point is not valid.
quantized::Layer int8_layer(const Quantizable& layer);

}  // namespace kiln::nn
