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
  return is_floating_point(a) ? DType::Float64 : DType::Int64;
}

/// The type that a number has when nothing else decides.
inline DType dtype_of(Scalar number) { return number.is_integer() ? DType::Int64 : DType::Float32; }

}  // namespace kiln
