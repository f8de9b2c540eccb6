#include "elementwise/expr.h"

#include <numbers>
#include <unordered_map>
#include <vector>

namespace kiln::elementwise {
namespace {

/// In a tie, each side gets half.
Expr unless_less(X change, X a, X b) { return where(a < b, {}, change * where(a == b, 0.5, 1)); }

/// How much `y` changes when its arguments change by `d`.
Expr change_of(X y, const std::array<Expr, 3>& d) {
  const auto& [a, b, c] = y->arguments;
  const auto& [da, db, dc] = d;
  switch (y->op) {
    case Op::Operand:
    case Op::Constant:
    case Op::Less:
    case Op::LessEqual:
    case Op::Equal:
    case Op::NotEqual:
    case Op::Floor:
    case Op::Round:
    case Op::Trunc:
    case Op::Scramble:
    case Op::And:
    case Op::Or:
    case Op::Xor:
      break;
    case Op::Narrow:
      return da;
    case Op::Add:
      return da + db;
    case Op::Sub:
      return da - db;
    case Op::Mul:
      return (da * b) + (a * db);
    case Op::Div:
      return (da / b) - (db * (y / b));
    case Op::MulAdd:
      return dc + (da * b) + (a * db);
    case Op::NegMulAdd:
      return dc - (da * b) - (a * db);
    case Op::Neg:
      return -da;
    case Op::Abs:
      return da * sign(a);
    case Op::Sqrt:
      return da / (2 * y);
    case Op::Pow:
      return where(b == 0, {}, da * (b * pow(a, b - 1))) + where(both(a == 0, b >= 0), {}, db * y * log(a));
    case Op::Max:
      return unless_less(da, a, b) + unless_less(db, b, a);
    case Op::Min:
      return unless_less(da, b, a) + unless_less(db, a, b);
    case Op::Select:
      return where(a, db, dc);
    case Op::Exp:
      return da * y;
    case Op::Expm1:
      return da * exp(a);
    case Op::Log:
      return da / a;
    case Op::Log1p:
      return da / (1 + a);
    case Op::Tanh:
      return da * (1 - (y * y));
    case Op::Logistic:
      return da * (y * (1 - y));
    case Op::NormalCdf:
      return da * (exp(a * a * -0.5) * (std::numbers::inv_sqrtpi / std::numbers::sqrt2));
    case Op::Exp2:
      return da * (y * std::numbers::ln2);
    case Op::Log2:
      return da / (a * std::numbers::ln2);
    case Op::Log10:
      return da / (a * std::numbers::ln10);
    case Op::Sin:
      return da * cos(a);
    case Op::Cos:
      return -(da * sin(a));
    case Op::Asin:
      return da / sqrt((1 - a) * (1 + a));
    case Op::Acos:
      return -da / sqrt((1 - a) * (1 + a));
    case Op::Atan2: {
      const Expr squares = (a * a) + (b * b);
      return where(squares == 0, {}, ((da * b) - (db * a)) / squares);
    }
    case Op::Erf:
      return da * (exp(-(a * a)) * (2 * std::numbers::inv_sqrtpi));
    case Op::Erfinv:
      return da * (exp(y * y) * (0.5 / std::numbers::inv_sqrtpi));
    case Op::Lgamma:
      return da * Expr(Op::Polygamma, a, 0);
    case Op::Polygamma:
      return da * Expr(Op::Polygamma, a, b + 1);
    case Op::Fmod:
      return da - (db * trunc(a / b));
  }
  return {};
}

}  // namespace

Expr::Expr(double constant) : node_(std::make_shared<Node>(Node{.op = Op::Constant, .constant = constant})) {}
Expr::Expr(Op op, X a, X b, X c) : node_(std::make_shared<Node>(Node{op, {a, b, c}})) {}

Expr Expr::operand(size_t index) {
  Expr result;
  result.node_ = std::make_shared<Node>(Node{.op = Op::Operand, .operand = index});
  return result;
}

Expr operator+(X a, X b) {
  if (!a.defined() || !b.defined()) return a.defined() ? a : b;
  if (b->op == Op::Mul) return {Op::MulAdd, b->arguments[0], b->arguments[1], a};
  return a->op == Op::Mul ? b + a : Expr(Op::Add, a, b);
}

Expr operator-(X a, X b) {
  if (!a.defined() || !b.defined()) return a.defined() ? a : -b;
  return b->op == Op::Mul ? Expr(Op::NegMulAdd, b->arguments[0], b->arguments[1], a) : Expr(Op::Sub, a, b);
}

Expr operator*(X a, X b) { return a.defined() && b.defined() ? Expr(Op::Mul, a, b) : Expr(); }
Expr operator/(X a, X b) { return a.defined() ? Expr(Op::Div, a, b) : Expr(); }
Expr operator-(X a) { return a.defined() ? Expr(Op::Neg, a) : Expr(); }

Expr where(X condition, X chosen, X other) {
  if (!chosen.defined() && !other.defined()) return {};
  return {Op::Select, condition, chosen.defined() ? chosen : 0, other.defined() ? other : 0};
}

// From the operand to the result. The other way round, the zero gradient of a side that is not chosen would meet its
// NaN.
Expr differentiate(X formula, size_t operand, X factor) {
  std::unordered_map<const Expr::Node*, Expr> known;
  const auto visit = [&](const auto& self, X y) -> Expr {
    if (!y.defined()) return {};
    if (y->op == Op::Operand) return y->operand == operand ? factor : Expr();
    if (const auto found = known.find(y.get()); found != known.end()) return found->second;
    const auto& [a, b, c] = y->arguments;
    const Expr change = change_of(y, {self(self, a), self(self, b), self(self, c)});
    return known[y.get()] = change;
  };
  return visit(visit, formula);
}

Expr substitute(X formula, std::span<const Expr> operands) {
  std::vector<std::pair<const Expr::Node*, Expr>> known;
  const auto visit = [&](const auto& self, X y) -> Expr {
    if (!y.defined() || y->op == Op::Constant) return y;
    if (y->op == Op::Operand) return operands[y->operand];
    for (const auto& [node, replaced] : known) {
      if (node == y.get()) return replaced;
    }
    const auto& [a, b, c] = y->arguments;
    Expr replaced(y->op, self(self, a), self(self, b), self(self, c));
    return known.emplace_back(y.get(), std::move(replaced)).second;
  };
  return visit(visit, formula);
}

}  // namespace kiln::elementwise
