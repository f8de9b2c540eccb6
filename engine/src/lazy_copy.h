#pragma once

#include "array.h"

namespace kiln {

/// A copy that is made only if the original is written to.
Array lazy_copy(const Array& array);
/// Replaces such a copy by its original while that is unchanged. Any other array stays.
void see_through_lazy_copy(Array& array);

}  // namespace kiln
