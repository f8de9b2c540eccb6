#pragma once

#include <cstdint>

/// Within a few ulp of the standard functions, NaN and infinities included. `out` may be `in`.
namespace kiln {

void vector_exp(float* out, const float* in, int64_t count);
void vector_log(float* out, const float* in, int64_t count);
void vector_tanh(float* out, const float* in, int64_t count);
/// From tanh's result `y`.
void vector_tanh_backward(float* out, const float* y, const float* dy, int64_t count);

/// For one row, from the result `y` of softmax or of its logarithm.
void vector_softmax_backward(float* out, const float* y, const float* dy, int64_t count, bool is_log);

}  // namespace kiln
