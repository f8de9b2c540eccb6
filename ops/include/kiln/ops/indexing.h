#pragma once

#include <kiln/tensor.h>

#include <optional>

/// Choosing and rearranging elements. All of these copy. Indices are int64, and one that is out of range is an error.
namespace kiln {

struct EmbeddingOptions {
  std::optional<int64_t> padding_idx;  ///< A row that gets no gradient.
};

/// The rows of `weight` that `input` names, in the shape of `input` with one more dimension.
Tensor embedding(const Tensor& input, const Tensor& weight, const EmbeddingOptions& options = {});
/// The slices along `dim` that the vector `index` names.
Tensor index_select(const Tensor& input, int64_t dim, const Tensor& index);
/// For `dim` 1: result[i][j] = input[i][index[i][j]].
Tensor gather(const Tensor& input, int64_t dim, const Tensor& index);
/// int64, with one more dimension. By default the largest index is the last class.
Tensor one_hot(const Tensor& input, int64_t num_classes = -1);
Tensor flip(const Tensor& input, const IntOrList& dims);

/// `value` where the bool tensor `mask` holds.
Tensor masked_fill(Tensor input, const Tensor& mask, Scalar value);
/// Zeros above, or below, a diagonal of the last two dimensions.
Tensor tril(Tensor input, int64_t diagonal = 0);
Tensor triu(Tensor input, int64_t diagonal = 0);

struct TopkOptions {
  int64_t dim = -1;
  bool largest = true;
};

struct SortOptions {
  int64_t dim = -1;
  bool descending = false;
};

struct ValuesAndIndices {
  Tensor values;
  Tensor indices;
};

/// Sorted. Equal values keep their order, and NaN is the largest.
ValuesAndIndices topk(const Tensor& input, int64_t k, const TopkOptions& options = {});
ValuesAndIndices sort(const Tensor& input, const SortOptions& options = {});

}  // namespace kiln
