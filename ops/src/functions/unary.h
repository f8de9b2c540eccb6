#pragma once

#include "functions/function.h"
#include "kernels/clamp.h"
#include "reals.h"

namespace kiln::elementwise {

/// A function of one float32 or bfloat16 tensor, with its other operands, which are numbers. The default is no
/// function.
struct Unary {
  const Function* function = nullptr;
  const Rule* rule = nullptr;
  size_t position = 0;  ///< Of the tensor among the operands.
  Numbers numbers{};

  bool defined() const { return function != nullptr; }
  bool is_clamp() const { return defined() && function->stage == Stage::Clamp; }
  /// Without bounds unless `is_clamp()`.
  Clamp clamp() const;
  /// Its algorithm is undefined if there is none.
  OnOneDnn onednn() const { return defined() && function->onednn != nullptr ? function->onednn(numbers) : OnOneDnn(); }

  /// These two run on the calling thread, and the result may be an input.
  void apply(ConstReals x, Reals y, int64_t count) const;
  void backward(const float* saved, const float* dy, float* dx, int64_t count) const;
};

}  // namespace kiln::elementwise
