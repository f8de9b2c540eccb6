#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

/// Formulas of one element of each operand. They are data, so they can be differentiated to any order.
namespace kiln::elementwise {

/// What formulas are made of. Each has a loop in loops.cpp and vector_loops.cpp, and a derivative in expr.cpp.
enum class Op : uint8_t {
  Operand,
  Constant,
  Add,
  Sub,
  Mul,
  Div,        ///< Towards zero, for integers.
  MulAdd,     ///< a * b + c
  NegMulAdd,  ///< c - a * b
  Neg,
  Abs,
  Sqrt,
  Pow,
  Max,  ///< NaN if either value is, like Min.
  Min,
  Less,  ///< 1 or 0, like the next three.
  LessEqual,
  Equal,
  NotEqual,
  Select,  ///< b where a is not 0, else c.
  Exp,
  Expm1,
  Log,
  Log1p,
  Tanh,
  Logistic,
  NormalCdf,
  Exp2,
  Log2,
  Log10,
  Sin,
  Cos,
  Asin,
  Acos,
  Atan2,
  Erf,
  Erfinv,
  Lgamma,
  Polygamma,  ///< Of order b, at a.
  Floor,
  Round,  ///< A tie goes to the even number.
  Trunc,
  Narrow,  ///< float32 only: to the nearest bfloat16.
  Fmod,
  /// float32 only, on the bits of its arguments: `scrambled(a + b, c)`, as a number that compares like that.
  Scramble,
  And,
  Or,
  Xor,
};
inline constexpr size_t kOpCount = static_cast<size_t>(Op::Xor) + 1;

class Expr {
 public:
  struct Node;

  /// An absent one, which stands for a derivative that is zero.
  Expr() = default;
  Expr(double constant);
  Expr(Op op, const Expr& a, const Expr& b = {}, const Expr& c = {});
  static Expr operand(size_t index);

  bool defined() const { return node_ != nullptr; }
  const Node* get() const { return node_.get(); }
  const Node* operator->() const { return node_.get(); }

 private:
  std::shared_ptr<const Node> node_;
};

struct Expr::Node {
  Op op;
  std::array<Expr, 3> arguments;
  double constant = 0;
  size_t operand = 0;
};

/// The parameters of a formula.
using X = const Expr&;

/// In these four an absent term is zero. A sum with a product is rounded once.
Expr operator+(X a, X b);
Expr operator-(X a, X b);
Expr operator*(X a, X b);
Expr operator/(X a, X b);
Expr operator-(X a);
/// The side that is not chosen may be NaN, and so may its derivatives.
Expr where(X condition, X chosen, X other);

inline Expr operator<(X a, X b) { return {Op::Less, a, b}; }
inline Expr operator<=(X a, X b) { return {Op::LessEqual, a, b}; }
inline Expr operator>(X a, X b) { return {Op::Less, b, a}; }
inline Expr operator>=(X a, X b) { return {Op::LessEqual, b, a}; }
inline Expr operator==(X a, X b) { return {Op::Equal, a, b}; }
inline Expr operator!=(X a, X b) { return {Op::NotEqual, a, b}; }
/// Of conditions, which are 1 or 0.
inline Expr both(X a, X b) { return {Op::Min, a, b}; }
inline Expr either(X a, X b) { return {Op::Max, a, b}; }

inline Expr abs(X x) { return {Op::Abs, x}; }
inline Expr sqrt(X x) { return {Op::Sqrt, x}; }
inline Expr pow(X base, X exponent) { return {Op::Pow, base, exponent}; }
inline Expr max(X a, X b) { return {Op::Max, a, b}; }
inline Expr min(X a, X b) { return {Op::Min, a, b}; }
inline Expr clip(X x, X low, X high) { return min(max(x, low), high); }
inline Expr exp(X x) { return {Op::Exp, x}; }
inline Expr expm1(X x) { return {Op::Expm1, x}; }
inline Expr log(X x) { return {Op::Log, x}; }
inline Expr log1p(X x) { return {Op::Log1p, x}; }
inline Expr tanh(X x) { return {Op::Tanh, x}; }
inline Expr logistic(X x) { return {Op::Logistic, x}; }
inline Expr normal_cdf(X x) { return {Op::NormalCdf, x}; }
inline Expr sin(X x) { return {Op::Sin, x}; }
inline Expr cos(X x) { return {Op::Cos, x}; }
inline Expr floor(X x) { return {Op::Floor, x}; }
inline Expr round(X x) { return {Op::Round, x}; }
inline Expr trunc(X x) { return {Op::Trunc, x}; }
inline Expr fmod(X a, X b) { return {Op::Fmod, a, b}; }
inline Expr sign(X x) { return (x > 0) - (x < 0); }

/// `factor` times the slope of `formula` along one operand. Where a branch is flat it is 0, whatever the factor.
Expr differentiate(X formula, size_t operand, X factor);
/// `formula` with these in the place of its operands. Each step is rounded as it was.
Expr substitute(X formula, std::span<const Expr> operands);

}  // namespace kiln::elementwise
