#pragma once

#include <kiln/data/dataset.h>
#include <kiln/serialize.h>

#include <memory>
#include <optional>

namespace kiln::data {

struct LoaderOptions {
  int64_t batch_size = 1;
  bool shuffle = false;
  /// The most threads that call the dataset at once, while the loop computes. With 0, the loop's own thread does.
  int num_workers = 1;
  bool drop_last = false;
  /// The most finished batches that wait, for each worker.
  int prefetch_factor = 2;
  /// By default, drawn from `default_generator()`.
  std::optional<uint64_t> seed;
  /// In a job of several ranks, each gets its part of every batch, which may be empty. `batch_size` is that of the
  /// whole, and the seed that of rank 0. Making such a loader is a collective call.
  bool sharded = false;
};

/// Stacks a dataset's samples into batches: `for (auto [images, labels] : loader)`.
///
/// Each loop is one epoch, and leaving it early ends that epoch too. The order, and the random numbers that the dataset
/// draws for a sample, depend on the seed and the epoch alone. An exception in the dataset reaches the loop in place of
/// its batch.
class DataLoader {
  struct State;
  class Loop;

 public:
  struct End {};

  class Iterator {
   public:
    Iterator(Iterator&&) noexcept;
    Iterator& operator=(Iterator&&) noexcept;
    Iterator(const Iterator&) = delete;
    Iterator& operator=(const Iterator&) = delete;
    ~Iterator();

    const Sample& operator*() const;
    Iterator& operator++();
    bool operator==(End /*end*/) const { return loop_ == nullptr; }

   private:
    friend class DataLoader;
    explicit Iterator(std::unique_ptr<Loop> loop);

    std::unique_ptr<Loop> loop_;
    Sample batch_;
  };

  explicit DataLoader(AnyDataset dataset, const LoaderOptions& options = {});
  DataLoader(DataLoader&&) = default;
  DataLoader& operator=(DataLoader&&) = default;
  DataLoader(const DataLoader&) = delete;
  DataLoader& operator=(const DataLoader&) = delete;
  ~DataLoader() = default;

  /// The batches in an epoch.
  int64_t size() const;
  int64_t dataset_size() const;

  /// One loop at a time.
  Iterator begin();
  static End end() { return {}; }

  /// The next batch, without moving on. `*begin()` would use up an epoch.
  Sample peek() const;

  /// The epochs that have ended.
  int64_t epoch() const;
  /// The batches of this epoch that were handed out, the loop's present one included.
  int64_t batch() const;
  bool sharded() const;
  /// The fraction of the present batch that this rank holds.
  double share() const;
  /// Where the next loop starts.
  void seek(int64_t epoch, int64_t batch = 0);

  /// The seed and the position. Saved inside a loop, it resumes with the batch after the present one.
  StateDict state_dict() const;
  void load_state_dict(const StateDict& state);

 private:
  State& state() const;

  std::shared_ptr<State> state_;
};

}  // namespace kiln::data
