#pragma once

#include <dnnl_types.h>
#include <kiln/ops/arithmetic.h>

#include <atomic>
#include <limits>
#include <vector>

#include "elementwise/program.h"

/// The operators that work element by element. Each is one entry, which brings broadcasting, promotion, vector loops,
/// threads, fusion, a form that writes in place, and derivatives of every order:
///
///     constinit const Function kSoftsign{{.value = [](X x) { return x / (1 + abs(x)); }}};
///     Tensor softsign(Tensor input) { return apply("softsign", kSoftsign, std::move(input)); }
namespace kiln::elementwise {

inline constexpr size_t kMostArguments = 4;
using Numbers = std::array<double, kMostArguments>;

/// A lambda of X parameters, without captures.
struct Formula {
  constexpr Formula() = default;
  template <class Lambda>
  constexpr Formula(Lambda /*lambda*/) : make([] { return trace(Lambda()); }) {}

  Expr (*make)() = nullptr;
};

enum class Domain : uint8_t {
  Floating,      ///< Integers and bools become float32.
  FloatingOnly,  ///< They are an error.
  Arithmetic,    ///< Integers stay, and a bool operand is an error.
  Numeric,       ///< The same, but only if all operands are bool.
  Whole,         ///< Integers and bools only.
  All,
  Predicate,  ///< The same, and the result is bool.
};

/// What becomes of an operand that is a number beyond the range of the operator's type.
enum class Role : uint8_t {
  Term,        ///< It wraps round or overflows, as the result does.
  Stored,      ///< An error.
  Exponent,    ///< An error for integers.
  LowerBound,  ///< No bound, or an error if it lies above the range.
  UpperBound,
};

/// What backward reads.
enum class Saves : uint8_t {
  Operands,
  Result,      ///< In the place of the first operand.
  ResultCopy,  ///< The same, where PyTorch keeps the input: a write to the result first copies it.
};

/// What a fused pass has a stage of its own for. Any other function of one tensor can end a pass.
enum class Stage : uint8_t { None, Sum, Clamp };

/// oneDNN's primitive for a function.
struct OnOneDnn {
  /// It turns NaN into a number, and some huge values into NaN.
  static constexpr double kLargestTame = 1e9;
  enum class PostOp : uint8_t { Never, InInt8, Always };

  dnnl_alg_kind_t algorithm = dnnl_alg_kind_undef;
  double alpha = 0;
  double beta = 0;
  /// Between these inputs, both passes have the relative precision of PyTorch's kernels.
  double low = -kLargestTame;
  double high = kLargestTame;
  PostOp post_op = PostOp::InInt8;
};

template <dnnl_alg_kind_t Algorithm>
OnOneDnn primitive(const Numbers& /*numbers*/) {
  return {.algorithm = Algorithm, .post_op = OnOneDnn::PostOp::Never};
}

struct Definition {
  Formula value;
  Domain domain = Domain::Floating;
  /// By default each follows from `value`. One that is given takes the operands and then the gradient of the result.
  std::array<Formula, kMostArguments> gradients;
  Saves saves = Saves::Operands;
  std::array<Role, kMostArguments> roles{};
  Stage stage = Stage::None;
  OnOneDnn (*onednn)(const Numbers&) = nullptr;
  /// ONNX's operator, if that takes the same operands and no attributes. Otherwise export spells out `value`.
  const char* onnx = nullptr;
};

/// A program with its derivatives, which are made when they are first needed. It is never destroyed.
class Rule : Scoped {
 public:
  Rule(Expr formula, size_t arity, std::array<Formula, kMostArguments> gradients = {})
      : program_(std::move(formula)), arity_(arity), gradients_(gradients) {}

  const Program& program() const { return program_; }
  size_t arity() const { return arity_; }
  /// The gradient of one operand, from the operands and then the gradient of the result. It reads nothing if it is
  /// zero.
  const Rule& derivative(size_t operand) const;

 private:
  Program program_;
  size_t arity_;
  std::array<Formula, kMostArguments> gradients_;
  mutable std::array<std::atomic<const Rule*>, kMostInputs> derivatives_{};
};

class Function : public Definition {
 public:
  constexpr explicit Function(const Definition& definition) : Definition(definition) {}

  const Rule& rule(size_t arity) const;

 private:
  mutable std::atomic<const Rule*> rule_ = nullptr;
};

/// The operands of one call, which gives them up so that it may reuse their memory.
class Operands {
 public:
  template <class... Each>
  explicit Operands(Each... each) : all_{Operand(std::move(each))...}, count_(sizeof...(Each)) {}

  explicit Operands(std::vector<Tensor> tensors) : count_(tensors.size()) {
    for (size_t i = 0; i < count_; ++i) all_.at(i) = std::move(tensors[i]);
  }

  static const Tensor& tensor_of(const Operand& operand) { return operand.tensor_; }
  static std::optional<Scalar> number_of(const Operand& operand) { return operand.number_; }

  Tensor call(const char* op, const Function& function, bool in_place);

 private:
  std::array<std::optional<Operand>, kMostArguments> all_;
  size_t count_;
};

/// Each operand is a tensor or a number.
template <class... Each>
Tensor apply(const char* op, const Function& function, Each... operands) {
  return Operands(std::move(operands)...).call(op, function, false);
}

/// Writes over the first operand.
template <class... Each>
Tensor apply_in_place(const char* op, const Function& function, Tensor self, Each... others) {
  return Operands(std::move(self), std::move(others)...).call(op, function, true);
}

/// Defines `name` and `name_` in the namespace kiln, for a Function of one tensor.
#define KILN_UNARY_FUNCTION(name, function)                                                   \
  Tensor name(Tensor input) { return elementwise::apply(#name, function, std::move(input)); } \
  Tensor name##_(Tensor self) { return elementwise::apply_in_place(#name "_", function, std::move(self)); }
/// The same for two operands.
#define KILN_BINARY_FUNCTION(name, function)                                                    \
  Tensor name(Operand input, Operand other) {                                                   \
    return elementwise::apply(#name, function, std::move(input), std::move(other));             \
  }                                                                                             \
  Tensor name##_(Tensor self, Operand other) {                                                  \
    return elementwise::apply_in_place(#name "_", function, std::move(self), std::move(other)); \
  }

}  // namespace kiln::elementwise
