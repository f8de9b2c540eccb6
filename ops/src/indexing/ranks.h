#pragma once

#include <kiln/tensor.h>

namespace kiln {

struct Ranks {
  int64_t first = 0;
  int64_t end = 0;
  bool descending = false;
};

/// The indices along `dim` of the values that would have these ranks after a stable sort. NaN is the largest.
Tensor ranked(const char* op, const Tensor& input, int64_t dim, const Ranks& ranks);

}  // namespace kiln
