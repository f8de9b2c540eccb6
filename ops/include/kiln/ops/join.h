#pragma once

#include <kiln/tensor.h>

#include <vector>

/// Joining tensors, and cutting one into views.
namespace kiln {

/// Along an existing dimension.
Tensor cat(const std::vector<Tensor>& tensors, int64_t dim = 0);
/// Along a new dimension.
Tensor stack(const std::vector<Tensor>& tensors, int64_t dim = 0);

/// Into parts of `split_size`. The last may be shorter.
std::vector<Tensor> split(const Tensor& input, int64_t split_size, int64_t dim = 0);
std::vector<Tensor> split(const Tensor& input, const std::vector<int64_t>& split_sizes, int64_t dim = 0);
/// Into at most `chunks` parts of one size. The last may be shorter.
std::vector<Tensor> chunk(const Tensor& input, int64_t chunks, int64_t dim = 0);

}  // namespace kiln
