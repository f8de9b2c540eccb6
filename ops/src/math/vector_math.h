#pragma once

#include <cstdint>

/// Within a few ulp of the standard functions, NaN and infinities included. `out` may be `in`.
namespace kiln {

/// For one row of finite values.
void vector_log_softmax(float* out, const float* in, int64_t count);
/// For one row, from the result `y` of softmax or of its logarithm.
void vector_softmax_backward(float* out, const float* y, const float* dy, int64_t count, bool is_log);

/// Worked out in double.
void vector_running_sum(float* out, const float* in, int64_t count);

struct MeanAndVariance {
  double mean;
  double variance;  ///< Biased.
};
/// Of one or more values, worked out in double.
MeanAndVariance vector_moments(const float* in, int64_t count);

}  // namespace kiln
