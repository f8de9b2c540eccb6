#pragma once

#include <kiln/dtype.h>

/// PyTorch's rules for the type of a result.
namespace kiln {

enum class Kind : uint8_t { Bool, Integer, Floating };

constexpr Kind kind_of(DType dtype) {
  if (is_floating_point(dtype)) return Kind::Floating;
  return dtype == DType::Bool ? Kind::Bool : Kind::Integer;
}

/// The smallest type that holds both. For int8 with uint8 that is int64, since there is no int16.
constexpr DType promote(DType a, DType b) {
  if (kind_of(a) != kind_of(b)) return kind_of(a) > kind_of(b) ? a : b;
  if (a == b) return a;
  if (!is_floating_point(a)) return DType::Int64;
  return a == DType::Float64 || b == DType::Float64 ? DType::Float64 : DType::Float32;
}

/// That of a function whose values are fractions.
constexpr DType floating(DType dtype) { return is_floating_point(dtype) ? dtype : DType::Float32; }

/// The type that a number has when nothing else decides.
inline DType dtype_of(Scalar number) { return number.is_integer() ? DType::Int64 : DType::Float32; }

}  // namespace kiln
