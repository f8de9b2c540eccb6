// Python's arithmetic on sizes and other numbers, and the checks on them.

#include <cmath>
#include <functional>

#include "exported/table.h"
#include "shapes.h"

namespace kiln::nn::exported {
namespace {

/// In the type that Python would use.
template <class Function>
Value compute(Scalar a, Scalar b) {
  if (!a.is_integer() || !b.is_integer()) return Function()(a.as<double>(), b.as<double>());
  if constexpr (std::is_same_v<decltype(Function()(1.0, 1.0)), double>) {
    require(std::abs(Function()(a.as<double>(), b.as<double>())) <= 0x1p63, "a size overflows int64");
  }
  using Wide = __int128;
  const auto result = Function()(Wide{a.as<int64_t>()}, Wide{b.as<int64_t>()});
  return static_cast<std::conditional_t<std::is_same_v<decltype(result), const bool>, bool, int64_t>>(result);
}

template <class Function>
Value compute_with(Function /*function*/, Scalar a, Scalar b) {
  return compute<Function>(a, b);
}

Value floor_quotient(Scalar a, Scalar b) {
  require(b.as<double>() != 0, "division by zero");
  const auto quotient = []<class T>(T x, T y) {
    if constexpr (std::is_same_v<T, double>) {
      return std::floor(x / y);
    } else {
      return (x / y) - (x % y != 0 && (x < 0) != (y < 0) ? 1 : 0);
    }
  };
  return compute_with(quotient, a, b);
}

Value modulo(Scalar a, Scalar b) {
  return compute<std::minus<>>(a,
                               convert<Scalar>(compute<std::multiplies<>>(convert<Scalar>(floor_quotient(a, b)), b)));
}

int64_t whole(double value) {
  require(std::abs(value) < 0x1p63, "{} is no int64", value);
  return static_cast<int64_t>(value);
}

Value power(Scalar a, Scalar b) {
  const double result = std::pow(a.as<double>(), b.as<double>());
  return a.is_integer() && b.is_integer() && b.as<int64_t>() >= 0 ? Value(whole(result)) : Value(result);
}

Value item_of(X x) {
  if (x.dtype() == DType::Bool) return x.item<bool>();
  return is_floating_point(x.dtype()) ? Value(x.item<double>()) : Value(x.item<int64_t>());
}

Value asserted(bool holds, Text message) {
  require(holds, "{}", message);
  return {};
}

}  // namespace

std::vector<Row> number_rows() {
  return {
      {"_operator.add", "a b", compute<std::plus<>>},
      {"_operator.sub", "a b", compute<std::minus<>>},
      {"_operator.mul", "a b", compute<std::multiplies<>>},
      {"_operator.floordiv", "a b", floor_quotient},
      {"_operator.mod", "a b", modulo},
      {"_operator.pow math.pow", "a b", power},
      {"_operator.truediv", "a b", [](double a, double b) { return a / b; }},
      {"_operator.neg", "a", [](Scalar a) { return compute<std::minus<>>(0, a); }},
      {"_operator.pos", "a", [](Scalar a) { return compute<std::plus<>>(0, a); }},
      {"_operator.lshift", "a b",
       [](Scalar a, Scalar b) { return compute<std::multiplies<>>(a, convert<Scalar>(power(2, b))); }},
      {"_operator.rshift", "a b", [](Scalar a, Scalar b) { return floor_quotient(a, convert<Scalar>(power(2, b))); }},
      {"_operator.eq", "a b", compute<std::equal_to<>>},
      {"_operator.ne", "a b", compute<std::not_equal_to<>>},
      {"_operator.lt", "a b", compute<std::less<>>},
      {"_operator.le", "a b", compute<std::less_equal<>>},
      {"_operator.gt", "a b", compute<std::greater<>>},
      {"_operator.ge", "a b", compute<std::greater_equal<>>},
      {"_operator.and_", "a b", [](int64_t a, int64_t b) { return a & b; }},
      {"_operator.or_", "a b", [](int64_t a, int64_t b) { return a | b; }},
      {"_operator.not_ torch.sym_not", "a", [](bool a) { return !a; }},
      {"torch.sym_max", "a b",
       [](Scalar a, Scalar b) { return compute_with([](auto x, auto y) { return x < y ? y : x; }, a, b); }},
      {"torch.sym_min", "a b",
       [](Scalar a, Scalar b) { return compute_with([](auto x, auto y) { return y < x ? y : x; }, a, b); }},
      {"torch.sym_ite", "condition a b",
       [](bool condition, const Value& a, const Value& b) { return condition ? a : b; }},
      {"torch.sym_sum", "terms", [](const Ints& terms) { return sum(tensor(terms)).item<int64_t>(); }},
      {"torch.sym_float", "a", [](double a) { return a; }},
      {"torch.sym_int math.trunc", "a", whole},
      {"math.floor", "a", [](double a) { return whole(std::floor(a)); }},
      {"math.ceil", "a", [](double a) { return whole(std::ceil(a)); }},
      {"builtins.round", "a", [](double a) { return whole(std::nearbyint(a)); }},
      {"torch._sym_sqrt torch.sym_sqrt math.sqrt", "a", [](double a) { return std::sqrt(a); }},
      {"sym_size", "self dim", [](X x, int64_t dim) { return x.size(dim); }},
      {"sym_numel", "self", [](X x) { return x.numel(); }},
      {"item _local_scalar_dense", "self", item_of},
      {"is_nonzero", "self", [](X x) { return x.item<double>() != 0; }},
      {"equal", "self other", [](X a, X b) { return equal(a, b); }},
      {"_assert_scalar _assert_async", "self assert_msg=failed", asserted},
      {"sym_constrain_range sym_constrain_range_for_size", "size min= max=",
       [](int64_t size, MaybeInt least, MaybeInt most) {
         return asserted(size >= least.value_or(size) && size <= most.value_or(size), "a size is outside its range");
       }},
      // The type of each value is checked where it is made, and its order in memory is Kiln's choice.
      {"_assert_tensor_metadata", "a size= ~stride ~dtype",
       [](X x, const std::optional<Shape>& size) {
         return asserted(!size || x.shape() == *size, "a tensor has another shape than at export");
       }},
  };
}

}  // namespace kiln::nn::exported
