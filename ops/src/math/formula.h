#pragma once

#include <kiln/ops/arithmetic.h>
#include <oneapi/dnnl/dnnl_types.h>

#include <bit>
#include <initializer_list>

#include "math/pointwise.h"

/// An element-by-element operator as data, and the one path that checks, promotes, runs and records all of them.
namespace kiln {

inline constexpr size_t kMostTerms = 3;

// What a derivative reads, beside the gradient of the result.
inline constexpr unsigned kFirst = 1;
inline constexpr unsigned kSecond = 2;
inline constexpr unsigned kThird = 4;
inline constexpr unsigned kResult = 8;

/// The default hands the gradient on, unread.
struct Derivative {
  unsigned reads = 0;
  Loops loops;
};

/// `function` takes the gradient of the result, then the values that `Reads` names, in the order above.
template <unsigned Reads = 0, class Function>
constexpr Derivative derivative(Function function) {
  return {Reads, float_loops<std::popcount(Reads) + 1>(function)};
}

enum class Domain : uint8_t {
  All,
  Numbers,   ///< A bool operand is an error.
  Floating,  ///< Integers and bools become float32.
};

/// What becomes of an operand that is a number beyond the range of the operator's type.
enum class Role : uint8_t {
  Term,        ///< It wraps round or overflows, as the result does.
  Stored,      ///< An error.
  Exponent,    ///< An error for integers.
  LowerBound,  ///< No bound, or an error if it lies above the range.
  UpperBound,
};

struct Formula {
  Domain domain = Domain::All;
  Loops value;
  std::array<Derivative, kMostTerms> derivatives;
  std::array<Role, kMostTerms> roles{};
  dnnl_alg_kind_t on_onednn = dnnl_alg_kind_undef;  ///< The primitive that gives the same values, if there is one.
  bool is_residual_sum = false;                     ///< Fusion may take it over.
};

/// The operands of one call. The call gives them up, so that it may reuse their memory.
class Terms {
 public:
  template <class... Operands>
  explicit Terms(Operands... operands) : operands_{Operand(std::move(operands))...}, count_(sizeof...(Operands)) {}

  static const Tensor& tensor_of(const Operand& operand) { return operand.tensor_; }
  static std::optional<Scalar> number_of(const Operand& operand) { return operand.number_; }

  /// `formula` must outlive the graph.
  Tensor apply(const char* op, const Formula& formula) &&;
  /// Writes over the first operand.
  Tensor apply_in_place(const char* op, const Formula& formula) &&;

 private:
  const Tensor* tensor(size_t index) const;
  DType common_dtype(const char* op, const Formula& formula) const;
  Shape common_shape(const char* op) const;
  Array take_array(const char* op, const Formula& formula, size_t index, DType dtype);

  std::array<std::optional<Operand>, kMostTerms> operands_;
  size_t count_;
};

}  // namespace kiln
