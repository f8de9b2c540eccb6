#pragma once

#include <optional>

#include "array.h"
#include "signature.h"

/// Activations as bytes. To everything but the int8 kernels, they are a float32 array that is still pending.
namespace kiln::fusion {

/// The 256 values that bytes stand for: scale * (code - zero_point).
struct Grid {
  float scale = 1;
  int32_t zero_point = 0;

  void sign(cache::Signature& key) const { key.add(scale).add(zero_point); }
};

struct Codes {
  Array values;  ///< With the shape and strides of the array that they stand for.
  Grid grid;
};

/// The nearest codes of a dense float32 array. NaN gets code 0.
Codes encode(const Array& x, Grid grid);
Array decode(const Codes& codes);

/// Makes `codes` the values of `x`, which is pending and covers its storage.
void restate(const Array& x, Codes codes);
/// What `restate` was given, unless `x` has been read since.
std::optional<Codes> codes_behind(const Array& x);

}  // namespace kiln::fusion
