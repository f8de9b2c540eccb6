#pragma once

#include "elementwise/loops.h"
#include "reals.h"

namespace kiln::elementwise {

/// The plain loops of float32 or float64, with Highway's in the place of each that has one.
Loops vectorized(DType dtype, Loops loops);
void widen(double* to, const float* from, int64_t count);
void add_widened(double* to, const float* from, int64_t count);
double sum_widened(const float* values, int64_t count);
/// `from_step` is 1, or 0 to repeat the first value of each row.
void copy_rows(Reals to, int64_t to_pitch, ConstReals from, int64_t from_step, int64_t from_pitch, int64_t rows,
               int64_t columns);
inline void copy_reals(Reals to, ConstReals from, int64_t count) { copy_rows(to, 0, from, 1, 0, 1, count); }

}  // namespace kiln::elementwise
