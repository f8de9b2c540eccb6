#pragma once

#include "convolution/geometry.h"
#include "fusion/epilogue.h"

namespace kiln::quantized {

/// One call of an int8 layer. A linear one is a 1x1 convolution over its rows.
struct Problem {
  ConvGeometry g;
  fusion::QuantizedArray x;
  Array weight;
  Array weight_scale;
  Array bias;
  Shape shape;  ///< Of the result, which lies in memory as the convolution's channels-last one.
  Shape strides;
};

/// For a geometry that conv::can_pad. Gives codes if the epilogue asks for them.
Array onednn(const Problem& problem, const fusion::Epilogue& epilogue);

}  // namespace kiln::quantized
