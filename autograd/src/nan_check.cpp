#include "nan_check.h"

#include <algorithm>
#include <cmath>

#include "array_math.h"
#include "dispatch.h"

namespace kiln::autograd {
namespace {

constexpr const char* kNan = "NaN";
constexpr const char* kInfinity = "infinity";
constexpr const char* kNegativeInfinity = "negative infinity";

/// The first of the three above that the array holds, or null.
const char* worst_value(const Array& array) {
  if (!array.defined() || !is_floating_point(array.dtype) || array.numel() == 0) return nullptr;
  const Array dense = to_dense(widened(array));
  return dispatch_float(dense.dtype, [&]<class T>() -> const char* {
    const std::span values(dense.read<T>(), dense.numel());
    if (std::ranges::all_of(values, [](T value) { return std::isfinite(value); })) return nullptr;
    if (std::ranges::any_of(values, [](T value) { return std::isnan(value); })) return kNan;
    return std::isinf(std::ranges::max(values)) && std::ranges::max(values) > 0 ? kInfinity : kNegativeInfinity;
  });
}

/// These write a number that the user gave, which is not among their tensors.
bool writes_a_number(std::string_view op) { return op == "where" || op == "fill_" || op == "pad"; }

}  // namespace

void NanCheck::note_input(size_t index, const Array& input) {
  if (found_ != nullptr && found_ != kNegativeInfinity) return;
  if (const char* found = worst_value(input)) {
    found_ = found;
    found_in_ = index;
  }
}

void NanCheck::check_result(std::string_view op, const Array& result) const {
  const char* made = worst_value(result);
  if (made == nullptr || (made == kNegativeInfinity && (found_ == made || writes_a_number(op)))) return;
  fail("KILN_CHECK=nan: {} forward made {} in a result of shape {}. {}", op, made, result.shape,
       found_ == nullptr ? "Its inputs were finite" : fmt::format("Its input {} already held {}", found_in_, found_));
}

void NanCheck::check_state(std::string_view what, const Array& values) {
  if (const char* made = worst_value(values))
    fail("KILN_CHECK=nan: {} made {} in a tensor of shape {}", what, made, values.shape);
}

void NanCheck::check_gradient(std::string_view op, size_t input, const Array& gradient) const {
  const char* made = worst_value(gradient);
  if (made == nullptr) return;
  fail("KILN_CHECK=nan: {} backward made {} in the gradient of input {}, of shape {}. The gradient that it got {}", op,
       made, input, gradient.shape, found_ == nullptr ? "was finite" : fmt::format("already held {}", found_));
}

}  // namespace kiln::autograd
