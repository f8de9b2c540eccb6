#pragma once

#include "array.h"

namespace kiln {

/// The gradient of a float32 table, of which the rows `indices` were looked up and got the rows of `dy`. It stays
/// pending, and an optimizer reads it without the zeros ever reaching memory. The row `withheld` stays zero.
Array sparse_rows(const Shape& table, const Array& indices, const Array& dy, int64_t withheld);

}  // namespace kiln
