#pragma once

#include <kiln/data/dataset.h>

#include <array>
#include <string>
#include <vector>

/// Making one batch of several samples. A collate function takes `const Samples&`, and returns whatever the loop needs.
namespace kiln::data {

struct PadSequenceOptions {
  bool batch_first = false;
  double padding_value = 0;
  std::string padding_side = "right";  ///< Or "left".
};

/// Joins tensors of shape [L, ...] whose L differ into [T, B, ...], or [B, T, ...], where T is the largest L.
Tensor pad_sequence(const std::vector<Tensor>& sequences, const PadSequenceOptions& options = {});

/// The samples of one batch. Fields count from 0, in the order in which the dataset gives them.
///
/// A rank's part of a sharded batch may have no samples. `stack`, `pad` and `lengths` then give tensors of no rows.
class Samples {
 public:
  int64_t size() const { return size_; }
  const Fields* begin() const { return samples_.data(); }
  const Fields* end() const { return begin() + size_; }
  /// The samples' places in the dataset.
  std::vector<int64_t> indices() const { return {indices_.begin(), indices_.begin() + size_}; }

  /// That field of each sample, as it is.
  std::vector<Tensor> list(size_t field) const;
  /// [B, ...], for a field that has one shape.
  Tensor stack(size_t field) const;
  /// [B, T, ...], for a field whose first dimension varies. Single numbers are stacked.
  Tensor pad(size_t field, double padding_value = 0) const;
  /// int64 [B]: the first dimension of that field.
  Tensor lengths(size_t field) const;
  /// Throws if a sample has more fields, which the caller would leave out.
  void expect_at_most(size_t fields) const;

 private:
  friend class Epoch;
  Samples() = default;

  const Tensor& at(size_t row, size_t field) const;

  std::vector<Fields> samples_;  ///< At least one, which shows an empty part its shapes.
  std::vector<int64_t> indices_;
  int64_t size_ = 0;
};

/// Stacks each of the N fields.
template <size_t N>
std::array<Tensor, N> default_collate(const Samples& samples) {
  samples.expect_at_most(N);
  std::array<Tensor, N> batch;
  for (size_t field = 0; field < N; ++field) batch[field] = samples.stack(field);
  return batch;
}

/// A collate function for sequences. It gives the N fields, each padded with its value, and then the lengths of the
/// first: `for (auto [tokens, tags, lengths] : loader.batches(pad_collate({0, -100})))`.
template <size_t N = 2>
auto pad_collate(const std::array<double, N>& padding_values = {}) {
  return [padding_values](const Samples& samples) {
    samples.expect_at_most(N);
    std::array<Tensor, N + 1> batch;
    for (size_t field = 0; field < N; ++field) batch[field] = samples.pad(field, padding_values[field]);
    batch[N] = samples.lengths(0);
    return batch;
  };
}

}  // namespace kiln::data
