#include <kiln/settings.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "dispatch.h"
#include "elementwise/vector_loops.h"

namespace kiln::elementwise {
namespace {

template <class To, class From>
To convert(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (std::is_same_v<From, BFloat16>) {
    return convert<To, float>(value);
  } else if constexpr (std::is_same_v<To, BFloat16>) {
    return BFloat16(static_cast<float>(value));
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To> && !std::is_same_v<To, bool>) {
    // C++ leaves the cast undefined out of range. This is what x86 gives. A float32 beyond 32 bits has no low byte.
    using Whole = std::conditional_t<sizeof(From) == 4 && sizeof(To) == 1, int32_t, int64_t>;
    constexpr Whole kLowest = std::numeric_limits<Whole>::min();
    return static_cast<To>(std::abs(value) < -static_cast<From>(kLowest) ? static_cast<Whole>(value) : kLowest);
  } else {
    return static_cast<To>(value);
  }
}

template <class To, class From>
void convert_all(void* target, int64_t to_step, const void* source, int64_t from_step, int64_t count) {
  // This file is compiled for the oldest CPUs. Long runs go to loops with the vectors of the one at hand.
  constexpr int64_t kLong = 64;
  auto* to = static_cast<To*>(target);
  const auto* from = static_cast<const From*>(source);
  if (to_step == 1 && from_step == 0) {
    const To value = convert<To>(*from);
    if constexpr (std::is_same_v<To, float>) {
      if (count >= kLong && onednn_enabled()) return copy_rows(to, 0, &value, 0, 0, 1, count);
    }
    std::fill_n(to, count, value);
  } else if (to_step == 1 && from_step == 1) {
    if (count >= kLong && std::is_same_v<To, From>) return void(std::memmove(target, source, count * sizeof(To)));
    if constexpr (is_real(dtype_of<To>()) && is_real(dtype_of<From>())) {
      if (count >= kLong && onednn_enabled()) return copy_reals(to, from, count);
    }
    if constexpr (std::is_same_v<To, double> && std::is_same_v<From, float>) {
      if (count >= kLong && onednn_enabled()) return widen(to, from, count);
    }
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) to[i] = convert<To>(from[i]);
  } else {
    for (int64_t i = 0; i < count; ++i) to[i * to_step] = convert<To>(from[i * from_step]);
  }
}

}  // namespace

Conversion conversion(DType to, DType from) {
  return dispatch_any(to, [&]<class To> {
    return dispatch_any(from, []<class From>() -> Conversion { return convert_all<To, From>; });
  });
}

}  // namespace kiln::elementwise
