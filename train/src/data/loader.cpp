#include <kiln/data/loader.h>

#include "data/epoch.h"
#include "data/prefetcher.h"
#include "distributed/job.h"
#include "state_reader.h"

namespace kiln::data {

struct DataLoader::State {
  Source source;
  LoaderOptions options;
  int64_t batches = 0;
  int64_t epoch = 0;
  int64_t batch = 0;
  bool looping = false;
};

/// One loop over the loader. Its end, for whatever reason, is the end of the epoch.
class DataLoader::Loop : Scoped {
 public:
  explicit Loop(std::shared_ptr<State> state) : state_(std::move(state)), epoch_(state_->source, state_->epoch) {
    const LoaderOptions& options = state_->options;
    if (options.num_workers > 0) {
      prefetcher_.emplace([this](int64_t index) { return epoch_.batch(index); }, state_->batch, state_->batches,
                          options.num_workers,
                          static_cast<size_t>(options.num_workers) * static_cast<size_t>(options.prefetch_factor));
    }
    state_->looping = true;
  }

  ~Loop() {
    prefetcher_.reset();
    ++state_->epoch;
    state_->batch = 0;
    state_->looping = false;
  }

  bool done() const { return state_->batch == state_->batches; }
  Sample next() {
    const int64_t index = state_->batch++;
    return prefetcher_ ? prefetcher_->pop() : epoch_.batch(index);
  }

 private:
  std::shared_ptr<State> state_;
  Epoch epoch_;
  std::optional<Prefetcher> prefetcher_;
};

DataLoader::Iterator::Iterator(std::unique_ptr<Loop> loop) : loop_(std::move(loop)) { ++*this; }
DataLoader::Iterator::Iterator(Iterator&&) noexcept = default;
DataLoader::Iterator& DataLoader::Iterator::operator=(Iterator&&) noexcept = default;
DataLoader::Iterator::~Iterator() = default;

const Sample& DataLoader::Iterator::operator*() const {
  require(loop_ != nullptr, "DataLoader: the epoch has no batch left");
  return batch_;
}

DataLoader::Iterator& DataLoader::Iterator::operator++() {
  batch_ = {};
  if (loop_ && loop_->done()) loop_.reset();
  if (loop_) batch_ = loop_->next();
  return *this;
}

DataLoader::DataLoader(AnyDataset dataset, const LoaderOptions& options) {
  const int64_t samples = dataset.size();
  require(options.batch_size >= 1, "DataLoader: batch_size must be positive, but is {}", options.batch_size);
  require(options.num_workers >= 0, "DataLoader: num_workers must be at least 0, but is {}", options.num_workers);
  require(options.prefetch_factor >= 1, "DataLoader: prefetch_factor must be positive, but is {}",
          options.prefetch_factor);
  uint64_t seed = options.seed ? *options.seed : static_cast<uint64_t>(default_generator().below(INT64_MAX));
  if (options.sharded && distributed::world_size() > 1) {
    distributed::job::Agreement(
        fmt::format("a new DataLoader of {} samples, with batch_size {}, shuffle {} and drop_last {}", samples,
                    options.batch_size, options.shuffle, options.drop_last))
        .confirm();
    distributed::job::broadcast(&seed, sizeof seed, 0);
  }
  const bool has_short_batch = !options.drop_last && samples % options.batch_size != 0;
  state_ = std::make_shared<State>(State{.source = {.dataset = std::move(dataset),
                                                    .batch_size = options.batch_size,
                                                    .shuffle = options.shuffle,
                                                    .seed = seed,
                                                    .sharded = options.sharded},
                                         .options = options,
                                         .batches = (samples / options.batch_size) + (has_short_batch ? 1 : 0)});
}

DataLoader::State& DataLoader::state() const {
  require(state_ != nullptr, "DataLoader: it was moved from");
  return *state_;
}

int64_t DataLoader::size() const { return state().batches; }
int64_t DataLoader::dataset_size() const { return state().source.dataset.size(); }
int64_t DataLoader::epoch() const { return state().epoch; }
int64_t DataLoader::batch() const { return state().batch; }

bool DataLoader::sharded() const { return state().source.sharded; }

double DataLoader::share() const {
  if (!sharded()) return 1;
  if (!state().looping || batch() == 0) return 1.0 / distributed::job::size();
  const int64_t rows = state().source.rows(batch() - 1);
  return static_cast<double>(distributed::job::part_of(rows).count) / static_cast<double>(rows);
}

DataLoader::Iterator DataLoader::begin() {
  require(!state().looping, "DataLoader: a loop over it is already running; a nested loop needs a loader of its own");
  return Iterator(std::make_unique<Loop>(state_));
}

Sample DataLoader::peek() const {
  require(batch() < size(), "DataLoader: the epoch has no batch left");
  return Epoch(state().source, epoch()).batch(batch());
}

void DataLoader::seek(int64_t epoch, int64_t batch) {
  require(!state().looping, "DataLoader: its position cannot change inside a loop over it");
  require(epoch >= 0 && batch >= 0 && batch <= size(),
          "DataLoader: a position needs an epoch from 0 and a batch from 0 to {}, but they are {} and {}", size(),
          epoch, batch);
  state_->epoch = epoch;
  state_->batch = batch;
}

StateDict DataLoader::state_dict() const {
  const Source& source = state().source;
  return {{"epoch", number_entry(epoch())},
          {"batch", number_entry(batch())},
          {"seed", number_entry(static_cast<int64_t>(source.seed))},
          {"dataset_size", number_entry(dataset_size())},
          {"batch_size", number_entry(source.batch_size)},
          {"shuffle", number_entry<int64_t>(source.shuffle ? 1 : 0)}};
}

void DataLoader::load_state_dict(const StateDict& state) {
  StateReader reader("DataLoader", state);
  reader.expect("dataset_size", dataset_size());
  reader.expect("batch_size", state_->source.batch_size);
  reader.expect("shuffle", state_->source.shuffle ? 1 : 0);
  const int64_t saved_epoch = reader.integer("epoch");
  const int64_t saved_batch = reader.integer("batch");
  const int64_t seed = reader.integer("seed");
  reader.finish();
  seek(saved_epoch, saved_batch);
  state_->source.seed = static_cast<uint64_t>(seed);
}

}  // namespace kiln::data
