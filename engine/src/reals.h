#pragma once

#include <kiln/dtype.h>

#include <cstddef>

namespace kiln {

/// The type in which values of this one are computed.
constexpr DType widened(DType dtype) { return dtype == DType::BFloat16 ? DType::Float32 : dtype; }
/// Whether the float32 kernels can read and write it.
constexpr bool is_real(DType dtype) { return widened(dtype) == DType::Float32; }

/// A pointer to float32 or bfloat16 values. A kernel that goes through these computes in float32 and serves both types,
/// in any mix: it is bound by memory, so the branch at each vector costs it nothing.
template <class Byte>
class RealPointer {
  template <class T>
  using Like = std::conditional_t<std::is_const_v<Byte>, const T, T>;

 public:
  RealPointer(std::nullptr_t = nullptr) {}
  RealPointer(Like<float>* values) : bytes_(reinterpret_cast<Byte*>(values)) {}
  RealPointer(Like<BFloat16>* values) : bytes_(reinterpret_cast<Byte*>(values)), size_(sizeof(BFloat16)) {}
  RealPointer(Like<void>* values, DType dtype)
      : bytes_(static_cast<Byte*>(values)), size_(dtype == DType::BFloat16 ? sizeof(BFloat16) : sizeof(float)) {}
  operator RealPointer<const std::byte>() const
    requires(!std::is_const_v<Byte>)
  {
    return {bytes_, dtype()};
  }

  explicit operator bool() const { return bytes_ != nullptr; }
  Byte* bytes() const { return bytes_; }
  int64_t element_size() const { return size_; }
  bool is_narrow() const { return size_ == sizeof(BFloat16); }
  DType dtype() const { return is_narrow() ? DType::BFloat16 : DType::Float32; }
  /// Only unless `is_narrow()`.
  Like<float>* floats() const { return reinterpret_cast<Like<float>*>(bytes_); }

  RealPointer& operator+=(int64_t count) {
    bytes_ += count * size_;
    return *this;
  }
  RealPointer operator+(int64_t count) const { return RealPointer(*this) += count; }
  float operator[](int64_t index) const {
    return is_narrow() ? static_cast<float>(reinterpret_cast<const BFloat16*>(bytes_)[index]) : floats()[index];
  }

 private:
  Byte* bytes_ = nullptr;
  int64_t size_ = sizeof(float);
};

using Reals = RealPointer<std::byte>;
using ConstReals = RealPointer<const std::byte>;

}  // namespace kiln
