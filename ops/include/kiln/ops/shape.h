#pragma once

#include <kiln/ops/arithmetic.h>

#include <vector>

/// Rearranging dimensions, and repeating and shifting along them.
namespace kiln {

// Views

/// One size may be -1.
Tensor unflatten(const Tensor& input, int64_t dim, const Shape& sizes);
Tensor movedim(const Tensor& input, const IntOrList& source, const IntOrList& destination);
Tensor swapaxes(const Tensor& input, int64_t axis0, int64_t axis1);
Tensor broadcast_to(const Tensor& input, const Shape& shape);
Tensor diagonal(const Tensor& input, int64_t offset = 0, int64_t dim1 = 0, int64_t dim2 = 1);

struct MeshgridOptions {
  std::string indexing = "ij";  ///< Or "xy".
};

std::vector<Tensor> meshgrid(const std::vector<Tensor>& tensors, const MeshgridOptions& options = {});

// Copies

/// The whole tensor, so many times along each dimension. `repeats` may add leading ones, and `dims` may also lack some.
Tensor repeat(const Tensor& input, const IntOrList& repeats);
Tensor tile(const Tensor& input, const IntOrList& dims);
/// Each slice, or without `dim` each element, so many times. `repeats` is a number, or has one for each.
Tensor repeat_interleave(const Tensor& input, Operand repeats, std::optional<int64_t> dim = {});
/// Each index i, `repeats[i]` times.
Tensor repeat_interleave(const Tensor& repeats);
/// Without `dims`, as if it were flattened.
Tensor roll(const Tensor& input, const IntOrList& shifts, const IntOrList& dims = {});
/// The matrix that has a vector as a diagonal, or that diagonal of a matrix.
Tensor diag(const Tensor& input, int64_t diagonal = 0);
Tensor diag_embed(const Tensor& input, int64_t offset = 0, int64_t dim1 = -2, int64_t dim2 = -1);

}  // namespace kiln
