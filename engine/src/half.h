#pragma once

#include <bit>
#include <cstdint>

/// The 16-bit floating-point types that files hold.
namespace kiln {

inline float from_bfloat16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

inline float from_float16(uint16_t bits) {
  const uint32_t shifted = (bits & 0x7fffU) << 13;
  const bool is_finite = (bits & 0x7c00) != 0x7c00;
  const float subnormal = static_cast<float>(bits & 0x3ff) * 0x1p-24F;
  const auto normal = std::bit_cast<float>(shifted + ((is_finite ? 127U - 15 : 255U - 31) << 23));
  const float magnitude = (bits & 0x7c00) == 0 ? subnormal : normal;
  return (bits & 0x8000) == 0 ? magnitude : -magnitude;
}

}  // namespace kiln
