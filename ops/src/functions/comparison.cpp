#include <kiln/autograd.h>
#include <kiln/ops/arithmetic.h>
#include <kiln/ops/reduction.h>

#include <cmath>
#include <functional>

#include "functions/function.h"
#include "onnx_trace.h"
#include "tensor_arrays.h"

namespace kiln {
namespace {

using elementwise::Expr;
using elementwise::X;

template <class Lambda, class... Operands>
Tensor test(const char* op, Lambda /*predicate*/, Operands... operands) {
  static constinit const elementwise::Function kFunction{{Lambda(), elementwise::Domain::Predicate}};
  const NoGradGuard no_grad;
  return apply(op, kFunction, std::move(operands)...);
}

}  // namespace

Tensor eq(Operand input, Operand other) {
  return test("eq", [](X a, X b) { return a == b; }, std::move(input), std::move(other));
}
Tensor ne(Operand input, Operand other) {
  return test("ne", [](X a, X b) { return a != b; }, std::move(input), std::move(other));
}
Tensor lt(Operand input, Operand other) {
  return test("lt", [](X a, X b) { return a < b; }, std::move(input), std::move(other));
}
Tensor le(Operand input, Operand other) {
  return test("le", [](X a, X b) { return a <= b; }, std::move(input), std::move(other));
}
Tensor gt(Operand input, Operand other) {
  return test("gt", [](X a, X b) { return a > b; }, std::move(input), std::move(other));
}
Tensor ge(Operand input, Operand other) {
  return test("ge", [](X a, X b) { return a >= b; }, std::move(input), std::move(other));
}

Tensor logical_and(const Tensor& input, const Tensor& other) {
  return test("logical_and", [](X a, X b) { return both(a != 0, b != 0); }, input, other);
}
Tensor logical_or(const Tensor& input, const Tensor& other) {
  return test("logical_or", [](X a, X b) { return either(a != 0, b != 0); }, input, other);
}
Tensor logical_xor(const Tensor& input, const Tensor& other) {
  return test("logical_xor", [](X a, X b) { return (a != 0) != (b != 0); }, input, other);
}
Tensor logical_not(const Tensor& input) {
  return test("logical_not", [](X a) { return a == 0; }, input);
}

// A number minus itself is 0 unless it is NaN or infinite.
// NOLINTBEGIN(misc-redundant-expression)
Tensor isnan(const Tensor& input) {
  return test("isnan", [](X a) { return a != a; }, input);
}
Tensor isinf(const Tensor& input) {
  return test("isinf", [](X a) { return both(a == a, a - a != 0); }, input);
}
Tensor isfinite(const Tensor& input) {
  return test("isfinite", [](X a) { return a - a == 0; }, input);
}

namespace {

Tensor closeness(const char* op, const Tensor& input, const Tensor& other, const AllcloseOptions& options) {
  require(options.rtol >= 0 && options.atol >= 0, "{}: rtol and atol cannot be negative, but are {} and {}", op,
          options.rtol, options.atol);
  const auto is_close = [](X a, X b, X rtol, X atol) {
    const Expr error = abs(a - b);
    return either(a == b, both(error - error == 0, error <= atol + (rtol * abs(b))));
  };
  // Without a tolerance, integers need not be rounded to float32.
  const bool is_exact = options.rtol == 0 && options.atol == 0;
  const Tensor close = is_exact ? input == other : test(op, is_close, input, other, options.rtol, options.atol);
  return options.equal_nan ? close | (isnan(input) & isnan(other)) : close;
}

}  // namespace
// NOLINTEND(misc-redundant-expression)

Tensor isclose(const Tensor& input, const Tensor& other, const AllcloseOptions& options) {
  return closeness("isclose", input, other, options);
}

bool allclose(const Tensor& input, const Tensor& other, const AllcloseOptions& options) {
  const auto wide = [](const Tensor& x) {
    onnx::require_constant("allclose", x, onnx::kReadsValue);
    return wrap(array_of("allclose", x)).to(DType::Float64);
  };
  return all(closeness("allclose", wide(input), wide(other), options)).item<bool>();
}

bool equal(const Tensor& input, const Tensor& other) {
  for (const Tensor* x : {&input, &other}) onnx::require_constant("equal", *x, onnx::kReadsValue);
  return array_of("equal", input).shape == array_of("equal", other).shape && all(input == other).item<bool>();
}

}  // namespace kiln
