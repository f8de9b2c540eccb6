#pragma once

#include "fusion/codes.h"

namespace kiln::quantized {

/// A dense `x` as bytes, on `grid` unless it already is on another. If an int8 kernel was still to compute `x`, that
/// writes the bytes itself, and from then on they are its values, unless they span only a few steps of the grid.
fusion::QuantizedArray codes_of(const Array& x, Quantization grid);

}  // namespace kiln::quantized
