#pragma once

#include <kiln/data/dataset.h>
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

  /// Those of a batch on all ranks together.
  int64_t rows(int64_t batch) const { return std::min(batch_size, dataset.size() - (batch * batch_size)); }
};

/// The batches of one epoch. Any thread may make any of them, at any time, and gets the same values.
class Epoch {
 public:
  Epoch(const Source& source, int64_t epoch);

  Sample batch(int64_t index) const;

 private:
  Sample stack(int64_t first, int64_t rows) const;

  const Source* source_;
  Generator sample_streams_;
  std::vector<int64_t> order_;  ///< Empty without shuffling.
};

}  // namespace kiln::data
