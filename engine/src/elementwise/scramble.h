#pragma once

#include <bit>
#include <cstdint>

namespace kiln::elementwise {

/// 30 bits of MurmurHash3's finalizer, with a key between its rounds.
inline int32_t scrambled(uint32_t counter, uint32_t key) {
  uint32_t bits = (counter ^ (counter >> 16U)) * 0x85ebca6bU;
  bits = (bits ^ (bits >> 13U) ^ key) * 0xc2b2ae35U;
  return static_cast<int32_t>((bits ^ (bits >> 16U)) >> 2U);
}

/// A normal float32 for each number from 0 to 2^30, in their order.
inline float in_order(int32_t bits) { return std::bit_cast<float>(bits + 0x800000); }

/// Op::Scramble.
inline float scramble(float a, float b, float key) {
  return in_order(scrambled(std::bit_cast<uint32_t>(a) + std::bit_cast<uint32_t>(b), std::bit_cast<uint32_t>(key)));
}

}  // namespace kiln::elementwise
