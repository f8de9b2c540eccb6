#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <ranges>
#include <span>
#include <type_traits>

#include "require.h"

namespace kiln::cache {

/// Everything that decides which primitive a call needs, as a list of words. Building one allocates nothing.
class Signature {
 public:
  template <class... Parts>
  explicit Signature(const Parts&... parts) {
    (add(parts), ...);
  }

  /// Takes integers, enums, floats (by their bits), ranges of those, and types with `sign(Signature&)`.
  template <class Part>
  Signature& add(const Part& part) {
    if constexpr (requires { part.sign(*this); }) {
      part.sign(*this);
    } else if constexpr (std::ranges::sized_range<Part>) {
      add(std::ranges::size(part));  // Or {1, 2}, {3} would equal {1}, {2, 3}.
      for (const auto& item : part) add(item);
    } else if constexpr (std::is_floating_point_v<Part>) {
      push(std::bit_cast<uint64_t>(static_cast<double>(part)));
    } else {
      push(static_cast<uint64_t>(part));
    }
    return *this;
  }

  std::span<const uint64_t> words() const { return {words_.data(), size_}; }

  uint64_t hash() const {
    // The products are independent of each other, so they pipeline.
    uint64_t hash = size_;
    for (const uint64_t word : words()) hash = std::rotl(hash, 7) + ((word ^ (word >> 32)) * 0x9e3779b97f4a7c15);
    return hash;
  }

 private:
  static constexpr size_t kCapacity = 160;

  void push(uint64_t word) {
    require(size_ < kCapacity, "a cache signature has more than {} words", kCapacity);
    words_[size_++] = word;
  }

  std::array<uint64_t, kCapacity> words_;
  size_t size_ = 0;
};

}  // namespace kiln::cache
