#pragma once

#include <kiln/ops/arithmetic.h>
#include <kiln/ops/reduction.h>

namespace kiln {

/// Written with tensor operators, so autograd derives its gradient.
inline Tensor reference_softmax(const Tensor& input, int64_t axis, bool is_log) {
  if (input.numel() == 0) return input.clone();
  const Tensor shifted = input - amax(input.detach(), axis, {.keepdim = true});
  const Tensor powers = exp(shifted);
  const Tensor total = sum(powers, axis, {.keepdim = true});
  return is_log ? shifted - log(total) : powers / total;
}

}  // namespace kiln
