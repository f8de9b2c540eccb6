#pragma once

#include <limits>

#include "array.h"

namespace kiln {

/// Whether every magnitude is below `bound`, which NaN's is not. oneDNN is only given such values where it would hide
/// the others.
bool all_below(ConstReals values, int64_t count, float bound);
/// For a dense array, on all threads.
bool all_finite(const Array& array, float bound = std::numeric_limits<float>::infinity());

}  // namespace kiln
