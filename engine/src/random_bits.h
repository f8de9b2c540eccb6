#pragma once

#include <kiln/random.h>

#include "array.h"

namespace kiln {

/// A stretch of a Generator's stream that threads can index in any order. The numbers are SplitMix64's.
class RandomBits {
 public:
  RandomBits(Generator& generator, int64_t count) {
    const Generator start = generator.take(static_cast<uint64_t>(count));
    origin_ = mix(start.seed()) + (start.position() * kStep);
  }

  uint64_t operator[](int64_t index) const { return mix(origin_ + (static_cast<uint64_t>(index + 1) * kStep)); }
  /// On [0, 1), with 24 bits and with 53. The second begins with the bits of the first.
  float unit(int64_t index) const { return static_cast<float>(static_cast<int32_t>((*this)[index] >> 40)) * 0x1p-24F; }
  double fine_unit(int64_t index) const { return static_cast<double>((*this)[index] >> 11) * 0x1p-53; }
  uint64_t below(int64_t index, uint64_t bound) const {
    return static_cast<uint64_t>((static_cast<__uint128_t>((*this)[index]) * bound) >> 64);
  }

  static uint64_t mix(uint64_t value) {
    value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9;
    value = (value ^ (value >> 27)) * 0x94d049bb133111eb;
    return value ^ (value >> 31);
  }

 private:
  static constexpr uint64_t kStep = 0x9e3779b97f4a7c15;
  uint64_t origin_;
};

/// These draw from the default generator, in the order of the indices whatever the strides.
void fill_uniform(const Array& array, double low, double high);
void fill_normal(const Array& array, double mean, double deviation);
/// Standard normal values in float64, drawn with the precision of `dtype`.
Array normal_doubles(const Shape& shape, DType dtype);
void fill_integers(const Array& array, int64_t low, int64_t high);

}  // namespace kiln
