#pragma once

#include <hwy/base.h>

#include <kiln/dtype.h>
#include <cstdint>
#include <limits>

/// The 8-bit and 16-bit floating-point types that files hold.
namespace kiln {

inline float from_bfloat16(uint16_t bits) { return std::bit_cast<BFloat16>(bits); }
inline float from_float16(uint16_t bits) { return hwy::F32FromF16(hwy::BitCastScalar<hwy::float16_t>(bits)); }

inline float from_float8_e5m2(uint8_t bits) { return from_float16(static_cast<uint16_t>(bits << 8)); }

/// It has no infinities. Read as a float16's low exponent bits and mantissa, its bias is 8 too large.
inline float from_float8_e4m3(uint8_t bits) {
  if ((bits & 0x7f) == 0x7f) return std::numeric_limits<float>::quiet_NaN();
  return 256 * from_float16(static_cast<uint16_t>(((bits & 0x80) << 8) | ((bits & 0x7f) << 7)));
}

}  // namespace kiln
