#pragma once

#include <cstdint>

/// Functions of contiguous floats, within a few ulp of the standard ones, NaN and infinities included. `out` may be `in`.
namespace kiln {

void vector_exp(float* out, const float* in, int64_t count);
void vector_log(float* out, const float* in, int64_t count);

}  // namespace kiln
