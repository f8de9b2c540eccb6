#pragma once

#include "array.h"
#include "kernels/pairs.h"

namespace kiln::gemm {

/// A copy of a right-hand matrix in the order in which products read it.
class Panels {
 public:
  /// Of a matrix [depth, columns] that is contiguous or the transpose of a contiguous one. With `narrows` it holds
  /// pairs of bfloat16, and without that the matrix is float32.
  Panels(const Array& matrix, bool narrows);

  int64_t columns() const { return columns_; }
  /// Runs a product of contiguous rows `a` with it, on a multiplier that narrows as it does. `c` and the bias are for
  /// all columns, of which it does those from `begin`, a multiple of `panel_width()`, to `end`.
  void multiply(Multiplier& multiplier, ConstReals a, Product product, int64_t begin, int64_t end) const;
  void multiply(Multiplier& multiplier, ConstReals a, const Product& product) const {
    multiply(multiplier, a, product, 0, columns_);
  }

 private:
  int64_t width_ = panel_width();
  int64_t inputs_;
  int64_t depth_;  ///< In floats or in pairs.
  int64_t columns_;
  Buffer packed_;
};

}  // namespace kiln::gemm
