#pragma once

#include <span>
#include <vector>

#include "array.h"
#include "elementwise/expr.h"
#include "runs.h"

/// The one way to work element by element. A formula becomes a list of steps, each a vector loop, and those run one
/// after the other on blocks that fit the first-level cache. So a formula of any length is one pass over memory.
namespace kiln::elementwise {

inline constexpr size_t kMostInputs = kMostOperands - 1;

/// Evenly spaced values in memory. A step of 0 repeats one.
struct Stream {
  const void* data = nullptr;
  DType dtype = DType::Float32;
  int64_t step = 1;
};

/// An array, which it borrows, or a number.
struct Argument {
  Argument() = default;
  Argument(const Array& values) : array(&values) {}
  Argument(Scalar value) : number(value) {}
  Argument(double value) : number(value) {}

  const Array* array = nullptr;
  Scalar number = 0;
};

class Program {
 public:
  explicit Program(Expr formula);

  const Expr& formula() const { return formula_; }
  bool reads(size_t operand) const { return (reads_ & (1U << operand)) != 0; }
  /// Its steps and constants, of which there may be `kMostParts` in any mix.
  size_t parts() const { return steps_.size() + constants_.size(); }
  static constexpr size_t kMostParts = 57;
  /// About how many additions it takes the time of.
  int64_t cost() const { return cost_; }

  /// Computes in `dtype`, or for bfloat16 in float32, on all threads. It converts the inputs and the result as needed.
  /// The inputs broadcast to `out`, which may be one of them but must not overlap any otherwise. Deferred ones join
  /// the pass.
  void run(DType dtype, const Array& out, std::span<const Argument> inputs) const;
  /// In the type of `out`.
  void run(const Array& out, std::initializer_list<Argument> inputs) const { run(out.dtype, out, inputs); }
  /// The same for `count` elements, on the calling thread.
  void run(DType dtype, const Stream& out, std::span<const Stream> inputs, int64_t count) const;

 private:
  friend class Blocks;

  /// It names values by their place: the operands come first, then the constants, then the temporaries.
  struct Step {
    Op op;
    size_t out;
    std::array<size_t, 3> in;
  };

  void share_temporaries();

  Expr formula_;
  unsigned reads_ = 0;
  int64_t cost_ = 0;
  std::vector<double> constants_;
  std::vector<Step> steps_;
  size_t result_ = 0;
  size_t places_ = 0;
};

/// A function of X parameters, applied to the operands in their order.
template <class Function, class... Operands>
Expr trace(const Function& function, const Operands&... operands) {
  if constexpr (std::is_invocable_v<Function, Operands...>) {
    return function(operands...);
  } else {
    return trace(function, operands..., Expr::operand(sizeof...(Operands)));
  }
}

/// The program of a lambda without captures: `compiled([](X a, X b) { return a + b; }).run(sum, {x, y})`.
template <class Function>
const Program& compiled(Function function) {
  static const auto* const program = new Program(trace(function));  // Never destroyed: exit handlers may compute.
  return *program;
}

const Program& identity();
const Program& addition();

}  // namespace kiln::elementwise
