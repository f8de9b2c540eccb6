#include <kiln/autograd.h>
#include <kiln/ops/arithmetic.h>
#include <kiln/ops/reduction.h>

#include <cmath>
#include <functional>

#include "math/formula.h"
#include "tensor_impl.h"

namespace kiln {
namespace {

template <class Predicate, class... Operands>
Tensor test(const char* op, Predicate /*predicate*/, Operands... operands) {
  static constexpr Formula kFormula{.value = loops<sizeof...(Operands)>(Predicate())};
  const NoGradGuard no_grad;
  return Terms(std::move(operands)...).apply(op, kFormula);
}

}  // namespace

Tensor eq(Operand input, Operand other) { return test("eq", std::equal_to(), std::move(input), std::move(other)); }
Tensor ne(Operand input, Operand other) { return test("ne", std::not_equal_to(), std::move(input), std::move(other)); }
Tensor lt(Operand input, Operand other) { return test("lt", std::less(), std::move(input), std::move(other)); }
Tensor le(Operand input, Operand other) { return test("le", std::less_equal(), std::move(input), std::move(other)); }
Tensor gt(Operand input, Operand other) { return test("gt", std::greater(), std::move(input), std::move(other)); }
Tensor ge(Operand input, Operand other) { return test("ge", std::greater_equal(), std::move(input), std::move(other)); }

Tensor logical_and(const Tensor& input, const Tensor& other) {
  return test("logical_and", std::logical_and(), input, other);
}

Tensor logical_or(const Tensor& input, const Tensor& other) {
  return test("logical_or", std::logical_or(), input, other);
}

Tensor logical_not(const Tensor& input) { return test("logical_not", std::logical_not(), input); }
Tensor isnan(const Tensor& input) {
  return test("isnan", [](auto a) { return std::isnan(a); }, input);
}
Tensor isinf(const Tensor& input) {
  return test("isinf", [](auto a) { return std::isinf(a); }, input);
}
Tensor isfinite(const Tensor& input) {
  return test("isfinite", [](auto a) { return std::isfinite(a); }, input);
}

bool allclose(const Tensor& input, const Tensor& other, const AllcloseOptions& options) {
  broadcast_shapes("allclose", array_of("allclose", input).shape, array_of("allclose", other).shape);
  require(options.rtol >= 0 && options.atol >= 0, "allclose: rtol and atol cannot be negative, but are {} and {}",
          options.rtol, options.atol);
  const NoGradGuard no_grad;
  const Tensor a = input.to(DType::Float64);
  const Tensor b = other.to(DType::Float64);
  const Tensor error = abs(a - b);
  Tensor close = logical_or(a == b, logical_and(isfinite(error), error <= options.atol + options.rtol * abs(b)));
  if (options.equal_nan) close = logical_or(close, logical_and(isnan(a), isnan(b)));
  return all(close).item<bool>();
}

bool equal(const Tensor& input, const Tensor& other) {
  return array_of("equal", input).shape == array_of("equal", other).shape && all(input == other).item<bool>();
}

}  // namespace kiln
