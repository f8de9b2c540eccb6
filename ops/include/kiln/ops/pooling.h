#pragma once

#include <kiln/tensor.h>

/// Pooling of [N, C, ...] or, without a batch, [C, ...].
namespace kiln {

struct MaxPoolOptions {
  IntOrList stride;  ///< The kernel size if empty.
  IntOrList padding = 0;
  IntOrList dilation = 1;
  bool ceil_mode = false;
};

struct AvgPoolOptions {
  IntOrList stride;  ///< The kernel size if empty.
  IntOrList padding = 0;
  bool ceil_mode = false;
  bool count_include_pad = true;
};

Tensor max_pool1d(Tensor input, const IntOrList& kernel_size, const MaxPoolOptions& options = {});
Tensor max_pool2d(Tensor input, const IntOrList& kernel_size, const MaxPoolOptions& options = {});
Tensor max_pool3d(Tensor input, const IntOrList& kernel_size, const MaxPoolOptions& options = {});

Tensor avg_pool1d(Tensor input, const IntOrList& kernel_size, const AvgPoolOptions& options = {});
Tensor avg_pool2d(Tensor input, const IntOrList& kernel_size, const AvgPoolOptions& options = {});
Tensor avg_pool3d(Tensor input, const IntOrList& kernel_size, const AvgPoolOptions& options = {});

Tensor adaptive_avg_pool1d(Tensor input, const IntOrList& output_size);
Tensor adaptive_avg_pool2d(Tensor input, const IntOrList& output_size);
Tensor adaptive_avg_pool3d(Tensor input, const IntOrList& output_size);

}  // namespace kiln
