#pragma once

#include <kiln/tensor.h>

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

Tensor add(Operand input, Operand other);
Tensor sub(Operand input, Operand other);
Tensor mul(Operand input, Operand other);
/// Integers give float32.
Tensor div(Operand input, Operand other);
Tensor pow(Operand input, Operand exponent);
Tensor maximum(Operand input, Operand other);
Tensor minimum(Operand input, Operand other);

Tensor neg(Tensor input);
Tensor abs(Tensor input);
Tensor exp(Tensor input);
Tensor log(Tensor input);
Tensor sqrt(Tensor input);
/// Either bound may be left out, as in `clamp(x, {}, 1)`.
Tensor clamp(Tensor input, std::optional<Scalar> min, std::optional<Scalar> max = {});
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
Tensor clamp_(Tensor self, std::optional<Scalar> min, std::optional<Scalar> max = {});

// These give bool tensors.
Tensor eq(Operand input, Operand other);
Tensor ne(Operand input, Operand other);
Tensor lt(Operand input, Operand other);
Tensor le(Operand input, Operand other);
Tensor gt(Operand input, Operand other);
Tensor ge(Operand input, Operand other);
Tensor logical_and(const Tensor& input, const Tensor& other);
Tensor logical_or(const Tensor& input, const Tensor& other);
Tensor logical_not(const Tensor& input);
Tensor isnan(const Tensor& input);
Tensor isinf(const Tensor& input);
Tensor isfinite(const Tensor& input);

struct AllcloseOptions {
  double rtol = 1e-5;
  double atol = 1e-8;
  bool equal_nan = false;
};

/// Whether |input - other| <= atol + rtol * |other| everywhere.
bool allclose(const Tensor& input, const Tensor& other, const AllcloseOptions& options = {});
/// Whether the shapes and all values are the same.
bool equal(const Tensor& input, const Tensor& other);

inline Tensor operator-(Tensor input) { return neg(std::move(input)); }
inline Tensor operator+(Operand a, Operand b) { return add(std::move(a), std::move(b)); }
inline Tensor operator-(Operand a, Operand b) { return sub(std::move(a), std::move(b)); }
inline Tensor operator*(Operand a, Operand b) { return mul(std::move(a), std::move(b)); }
inline Tensor operator/(Operand a, Operand b) { return div(std::move(a), std::move(b)); }

// In place, as in PyTorch. The left side may be a temporary view: `w[0] += 1`.
inline Tensor operator+=(Tensor self, Operand other) { return add_(std::move(self), std::move(other)); }
inline Tensor operator-=(Tensor self, Operand other) { return sub_(std::move(self), std::move(other)); }
inline Tensor operator*=(Tensor self, Operand other) { return mul_(std::move(self), std::move(other)); }
inline Tensor operator/=(Tensor self, Operand other) { return div_(std::move(self), std::move(other)); }

inline Tensor operator==(Operand a, Operand b) { return eq(std::move(a), std::move(b)); }
inline Tensor operator!=(Operand a, Operand b) { return ne(std::move(a), std::move(b)); }
inline Tensor operator<(Operand a, Operand b) { return lt(std::move(a), std::move(b)); }
inline Tensor operator<=(Operand a, Operand b) { return le(std::move(a), std::move(b)); }
inline Tensor operator>(Operand a, Operand b) { return gt(std::move(a), std::move(b)); }
inline Tensor operator>=(Operand a, Operand b) { return ge(std::move(a), std::move(b)); }

}  // namespace kiln
