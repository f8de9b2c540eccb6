#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>

namespace kiln {

enum class DType : uint8_t { Float32, Float64, Int64, UInt8, Int8, Bool, BFloat16 };

size_t size_of(DType dtype);
/// PyTorch's name, such as "float32".
std::string_view to_string(DType dtype);
constexpr bool is_floating_point(DType dtype) {
  return dtype == DType::Float32 || dtype == DType::Float64 || dtype == DType::BFloat16;
}

/// The upper half of a float: the same range, with 8 significant bits.
class BFloat16 {
 public:
  BFloat16() = default;
  /// The nearest one. A tie goes to the even one.
  explicit constexpr BFloat16(float value) {
    const auto bits = std::bit_cast<uint32_t>(value);
    const bool is_nan = (bits & 0x7fffffffU) > 0x7f800000U;
    bits_ = static_cast<uint16_t>((is_nan ? bits | 0x400000U : bits + 0x7fffU + ((bits >> 16U) & 1U)) >> 16U);
  }
  constexpr operator float() const { return std::bit_cast<float>(uint32_t{bits_} << 16U); }

 private:
  uint16_t bits_;
};

template <class T>
concept Element =
    std::is_same_v<T, float> || std::is_same_v<T, double> || std::is_same_v<T, int64_t> || std::is_same_v<T, uint8_t> ||
    std::is_same_v<T, int8_t> || std::is_same_v<T, bool> || std::is_same_v<T, BFloat16>;

template <Element T>
constexpr DType dtype_of() {
  if constexpr (std::is_same_v<T, float>) return DType::Float32;
  if constexpr (std::is_same_v<T, double>) return DType::Float64;
  if constexpr (std::is_same_v<T, int64_t>) return DType::Int64;
  if constexpr (std::is_same_v<T, uint8_t>) return DType::UInt8;
  if constexpr (std::is_same_v<T, int8_t>) return DType::Int8;
  if constexpr (std::is_same_v<T, BFloat16>) return DType::BFloat16;
  return DType::Bool;
}

/// A number beside a tensor. It remembers whether it was an integer, which decides the result's type as in PyTorch.
class Scalar {
 public:
  template <class T>
    requires std::is_arithmetic_v<T>
  Scalar(T value) : is_integer_(std::is_integral_v<T>) {
    if constexpr (std::is_integral_v<T>) integer_ = static_cast<int64_t>(value);
    real_ = static_cast<double>(value);
  }

  bool is_integer() const { return is_integer_; }
  template <class T>
  T as() const {
    // An unsigned integer beyond int64 has wrapped round in `integer_`.
    const bool is_exact = is_integer_ && (!std::is_floating_point_v<T> || real_ < 0x1p63);
    return is_exact ? static_cast<T>(integer_) : static_cast<T>(real_);
  }

 private:
  bool is_integer_;
  int64_t integer_ = 0;
  double real_ = 0;
};

}  // namespace kiln
