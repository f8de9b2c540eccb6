#pragma once

#include "operator.h"

namespace kiln::autograd {

/// KILN_CHECK=reference for one call: the same operator in float64, with a graph of its own.
class ReferenceRun {
 public:
  static bool applies(const Operator& op, std::span<const Tensor> inputs);

  /// Runs before the call itself, which may write to its inputs.
  ReferenceRun(Operator& op, Door::Copy copy, std::span<const Tensor> inputs, bool narrows);

  /// These two throw unless the values agree.
  void check_result(std::string_view op, const Array& result) const;
  void check_gradients(std::string_view op, const Array& upstream, std::span<const Gradient> of_inputs) const;

 private:
  Tensors inputs_;
  Tensor result_;
  bool is_narrow_;  ///< Whether anything is rounded to bfloat16.
};

}  // namespace kiln::autograd
