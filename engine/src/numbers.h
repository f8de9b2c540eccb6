#pragma once

#include <kiln/dtype.h>

#include <string_view>

/// Whether a number that the user gave can become an element of a tensor.
namespace kiln {

/// Rounding and dropping a fraction are allowed. Wrapping round, and a finite number turning infinite, are not.
bool fits(Scalar number, DType dtype);
void require_fits(std::string_view op, Scalar number, DType dtype);
/// The same, but as in PyTorch the integers from -255 to -1 stand for their bits in uint8.
void require_storable(std::string_view op, Scalar number, DType dtype);

/// The few float32 numbers that would round to an infinite bfloat16 become its largest. A mask of float32's lowest
/// value must stay finite where autocast has narrowed the scores.
Scalar saturated(Scalar number, DType dtype);

/// The bounds of a clamp. One that lies beyond every value of the type becomes one that changes nothing.
Scalar checked_lower_bound(std::string_view op, Scalar bound, DType dtype);
Scalar checked_upper_bound(std::string_view op, Scalar bound, DType dtype);

}  // namespace kiln
