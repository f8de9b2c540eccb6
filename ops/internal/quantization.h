#pragma once

#include <cstdint>

#include "signature.h"

namespace kiln {

/// The 256 values that bytes stand for: scale * (code - zero_point).
struct Quantization {
  float scale = 1;
  int32_t zero_point = 0;

  void sign(cache::Signature& key) const { key.add(scale).add(zero_point); }
};

}  // namespace kiln
