#pragma once

#include <kiln/ops/arithmetic.h>

#include <optional>

/// Choosing and rearranging elements. All of these copy, or with an underscore write in place. Indices are int64, and
/// one that is out of range is an error.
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
/// The same, but the other dimensions broadcast. Without `dim`, both are flattened.
Tensor take_along_dim(const Tensor& input, const Tensor& indices, std::optional<int64_t> dim = {});
/// int64, with one more dimension. By default the largest index is the last class.
Tensor one_hot(const Tensor& input, int64_t num_classes = -1);
Tensor flip(const Tensor& input, const IntOrList& dims);

/// `value` where the bool tensor `mask` holds.
Tensor masked_fill(Tensor input, const Tensor& mask, Operand value);
Tensor masked_fill_(Tensor self, const Tensor& mask, Operand value);
/// A vector of the elements where `mask` holds. The two broadcast.
Tensor masked_select(const Tensor& input, const Tensor& mask);
/// A row of indices for each element that is not zero.
Tensor nonzero(const Tensor& input);
/// Zeros above, or below, a diagonal of the last two dimensions.
Tensor tril(Tensor input, int64_t diagonal = 0);
Tensor triu(Tensor input, int64_t diagonal = 0);
Tensor tril_(Tensor self, int64_t diagonal = 0);
Tensor triu_(Tensor self, int64_t diagonal = 0);

// For `dim` 1: result[i][index[i][j]] takes src[i][j]. Where an index repeats, the values come in their order.
Tensor scatter(Tensor input, int64_t dim, const Tensor& index, Operand src, const ScatterOptions& options = {});
Tensor scatter_(Tensor self, int64_t dim, const Tensor& index, Operand src, const ScatterOptions& options = {});
Tensor scatter_add(Tensor input, int64_t dim, const Tensor& index, const Tensor& src);
Tensor scatter_add_(Tensor self, int64_t dim, const Tensor& index, const Tensor& src);
/// `reduce` is "sum", "prod", "mean", "amax" or "amin".
Tensor scatter_reduce(Tensor input, int64_t dim, const Tensor& index, const Tensor& src, const std::string& reduce,
                      const ScatterReduceOptions& options = {});
Tensor scatter_reduce_(Tensor self, int64_t dim, const Tensor& index, const Tensor& src, const std::string& reduce,
                       const ScatterReduceOptions& options = {});

// The same for the slices along `dim` that the vector `index` names.
Tensor index_add(Tensor input, int64_t dim, const Tensor& index, const Tensor& source,
                 const AlphaOptions& options = {});
Tensor index_add_(Tensor self, int64_t dim, const Tensor& index, const Tensor& source,
                  const AlphaOptions& options = {});
Tensor index_copy(Tensor input, int64_t dim, const Tensor& index, const Tensor& source);
Tensor index_copy_(Tensor self, int64_t dim, const Tensor& index, const Tensor& source);
Tensor index_fill(Tensor input, int64_t dim, const Tensor& index, Operand value);
Tensor index_fill_(Tensor self, int64_t dim, const Tensor& index, Operand value);

struct ValuesAndIndices {
  Tensor values;
  Tensor indices;
};

/// Sorted. Equal values keep their order, and NaN is the largest.
ValuesAndIndices topk(const Tensor& input, int64_t k, const TopkOptions& options = {});
ValuesAndIndices sort(const Tensor& input, const SortOptions& options = {});
Tensor argsort(const Tensor& input, const SortOptions& options = {});

struct SearchsortedOptions {
  bool right = false;  ///< Whether a value goes after those that equal it.
  std::string side;    ///< "right" says the same.
  Tensor sorter;       ///< The indices that put the sequence in order, if it is not.
};
struct BucketizeOptions {
  bool right = false;
};

/// Where each value would go in the last dimension of `sorted_sequence`, which is a vector or has the values' other
/// dimensions.
Tensor searchsorted(const Tensor& sorted_sequence, Operand values, const SearchsortedOptions& options = {});
Tensor bucketize(Operand input, const Tensor& boundaries, const BucketizeOptions& options = {});

struct BincountOptions {
  Tensor weights;
  int64_t minlength = 0;
};

Tensor bincount(const Tensor& input, const BincountOptions& options = {});

struct UniqueOptions {
  bool sorted = true;  ///< The values are sorted either way.
  bool return_inverse = false;
  bool return_counts = false;
  std::optional<int64_t> dim;  ///< Compares whole slices.
};

/// What was not asked for is undefined.
struct UniqueResult {
  Tensor values;
  Tensor inverse;
  Tensor counts;
};

UniqueResult unique(const Tensor& input, const UniqueOptions& options = {});

}  // namespace kiln
