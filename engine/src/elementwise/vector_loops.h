#pragma once

#include "elementwise/loops.h"

namespace kiln::elementwise {

/// float32's plain loops, with Highway's in the place of each that has one.
Loops vectorized(Loops loops);

}  // namespace kiln::elementwise
