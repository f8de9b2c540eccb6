#pragma once

#include <kiln/data/collate.h>
#include <kiln/data/sampler.h>
#include <kiln/random.h>

#include <vector>

namespace kiln::data {

/// A dataset, and how it is cut into batches.
struct Source {
  AnyDataset dataset;
  int64_t batch_size = 1;
  bool shuffle = false;
  uint64_t seed = 0;
  bool sharded = false;
  std::optional<Sampler> sampler;

  /// Those of an epoch.
  int64_t samples() const { return sampler ? sampler->num_samples : dataset.size(); }
  /// Those of a batch on all ranks together.
  int64_t rows(int64_t batch) const { return std::min(batch_size, samples() - (batch * batch_size)); }
};

/// The batches of one epoch. Any thread may make any of them, at any time, and gets the same values.
class Epoch {
 public:
  using Collate = std::function<std::shared_ptr<void>(const Samples&)>;

  /// Without a collate function, each batch is a Sample.
  Epoch(const Source& source, int64_t epoch, Collate collate);

  std::shared_ptr<void> batch(int64_t index) const;

 private:
  int64_t sample_at(int64_t place) const { return order_.empty() ? place : order_[static_cast<size_t>(place)]; }
  Generator stream_at(int64_t place) const;
  Sample stack(int64_t first, int64_t rows) const;
  Samples gather(int64_t first, int64_t rows) const;

  const Source* source_;
  Collate collate_;
  Generator sample_streams_;
  Generator collate_streams_;
  std::vector<int64_t> order_;  ///< Empty for the dataset's own order.
};

}  // namespace kiln::data
