#pragma once

#include "elementwise/loops.h"

namespace kiln::elementwise {

/// The plain loops of float32 or float64, with Highway's in the place of each that has one.
Loops vectorized(DType dtype, Loops loops);
void widen(double* to, const float* from, int64_t count);

}  // namespace kiln::elementwise
