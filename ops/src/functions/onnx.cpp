#include "functions/onnx.h"

#include <algorithm>
#include <map>
#include <numbers>

namespace kiln::elementwise {
namespace {

using onnx::Value;

/// The steps that ONNX has. `on_bools` serves where all arguments are bool.
struct Direct {
  Op op;
  const char* type;
  const char* on_bools = nullptr;
  bool gives_bool = false;
};

constexpr auto kDirect = std::to_array<Direct>({
    {Op::Add, "Add"},
    {Op::Sub, "Sub"},
    {Op::Mul, "Mul"},
    {Op::Div, "Div"},
    {Op::Neg, "Neg"},
    {Op::Abs, "Abs"},
    {Op::Sqrt, "Sqrt"},
    {Op::Pow, "Pow"},
    {Op::Max, "Max", "Or"},
    {Op::Min, "Min", "And"},
    {Op::Less, "Less", nullptr, true},
    {Op::LessEqual, "LessOrEqual", nullptr, true},
    {Op::Equal, "Equal", "Equal", true},
    {Op::Exp, "Exp"},
    {Op::Log, "Log"},
    {Op::Tanh, "Tanh"},
    {Op::Logistic, "Sigmoid"},
    {Op::Sin, "Sin"},
    {Op::Cos, "Cos"},
    {Op::Asin, "Asin"},
    {Op::Acos, "Acos"},
    {Op::Erf, "Erf"},
    {Op::Floor, "Floor"},
    {Op::Round, "Round"},
    {Op::And, "BitwiseAnd", "And"},
    {Op::Or, "BitwiseOr", "Or"},
    {Op::Xor, "BitwiseXor", "Xor"},
});

Expr has_sign_bit(X x) { return either(x < 0, 1 / x < 0); }

Expr angle(X y, X x) {
  const Expr acute(Op::Atan2, where(abs(y) == abs(x), y != 0, abs(y / x)), 1);
  const Expr size = where(has_sign_bit(x), std::numbers::pi - acute, acute);
  return where(has_sign_bit(y), -size, size);
}

/// The steps that it lacks, in terms of those that it has. `only_integers` ones are for that kind of type alone.
struct Derived {
  Op op;
  Expr (*formula)(X a, X b, X c);
  bool only_integers = false;
};

constexpr auto kDerived = std::to_array<Derived>({
    {Op::Floor, [](X a, X, X) { return a; }, true},
    {Op::Round, [](X a, X, X) { return a; }, true},
    {Op::Trunc, [](X a, X, X) { return a; }, true},
    {Op::Fmod, [](X a, X b, X) { return a - (a / b * b); }, true},
    // ONNX Runtime's own get integers wrong that need more than 32 bits.
    {Op::Max, [](X a, X b, X) { return where(a < b, b, a); }, true},
    {Op::Min, [](X a, X b, X) { return where(b < a, b, a); }, true},
    {Op::MulAdd, [](X a, X b, X c) { return Expr(Op::Add, a * b, c); }},
    {Op::NegMulAdd, [](X a, X b, X c) { return Expr(Op::Sub, c, a * b); }},
    {Op::Trunc, [](X a, X, X) { return where(a < 0, -floor(-a), floor(a)); }},
    // These two keep their digits near 0.
    {Op::Expm1,
     [](X a, X, X) {
       const Expr half = tanh(a / 2);
       return where(abs(a) < 0.5, 2 * half / (1 - half), exp(a) - 1);
     }},
    {Op::Log1p,
     [](X a, X, X) {
       const Expr sum = 1 + a;
       return where(abs(a) < 0.5, where(sum == 1, a, log(sum) * (a / (sum - 1))), log(sum));
     }},
    {Op::NormalCdf, [](X a, X, X) { return (Expr(Op::Erf, a / std::numbers::sqrt2) + 1) * 0.5; }},
    {Op::Exp2, [](X a, X, X) { return pow(2, a); }},
    {Op::Log2, [](X a, X, X) { return log(a) / std::numbers::ln2; }},
    {Op::Log10, [](X a, X, X) { return log(a) / std::numbers::ln10; }},
    {Op::Atan2, [](X a, X b, X) { return angle(a, b); }},
});

/// Conditions stay bool until they are used as numbers.
class Translation {
 public:
  Translation(onnx::Builder& builder, std::span<const Value> operands, DType dtype)
      : b_(&builder), operands_(operands), dtype_(dtype), work_(is_floating_point(dtype) ? dtype : DType::Int64) {}

  Value of(X x) {
    if (const auto found = known_.find(x.get()); found != known_.end()) return found->second;
    const Value value = translated(x);
    return known_[x.get()] = value;
  }

 private:
  Value translated(X x) {
    if (x->op == Op::Constant) return b_->number(x->constant, work_);
    if (x->op == Op::Operand) {
      const Value given = operands_[x->operand];
      return given.dtype == DType::Bool ? given : b_->cast(given, dtype_);
    }
    const auto& [a, b, c] = x->arguments;
    std::vector<Value> in;
    for (X argument : x->arguments) {
      if (argument.defined() && !in.emplace_back(of(argument)).defined()) return {};
    }
    const bool are_bools = std::ranges::count(in, DType::Bool, &Value::dtype) == std::ssize(in);
    const auto* direct = std::ranges::find(kDirect, x->op, &Direct::op);
    if (direct != kDirect.end() && are_bools && direct->on_bools != nullptr) return b_->node(direct->on_bools, in);
    if (x->op == Op::NotEqual) return b_->node("Not", {of(kept(a == b))});
    for (size_t i = 0; i < in.size(); ++i) in[i] = b_->cast(in[i], x->op == Op::Select && i == 0 ? DType::Bool : work_);

    if (x->op == Op::Select) return b_->node("Where", in, {}, work_);
    if (x->op == Op::Atan2 && b->op == Op::Constant && b->constant == 1) return b_->node("Atan", {in[0]});
    for (const Derived& derived : kDerived) {
      if (derived.op == x->op && (!derived.only_integers || work_ == DType::Int64))
        return of(kept(derived.formula(a, b, c)));
    }
    if (x->op == Op::Fmod) return b_->node("Mod", in, {{"fmod", 1}});
    if (direct == kDirect.end()) return {};
    return b_->node(direct->type, in, {}, direct->gives_bool ? DType::Bool : work_);
  }

  /// `known_` holds the addresses of its steps.
  Expr kept(Expr formula) { return rewritten_.emplace_back(std::move(formula)); }

  onnx::Builder* b_;
  std::span<const Value> operands_;
  DType dtype_;
  DType work_;
  std::map<const Expr::Node*, Value> known_;
  std::vector<Expr> rewritten_;
};

}  // namespace

Value onnx_form(onnx::Builder& builder, const Function& function, std::span<const Value> operands, DType dtype) {
  const bool are_floats = std::ranges::count(operands, DType::Float32, &Value::dtype) == std::ssize(operands);
  if (function.onnx != nullptr && are_floats) return builder.node(function.onnx, operands);
  Expr formula = function.rule(operands.size()).program().formula();
  // ONNX Runtime's Sigmoid loses the digits of small results, which a logarithm or a quotient would show.
  if (formula->op == Op::Logistic) formula = 1 / (1 + exp(-formula->arguments[0]));
  return Translation(builder, operands, dtype).of(formula);
}

}  // namespace kiln::elementwise
