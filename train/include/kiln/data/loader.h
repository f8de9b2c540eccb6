#pragma once

#include <kiln/data/collate.h>
#include <kiln/data/dataset.h>
#include <kiln/data/sampler.h>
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
  /// Chooses the samples and their order, in place of `shuffle`.
  std::optional<Sampler> sampler = std::nullopt;
};

/// Stacks a dataset's samples into batches: `for (auto [images, labels] : loader)`.
///
/// Each loop is one epoch, and leaving it early ends that epoch too. The order, and the random numbers that the dataset
/// draws for a sample, depend on the seed and the epoch alone. An exception in the dataset reaches the loop in place of
/// its batch.
class DataLoader {
  struct State;
  class Loop;
  /// Gives a batch of any type. An empty one stacks a Sample.
  using AnyCollate = std::function<std::shared_ptr<void>(const Samples&)>;

 public:
  struct End {};

  template <class Batch>
  class BatchIterator {
   public:
    BatchIterator(BatchIterator&&) noexcept = default;
    BatchIterator& operator=(BatchIterator&&) noexcept = default;
    BatchIterator(const BatchIterator&) = delete;
    BatchIterator& operator=(const BatchIterator&) = delete;
    ~BatchIterator() = default;

    const Batch& operator*() const {
      require_batch(loop_ != nullptr && batch_.has_value());
      return *batch_;
    }
    BatchIterator& operator++() {
      batch_.reset();
      if (const std::shared_ptr<void> made = next(loop_)) batch_.emplace(std::move(*static_cast<Batch*>(made.get())));
      return *this;
    }
    bool operator==(End /*end*/) const { return loop_ == nullptr; }

   private:
    friend class DataLoader;
    explicit BatchIterator(std::shared_ptr<Loop> loop) : loop_(std::move(loop)) { ++*this; }

    std::shared_ptr<Loop> loop_;
    std::optional<Batch> batch_;
  };
  using Iterator = BatchIterator<Sample>;

  /// A loader with a collate function. The position is the loader's.
  template <class Batch>
  class Batches {
   public:
    BatchIterator<Batch> begin() const { return BatchIterator<Batch>(start(state_, collate_)); }
    static End end() { return {}; }
    Batch peek() const { return std::move(*static_cast<Batch*>(upcoming(state_, collate_).get())); }

   private:
    friend class DataLoader;
    Batches(std::shared_ptr<State> state, AnyCollate collate)
        : state_(std::move(state)), collate_(std::move(collate)) {}

    std::shared_ptr<State> state_;
    AnyCollate collate_;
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

  /// The same loop, over what a collate function makes of each batch's samples. It runs on the workers, as the dataset
  /// does: `for (auto [images, boxes] : loader.batches(collate))`.
  template <class Collate>
  auto batches(Collate collate) {
    using Batch = std::remove_cvref_t<std::invoke_result_t<Collate&, const Samples&>>;
    return Batches<Batch>(state_, [held = std::make_shared<Collate>(std::move(collate))](const Samples& samples) {
      return std::make_shared<Batch>((*held)(samples));
    });
  }
  /// For samples of N fields, each of which is stacked: `for (auto [ids, mask, labels] : loader.batches<3>())`.
  template <size_t N>
  auto batches() {
    return batches(default_collate<N>);
  }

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
  static std::shared_ptr<Loop> start(const std::shared_ptr<State>& state, const AnyCollate& collate);
  /// Null after the last batch, when it also ends the loop.
  static std::shared_ptr<void> next(std::shared_ptr<Loop>& loop);
  static std::shared_ptr<void> upcoming(const std::shared_ptr<State>& state, const AnyCollate& collate);
  static void require_batch(bool is_left);

  std::shared_ptr<State> state_;
};

}  // namespace kiln::data
