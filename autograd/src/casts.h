#pragma once

#include "operator.h"

/// What the door does about bfloat16.
namespace kiln::autograd {

struct Casts {
  bool narrows = false;  ///< The kernel is to multiply in bfloat16.
  bool rounds = false;   ///< A float32 result is to become bfloat16.

  Tensor finish(Tensor result) const {
    return rounds && result.dtype() == DType::Float32 ? result.to(DType::BFloat16) : std::move(result);
  }
};

/// Applies autocast, and widens the bfloat16 inputs that the operator's kernels do not take.
Casts cast_inputs(const Operator& op, std::span<Tensor> inputs);

}  // namespace kiln::autograd
