#pragma once

#include <kiln/tensor.h>

#include <functional>
#include <optional>
#include <vector>

namespace kiln::data {

/// Chooses the samples of each epoch and their order, which the loader cuts into batches.
struct Sampler {
  /// The samples in an epoch.
  int64_t num_samples = 0;
  /// Gives that many indices. It keeps no state and draws from `default_generator()`, which the loader sets from its
  /// seed and the epoch. So every rank, and a run that resumes, gets the same ones.
  std::function<std::vector<int64_t>(int64_t epoch, int64_t batch_size)> draw;
  /// If it is set, a dataset of another size is refused.
  std::optional<int64_t> dataset_size;
  /// Stands for the settings. A checkpoint or a rank that has another is refused.
  int64_t checksum = 0;
};

struct WeightedSamplerOptions {
  bool replacement = true;
};

/// Draws samples with chances in proportion to their weights, of which there is one for each sample of the dataset.
Sampler WeightedRandomSampler(const std::vector<double>& weights, int64_t num_samples,
                              const WeightedSamplerOptions& options = {});
Sampler WeightedRandomSampler(const Tensor& weights, int64_t num_samples, const WeightedSamplerOptions& options = {});

struct BucketSamplerOptions {
  /// The batches that are sorted together. More leave less padding, and less chance in which samples meet.
  int64_t bucket_batches = 100;
};

/// Gives each sample once, in shuffled batches whose lengths are alike.
Sampler LengthBucketSampler(const std::vector<int64_t>& lengths, const BucketSamplerOptions& options = {});

}  // namespace kiln::data
