#pragma once

#include <kiln/ops/indexing.h>
#include <kiln/tensor.h>

#include <optional>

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
  std::optional<int64_t> divisor_override;  ///< Divides each window's sum, in place of its size.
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

Tensor adaptive_max_pool1d(Tensor input, const IntOrList& output_size);
Tensor adaptive_max_pool2d(Tensor input, const IntOrList& output_size);
Tensor adaptive_max_pool3d(Tensor input, const IntOrList& output_size);

// An index counts the elements of one channel of one sample. It is that of the first maximum, or of the last NaN.
ValuesAndIndices max_pool1d_with_indices(Tensor input, const IntOrList& kernel_size,
                                         const MaxPoolOptions& options = {});
ValuesAndIndices max_pool2d_with_indices(Tensor input, const IntOrList& kernel_size,
                                         const MaxPoolOptions& options = {});
ValuesAndIndices max_pool3d_with_indices(Tensor input, const IntOrList& kernel_size,
                                         const MaxPoolOptions& options = {});
ValuesAndIndices adaptive_max_pool1d_with_indices(Tensor input, const IntOrList& output_size);
ValuesAndIndices adaptive_max_pool2d_with_indices(Tensor input, const IntOrList& output_size);
ValuesAndIndices adaptive_max_pool3d_with_indices(Tensor input, const IntOrList& output_size);

struct MaxUnpoolOptions {
  IntOrList stride;  ///< The kernel size if empty.
  IntOrList padding = 0;
  IntOrList output_size;  ///< The shape that was pooled, or its spatial part. If empty, what the windows cover.
};

/// Zeros, with each value of `input` at its index.
Tensor max_unpool1d(const Tensor& input, const Tensor& indices, const IntOrList& kernel_size,
                    const MaxUnpoolOptions& options = {});
Tensor max_unpool2d(const Tensor& input, const Tensor& indices, const IntOrList& kernel_size,
                    const MaxUnpoolOptions& options = {});
Tensor max_unpool3d(const Tensor& input, const Tensor& indices, const IntOrList& kernel_size,
                    const MaxUnpoolOptions& options = {});

}  // namespace kiln
