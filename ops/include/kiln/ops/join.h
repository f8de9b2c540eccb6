#pragma once

#include <kiln/tensor.h>

#include <array>
#include <vector>

/// Joining tensors, and cutting one into views.
namespace kiln {

/// Along an existing dimension.
Tensor cat(const std::vector<Tensor>& tensors, int64_t dim = 0);
/// Along a new dimension.
Tensor stack(const std::vector<Tensor>& tensors, int64_t dim = 0);
/// Along the second dimension, or the only one. And along the first, where a vector is a row.
Tensor hstack(const std::vector<Tensor>& tensors);
Tensor vstack(const std::vector<Tensor>& tensors);

/// Into parts of `split_size`. The last may be shorter.
std::vector<Tensor> split(const Tensor& input, int64_t split_size, int64_t dim = 0);
std::vector<Tensor> split(const Tensor& input, const std::vector<int64_t>& split_sizes, int64_t dim = 0);
/// Into at most `chunks` parts of one size. The last may be shorter.
std::vector<Tensor> chunk(const Tensor& input, int64_t chunks, int64_t dim = 0);
/// Into exactly `sections` parts, of which the first ones may be one longer. Or before each of `indices`.
std::vector<Tensor> tensor_split(const Tensor& input, int64_t sections, int64_t dim = 0);
std::vector<Tensor> tensor_split(const Tensor& input, const std::vector<int64_t>& indices, int64_t dim = 0);
// Without this, `{2}` would be two sections.
inline std::vector<Tensor> tensor_split(const Tensor& input, std::initializer_list<int64_t> indices, int64_t dim = 0) {
  return tensor_split(input, std::vector(indices), dim);
}
/// Into all of its slices, which lack that dimension.
std::vector<Tensor> unbind(const Tensor& input, int64_t dim = 0);

namespace detail {
void require_count(size_t count, size_t wanted);
}

/// For named parts: `auto [q, k, v] = unpack<3>(x.chunk(3, -1))`. It throws if there are more or fewer.
template <size_t Count>
std::array<Tensor, Count> unpack(std::vector<Tensor> parts) {
  detail::require_count(parts.size(), Count);
  std::array<Tensor, Count> named;
  for (size_t i = 0; i < Count; ++i) named[i] = std::move(parts[i]);
  return named;
}

}  // namespace kiln
