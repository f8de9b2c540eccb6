#include "numbers.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "dispatch.h"
#include "reals.h"

namespace kiln {
namespace {

Scalar extreme_of(DType dtype, bool is_highest) {
  return dispatch(widened(dtype), [&]<class T>() -> Scalar {
    using Limits = std::numeric_limits<T>;
    if constexpr (Limits::has_infinity) return is_highest ? Limits::infinity() : -Limits::infinity();
    return is_highest ? +Limits::max() : +Limits::lowest();
  });
}

}  // namespace

bool fits(Scalar number, DType dtype) {
  const auto value = number.as<double>();
  if (is_real(dtype)) return std::isfinite(static_cast<float>(value)) || !std::isfinite(value);
  if (dtype == DType::Float64 || dtype == DType::Bool) return true;
  // A double cannot tell the largest int64 from the uint64 after it.
  if (dtype == DType::Int64 && number.is_integer()) return (value < 0) == (number.as<int64_t>() < 0);
  return value >= extreme_of(dtype, false).as<double>() && value < extreme_of(dtype, true).as<double>() + 1;
}

void require_fits(std::string_view op, Scalar number, DType dtype) {
  require(fits(number, dtype), "{}: {} does not fit in {}", op, number.as<double>(), dtype);
}

void require_storable(std::string_view op, Scalar number, DType dtype) {
  const bool is_bits = dtype == DType::UInt8 && number.is_integer() && fits(-number.as<double>(), dtype);
  if (!is_bits) require_fits(op, number, dtype);
}

Scalar saturated(Scalar number, DType dtype) {
  constexpr double kLargest = 0x1.fep127;
  if (dtype != DType::BFloat16 || !std::isfinite(number.as<float>())) return number;
  return std::clamp(number.as<double>(), -kLargest, kLargest);
}

Scalar checked_lower_bound(std::string_view op, Scalar bound, DType dtype) {
  if (bound.as<double>() < 0 && !fits(bound, dtype)) return extreme_of(dtype, false);
  require_fits(op, bound, dtype);
  return bound;
}

Scalar checked_upper_bound(std::string_view op, Scalar bound, DType dtype) {
  if (bound.as<double>() > 0 && !fits(bound, dtype)) return extreme_of(dtype, true);
  require_fits(op, bound, dtype);
  return bound;
}

}  // namespace kiln
