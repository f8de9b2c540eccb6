#pragma once

#include "array.h"

/// How addition joins a pending pass, as in `relu(bn(conv(x)) + skip)`.
namespace kiln::fusion {

/// a + b as a pending array, or an undefined one if neither is a pending pass that could take the other in.
Array defer_add(const Array& a, const Array& b);
/// The same for self += other. False if nothing was done.
bool defer_add_in_place(const Array& self, const Array& other);

}  // namespace kiln::fusion
