#pragma once

#include <kiln/tensor.h>

namespace kiln {

struct LocalResponseNormOptions {
  double alpha = 1e-4;
  double beta = 0.75;
  double k = 1;
};

/// Divides [N, C, ...] by (k + alpha * the mean square over `size` neighbouring channels) to the power beta.
Tensor local_response_norm(Tensor input, int64_t size, const LocalResponseNormOptions& options = {});

}  // namespace kiln
