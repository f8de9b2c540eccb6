#pragma once

#include <kiln/ops/arithmetic.h>
#include <kiln/ops/reduction.h>

/// The reference of layer and group norm. It is written with tensor operators, so autograd derives its gradients.
namespace kiln::normalization {

/// Whether float32 kernels have the range for a sample, given its variance with eps added. The reference has.
inline bool suits_float32(double variance) { return variance > 1e-24 && variance < 1e24; }

/// Normalizes `input` as the rows of the matrix `rows`, in float64. `weight` and `bias` broadcast to the input.
inline Tensor reference(const Tensor& input, const Shape& rows, const Tensor& weight, const Tensor& bias, double eps) {
  Tensor centred = input.to(DType::Float64).reshape(rows);
  // The second round removes the rounding error of the first mean.
  for (int round = 0; round < 2; ++round) centred = centred - mean(centred, 1, {.keepdim = true});
  Tensor result = (centred / sqrt(mean(pow(centred, 2), 1, {.keepdim = true}) + eps)).reshape(input.shape());
  if (weight.defined()) result = std::move(result) * weight;
  if (bias.defined()) result = std::move(result) + bias;
  return result.to(input.dtype());
}

}  // namespace kiln::normalization
