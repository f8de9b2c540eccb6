#pragma once

#include "array.h"
#include "kernels/gemm.h"

namespace kiln::gemm {

/// A copy of a right-hand matrix in the order in which products read it.
class Panels {
 public:
  /// Of a float32 matrix [depth, columns] that is contiguous or the transpose of a contiguous one.
  explicit Panels(const Array& matrix);

  int64_t columns() const { return columns_; }
  /// Fills in the sizes and the right-hand matrix, and runs it. `c` and the bias are for all columns, of which it does
  /// those from `begin`, a multiple of `panel_width()`, to `end`.
  void multiply(Product product, int64_t begin, int64_t end) const;
  void multiply(const Product& product) const { multiply(product, 0, columns_); }

 private:
  int64_t width_ = panel_width();
  int64_t depth_;
  int64_t columns_;
  Buffer packed_;
};

}  // namespace kiln::gemm
