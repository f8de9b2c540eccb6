#pragma once

#include <optional>

#include "array.h"
#include "quantization.h"
#include "signature.h"

/// Activations as bytes. To everything but the int8 kernels, they are a float32 array that is still pending.
namespace kiln::fusion {

struct QuantizedArray {
  Array values;  ///< With the shape and strides of the array that they stand for.
  Quantization grid;
};

/// The nearest codes of a dense float32 array. NaN gets code 0.
QuantizedArray encode(const Array& x, Quantization grid);
Array decode(const QuantizedArray& codes);

/// Makes `codes` the values of `x`, which is pending and covers its storage.
void adopt_codes(const Array& x, QuantizedArray codes);
/// What `adopt_codes` was given, unless `x` has been read since.
std::optional<QuantizedArray> codes_behind(const Array& x);

}  // namespace kiln::fusion
