#include "kernels/panels.h"

#include "elementwise/vector_loops.h"
#include "parallel.h"

namespace kiln::gemm {

Panels::Panels(const Array& matrix)
    : depth_(matrix.shape[0]), columns_(matrix.shape[1]), packed_(Buffer::floats(depth_ * round_up(columns_, width_))) {
  const auto* values = matrix.read<float>();
  const bool by_rows = matrix.is_contiguous();
  parallel_for(ceil_div(columns_, width_), ceil_div(kGrain, depth_ * width_), [&](int64_t begin, int64_t end) {
    for (int64_t first = begin * width_; first < end * width_; first += width_) {
      const int64_t count = std::min(width_, columns_ - first);
      float* panel = packed_.data<float>() + (first * depth_);
      by_rows ? elementwise::copy_rows(panel, width_, values + first, 1, columns_, depth_, count)
              : transpose(values + (first * depth_), depth_, count, depth_, panel, width_);
    }
  });
}

void Panels::multiply(Product product, int64_t begin, int64_t end) const {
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
