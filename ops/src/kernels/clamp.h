#pragma once

#include <limits>

namespace kiln {

/// The bounds of relu, relu6 or hardtanh. NaN stands for none.
struct Clamp {
  float low = std::numeric_limits<float>::quiet_NaN();
  float high = std::numeric_limits<float>::quiet_NaN();
};

}  // namespace kiln
