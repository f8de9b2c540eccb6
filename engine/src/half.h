#pragma once

#include <bit>
#include <cstdint>
#include <limits>

/// The 8-bit and 16-bit floating-point types that files hold.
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

inline float from_float8_e5m2(uint8_t bits) { return from_float16(static_cast<uint16_t>(bits << 8)); }

/// It has no infinities. Read as a float16's low exponent bits and mantissa, its bias is 8 too large.
inline float from_float8_e4m3(uint8_t bits) {
  if ((bits & 0x7f) == 0x7f) return std::numeric_limits<float>::quiet_NaN();
  return 256 * from_float16(static_cast<uint16_t>(((bits & 0x80) << 8) | ((bits & 0x7f) << 7)));
}

}  // namespace kiln
