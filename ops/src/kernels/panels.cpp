#include "kernels/panels.h"

#include "elementwise/vector_loops.h"
#include "parallel.h"

namespace kiln::gemm {

Panels::Panels(const Array& matrix, bool narrows)
    : inputs_(matrix.shape[0]),
      depth_(narrows ? pairs_in(inputs_) : inputs_),
      columns_(matrix.shape[1]),
      packed_(Buffer::floats(depth_ * round_up(columns_, width_))) {
  const ConstReals values = narrows ? matrix.read_reals() : matrix.read<float>();
  const bool by_rows = matrix.is_contiguous();
  parallel_for(ceil_div(columns_, width_), ceil_div(kGrain, depth_ * width_), [&](int64_t begin, int64_t end) {
    const Buffer pairs = narrows && !by_rows ? Buffer::floats(depth_ * width_) : Buffer();
    for (int64_t first = begin * width_; first < end * width_; first += width_) {
      const int64_t count = std::min(width_, columns_ - first);
      float* panel = packed_.data<float>() + (first * depth_);
      if (by_rows) {
        narrows ? pair_rows(values + first, columns_, inputs_, count, panel, width_)
                : elementwise::copy_rows(panel, width_, values + first, 1, columns_, depth_, count);
        continue;
      }
      if (narrows) pair_columns(values + (first * inputs_), inputs_, count, inputs_, pairs.data<float>(), depth_);
      transpose(narrows ? pairs.data<float>() : values.floats() + (first * depth_), depth_, count, depth_, panel,
                width_);
    }
  });
}

void Panels::multiply(Multiplier& multiplier, ConstReals a, Product product, int64_t begin, int64_t end) const {
  product.depth = inputs_;
  multiplier.set_left(product, {a, inputs_});
  // A stretch of one panel stays in the first-level cache.
  const int64_t stretch = ceil_div(depth_, ceil_div(depth_ * width_, 5120));
  product.columns = end - begin;
  product.b = packed_.data<float>() + (begin * depth_);
  product.b_step = width_;
  product.b_panel = depth_ * width_;
  product.c += begin;
  if (product.bias != nullptr) product.bias += begin;
  for (int64_t k = 0; k < depth_; k += stretch, product.accumulate = true) {
    product.depth = std::min(stretch, depth_ - k);
    gemm::multiply(product);
    product.a += product.depth * product.a_step;
    product.b += product.depth * width_;
  }
}

}  // namespace kiln::gemm
