#pragma once

#include <kiln/tensor.h>

// The standard library's pow(0.99, 3) must be there, or that call would make a tensor.
#include <cmath>
#include <cstdlib>
#include <optional>
#include <utility>

/// Element-by-element operators, with PyTorch's broadcasting and type promotion. Those that end in an underscore write
/// over their first argument.
namespace kiln {

namespace elementwise {
class Operands;
}

/// An argument that is a tensor or a number.
class Operand {
 public:
  Operand(Tensor tensor) : tensor_(std::move(tensor)) {}
  Operand(Scalar number) : number_(number) {}
  template <class T>
    requires std::is_arithmetic_v<T>
  Operand(T number) : number_(number), is_bool_(std::is_same_v<T, bool>) {}

 private:
  friend class elementwise::Operands;

  Tensor tensor_;
  std::optional<Scalar> number_;
  bool is_bool_ = false;
};

// <kiln/tensor.h> declares `add`, `sub` and `div` with options.
Tensor add(Operand input, Operand other);
Tensor sub(Operand input, Operand other);
Tensor mul(Operand input, Operand other);
/// Integers give float32.
Tensor div(Operand input, Operand other);
Tensor floor_divide(Operand input, Operand other);
/// With the sign of `other`, like Python's %.
Tensor remainder(Operand input, Operand other);
/// With the sign of `input`, like C's.
Tensor fmod(Operand input, Operand other);
/// input + value * a * b, and input + value * a / b.
Tensor addcmul(Tensor input, Tensor a, Tensor b, const AddcOptions& options = {});
Tensor addcdiv(Tensor input, Tensor a, Tensor b, const AddcOptions& options = {});
Tensor lerp(Tensor input, Tensor end, Operand weight);
Tensor pow(Operand input, Operand exponent);
Tensor maximum(Operand input, Operand other);
Tensor minimum(Operand input, Operand other);

Tensor neg(Tensor input);
Tensor abs(Tensor input);
Tensor exp(Tensor input);
Tensor log(Tensor input);
Tensor sqrt(Tensor input);
/// Either bound may be left out, as in `clamp(x, {}, 1)`.
Tensor clamp(Tensor input, std::optional<Operand> min, std::optional<Operand> max = {});
Tensor clamp_min(Tensor input, Operand min);
Tensor clamp_max(Tensor input, Operand max);
/// `input` where the bool tensor `condition` holds, and `other` elsewhere.
Tensor where(const Tensor& condition, Operand input, Operand other);

Tensor add_(Tensor self, Operand other);
Tensor sub_(Tensor self, Operand other);
Tensor mul_(Tensor self, Operand other);
Tensor div_(Tensor self, Operand other);
Tensor pow_(Tensor self, Operand exponent);
Tensor neg_(Tensor self);
Tensor abs_(Tensor self);
Tensor exp_(Tensor self);
Tensor log_(Tensor self);
Tensor sqrt_(Tensor self);
Tensor clamp_(Tensor self, std::optional<Operand> min, std::optional<Operand> max = {});
Tensor clamp_min_(Tensor self, Operand min);
Tensor clamp_max_(Tensor self, Operand max);
Tensor floor_divide_(Tensor self, Operand other);
Tensor remainder_(Tensor self, Operand other);
Tensor fmod_(Tensor self, Operand other);
Tensor addcmul_(Tensor self, Tensor a, Tensor b, const AddcOptions& options = {});
Tensor addcdiv_(Tensor self, Tensor a, Tensor b, const AddcOptions& options = {});
Tensor lerp_(Tensor self, Tensor end, Operand weight);

// Of integers and bools.
Tensor bitwise_and(Operand input, Operand other);
Tensor bitwise_or(Operand input, Operand other);
Tensor bitwise_xor(Operand input, Operand other);
Tensor bitwise_not(Tensor input);

// These give bool tensors.
Tensor eq(Operand input, Operand other);
Tensor ne(Operand input, Operand other);
Tensor lt(Operand input, Operand other);
Tensor le(Operand input, Operand other);
Tensor gt(Operand input, Operand other);
Tensor ge(Operand input, Operand other);
Tensor logical_and(const Tensor& input, const Tensor& other);
Tensor logical_or(const Tensor& input, const Tensor& other);
Tensor logical_xor(const Tensor& input, const Tensor& other);
Tensor logical_not(const Tensor& input);
Tensor isnan(const Tensor& input);
Tensor isinf(const Tensor& input);
Tensor isfinite(const Tensor& input);
/// Where |input - other| <= atol + rtol * |other|.
Tensor isclose(const Tensor& input, const Tensor& other, const AllcloseOptions& options = {});

/// Whether that holds everywhere.
bool allclose(const Tensor& input, const Tensor& other, const AllcloseOptions& options = {});
/// Whether the shapes and all values are the same.
bool equal(const Tensor& input, const Tensor& other);

inline Tensor operator-(Tensor input) { return neg(std::move(input)); }
inline Tensor operator+(Operand a, Operand b) { return add(std::move(a), std::move(b)); }
inline Tensor operator-(Operand a, Operand b) { return sub(std::move(a), std::move(b)); }
inline Tensor operator*(Operand a, Operand b) { return mul(std::move(a), std::move(b)); }
inline Tensor operator/(Operand a, Operand b) { return div(std::move(a), std::move(b)); }
inline Tensor operator%(Operand a, Operand b) { return remainder(std::move(a), std::move(b)); }
inline Tensor operator&(Operand a, Operand b) { return bitwise_and(std::move(a), std::move(b)); }
inline Tensor operator|(Operand a, Operand b) { return bitwise_or(std::move(a), std::move(b)); }
inline Tensor operator^(Operand a, Operand b) { return bitwise_xor(std::move(a), std::move(b)); }
inline Tensor operator~(Tensor input) { return bitwise_not(std::move(input)); }

// In place, as in PyTorch. The left side may be a temporary view: `w[0] += 1`.
inline Tensor operator+=(Tensor self, Operand other) { return add_(std::move(self), std::move(other)); }
inline Tensor operator-=(Tensor self, Operand other) { return sub_(std::move(self), std::move(other)); }
inline Tensor operator*=(Tensor self, Operand other) { return mul_(std::move(self), std::move(other)); }
inline Tensor operator/=(Tensor self, Operand other) { return div_(std::move(self), std::move(other)); }
inline Tensor operator%=(Tensor self, Operand other) { return remainder_(std::move(self), std::move(other)); }
Tensor operator&=(Tensor self, Operand other);
Tensor operator|=(Tensor self, Operand other);
Tensor operator^=(Tensor self, Operand other);

inline Tensor operator==(Operand a, Operand b) { return eq(std::move(a), std::move(b)); }
inline Tensor operator!=(Operand a, Operand b) { return ne(std::move(a), std::move(b)); }
inline Tensor operator<(Operand a, Operand b) { return lt(std::move(a), std::move(b)); }
inline Tensor operator<=(Operand a, Operand b) { return le(std::move(a), std::move(b)); }
inline Tensor operator>(Operand a, Operand b) { return gt(std::move(a), std::move(b)); }
inline Tensor operator>=(Operand a, Operand b) { return ge(std::move(a), std::move(b)); }

}  // namespace kiln
