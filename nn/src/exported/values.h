#pragma once

#include <kiln/autograd.h>
#include <kiln/ops.h>

#include <variant>

/// What flows through an exported program, and how an operator's row receives it.
namespace kiln::nn::exported {

using Ints = std::vector<int64_t>;
using Floats = std::vector<double>;
using Tensors = std::vector<Tensor>;
using Value = std::variant<std::monostate, Tensor, bool, int64_t, double, std::string, Ints, Floats, Tensors, DType>;
/// The values of one run. Each has a slot.
using Frame = std::vector<Value>;
inline constexpr int32_t kNoSlot = -1;

/// A set of Value's alternatives.
using Kinds = uint32_t;
template <class... T>
inline constexpr Kinds kKinds = [] {
  const auto bit = []<class One, class... All>(std::type_identity<One>, std::type_identity<std::variant<All...>>) {
    Kinds next = 1;
    Kinds found = 0;
    ((found |= std::is_same_v<One, All> ? next : 0, next *= 2), ...);
    return found;
  };
  return (bit(std::type_identity<T>(), std::type_identity<Value>()) | ...);
}();

/// A constant, a slot, or a list of those.
struct Argument {
  Kinds kind = kKinds<std::monostate>;
  Value constant;
  int32_t slot = kNoSlot;
  std::vector<Argument> items;
  bool is_last_use = false;  ///< The operator gets the last handle, so it may fuse and reuse memory.
  bool is_copied = false;    ///< Something writes over it later.

  static Argument of(Value value);
  Value read(Frame& frame) const;
};

/// How a row's parameter of type T is filled. It throws for a value of another kind.
template <class T>
T convert(Value&& value);
template <class T>
inline constexpr Kinds kAccepted = kKinds<T>;

inline constexpr Kinds kNumbers = kKinds<bool, int64_t, double>;
// clang-format off
#define KILN_PARAMETER(Type, kinds) \
  template <> inline constexpr Kinds kAccepted<Type> = kinds; \
  template <> Type convert<Type>(Value&& value)
KILN_PARAMETER(Value, ~Kinds{0});
KILN_PARAMETER(Tensor, (kKinds<Tensor, std::monostate> | kNumbers));
KILN_PARAMETER(Operand, kKinds<Tensor> | kNumbers);
KILN_PARAMETER(Scalar, kKinds<Tensor> | kNumbers);
KILN_PARAMETER(double, kKinds<Tensor> | kNumbers);
KILN_PARAMETER(int64_t, (kKinds<Tensor, bool, int64_t>));
KILN_PARAMETER(bool, (kKinds<Tensor, bool, int64_t>));
KILN_PARAMETER(std::string, (kKinds<std::string, std::monostate>));
KILN_PARAMETER(Ints, (kKinds<Ints, int64_t, std::monostate>));
KILN_PARAMETER(Shape, kAccepted<Ints>);
KILN_PARAMETER(IntOrList, kAccepted<Ints>);
KILN_PARAMETER(Floats, (kKinds<Floats, Ints, std::monostate>));
KILN_PARAMETER(Tensors, (kKinds<Tensors>));
KILN_PARAMETER(DType, kKinds<DType>);
#undef KILN_PARAMETER
// clang-format on
template <class T>
inline constexpr Kinds kAccepted<std::optional<T>> = kAccepted<T> | kKinds<std::monostate>;

}  // namespace kiln::nn::exported
