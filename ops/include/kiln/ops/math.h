#pragma once

#include <kiln/ops/arithmetic.h>

/// Mathematical functions, element by element. Those that end in an underscore write over their first argument.
namespace kiln {

// Integers give float32.
Tensor sin(Tensor input);
Tensor cos(Tensor input);
Tensor tan(Tensor input);
Tensor asin(Tensor input);
Tensor acos(Tensor input);
Tensor atan(Tensor input);
Tensor sinh(Tensor input);
Tensor cosh(Tensor input);
Tensor erf(Tensor input);
Tensor erfinv(Tensor input);
Tensor lgamma(Tensor input);
Tensor digamma(Tensor input);
Tensor log1p(Tensor input);
Tensor expm1(Tensor input);
Tensor log2(Tensor input);
Tensor log10(Tensor input);
Tensor exp2(Tensor input);
Tensor rsqrt(Tensor input);
Tensor reciprocal(Tensor input);
Tensor atan2(Operand input, Operand other);
Tensor logaddexp(Operand input, Operand other);
/// input * log(other), and 0 where `input` is 0.
Tensor xlogy(Operand input, Operand other);
/// With `eps`, the input is first clamped to [eps, 1 - eps].
Tensor logit(Tensor input, std::optional<double> eps = {});

// Integers stay integers.
Tensor square(Tensor input);
Tensor sign(Tensor input);
Tensor floor(Tensor input);
Tensor ceil(Tensor input);
Tensor trunc(Tensor input);
/// A tie goes to the even number.
Tensor round(Tensor input, int64_t decimals = 0);
Tensor nan_to_num(Tensor input, const NanToNumOptions& options = {});

Tensor sin_(Tensor self);
Tensor cos_(Tensor self);
Tensor tan_(Tensor self);
Tensor asin_(Tensor self);
Tensor acos_(Tensor self);
Tensor atan_(Tensor self);
Tensor sinh_(Tensor self);
Tensor cosh_(Tensor self);
Tensor erf_(Tensor self);
Tensor erfinv_(Tensor self);
Tensor lgamma_(Tensor self);
Tensor digamma_(Tensor self);
Tensor log1p_(Tensor self);
Tensor expm1_(Tensor self);
Tensor log2_(Tensor self);
Tensor log10_(Tensor self);
Tensor exp2_(Tensor self);
Tensor rsqrt_(Tensor self);
Tensor reciprocal_(Tensor self);
Tensor square_(Tensor self);
Tensor sign_(Tensor self);
Tensor floor_(Tensor self);
Tensor ceil_(Tensor self);
Tensor trunc_(Tensor self);
Tensor atan2_(Tensor self, Operand other);
Tensor round_(Tensor self, int64_t decimals = 0);
Tensor nan_to_num_(Tensor self, const NanToNumOptions& options = {});

}  // namespace kiln
