#pragma once

#include <kiln/ops/arithmetic.h>
#include <kiln/ops/reduction.h>

/// The reference of layer and group norm. It is written with tensor operators, so autograd derives its gradients.
namespace kiln::normalization {

/// Normalizes `input` as the rows of the matrix `rows`. `weight` and `bias` broadcast to the input.
inline Tensor reference(const Tensor& input, const Shape& rows, const Tensor& weight, const Tensor& bias, double eps) {
  const Tensor matrix = input.reshape(rows);
  const Tensor centred = matrix - mean(matrix, 1, {.keepdim = true});
  Tensor result = (centred / sqrt(mean(pow(centred, 2), 1, {.keepdim = true}) + eps)).reshape(input.shape());
  if (weight.defined()) result = std::move(result) * weight;
  return bias.defined() ? std::move(result) + bias : result;
}

}  // namespace kiln::normalization
