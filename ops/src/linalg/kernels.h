#pragma once

#include "array.h"

/// Eigen's decompositions, of each matrix of [batch, n, n]. The right-hand sides are [batch, n, k].
namespace kiln::linalg {

enum class Form : uint8_t { General, Lower, UnitLower, Upper, UnitUpper };

/// With `refuses_singular` false, it divides by zero.
Array solved(const char* op, Form form, const Array& a, const Array& b, bool refuses_singular);
/// The lower factor, from the lower triangle.
Array factored(const char* op, const Array& a);
/// [batch, 2]: the determinant's sign, and the logarithm of its size.
Array determinants(const Array& a);

}  // namespace kiln::linalg
