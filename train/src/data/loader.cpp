#include <kiln/data/loader.h>

#include "data/epoch.h"
#include "data/prefetcher.h"
#include "distributed/job.h"
#include "state_reader.h"

namespace kiln::data {
namespace {

void check_sampler(const LoaderOptions& options, int64_t dataset_size) {
  const Sampler& sampler = *options.sampler;
  require(!options.shuffle, "DataLoader: a sampler decides the order, so shuffle must be false");
  require(sampler.draw != nullptr, "DataLoader: the sampler has no draw function");
  require(sampler.num_samples >= 0, "DataLoader: the sampler's num_samples must be at least 0, but is {}",
          sampler.num_samples);
  require(sampler.dataset_size.value_or(dataset_size) == dataset_size,
          "DataLoader: the sampler was made for {} samples, but the dataset has {}", sampler.dataset_size.value_or(0),
          dataset_size);
}

std::string describe(const std::optional<Sampler>& sampler) {
  return sampler ? fmt::format("a sampler of {} samples with checksum {}", sampler->num_samples, sampler->checksum)
                 : "no sampler";
}

}  // namespace

struct DataLoader::State {
  Source source;
  int workers = 0;
  int prefetch_factor = 0;
  int64_t batches = 0;
  int64_t epoch = 0;
  int64_t batch = 0;
  bool looping = false;
};

/// One loop over the loader. Its end, for whatever reason, is the end of the epoch.
class DataLoader::Loop : Scoped {
 public:
  Loop(std::shared_ptr<State> state, const AnyCollate& collate)
      : state_(std::move(state)), epoch_(state_->source, state_->epoch, collate) {
    if (state_->workers > 0) {
      prefetcher_.emplace([this](int64_t index) { return epoch_.batch(index); }, state_->batch, state_->batches,
                          state_->workers,
                          static_cast<size_t>(state_->workers) * static_cast<size_t>(state_->prefetch_factor));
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
  std::shared_ptr<void> next() {
    const int64_t index = state_->batch++;
    return prefetcher_ ? prefetcher_->pop() : epoch_.batch(index);
  }

 private:
  std::shared_ptr<State> state_;
  Epoch epoch_;
  std::optional<Prefetcher> prefetcher_;
};

DataLoader::DataLoader(AnyDataset dataset, const LoaderOptions& options) {
  require(options.batch_size >= 1, "DataLoader: batch_size must be positive, but is {}", options.batch_size);
  require(options.num_workers >= 0, "DataLoader: num_workers must be at least 0, but is {}", options.num_workers);
  require(options.prefetch_factor >= 1, "DataLoader: prefetch_factor must be positive, but is {}",
          options.prefetch_factor);
  if (options.sampler) check_sampler(options, dataset.size());
  uint64_t seed = options.seed ? *options.seed : static_cast<uint64_t>(default_generator().below(INT64_MAX));
  if (options.sharded && distributed::world_size() > 1) {
    distributed::job::Agreement(
        fmt::format("a new DataLoader of {} samples, with batch_size {}, shuffle {}, drop_last {} and {}",
                    dataset.size(), options.batch_size, options.shuffle, options.drop_last, describe(options.sampler)))
        .confirm();
    distributed::job::broadcast(&seed, sizeof seed, 0);
  }
  Source source{std::move(dataset), options.batch_size, options.shuffle, seed, options.sharded, options.sampler};
  const bool has_short_batch = !options.drop_last && source.samples() % options.batch_size != 0;
  const int64_t batches = (source.samples() / options.batch_size) + (has_short_batch ? 1 : 0);
  state_ = std::make_shared<State>(State{std::move(source), options.num_workers, options.prefetch_factor, batches});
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

DataLoader::Iterator DataLoader::begin() { return Batches<Sample>(state_, nullptr).begin(); }
Sample DataLoader::peek() const { return Batches<Sample>(state_, nullptr).peek(); }

std::shared_ptr<DataLoader::Loop> DataLoader::start(const std::shared_ptr<State>& state, const AnyCollate& collate) {
  require(state != nullptr, "DataLoader: it was moved from");
  require(!state->looping, "DataLoader: a loop over it is already running; a nested loop needs a loader of its own");
  return std::make_shared<Loop>(state, collate);
}

std::shared_ptr<void> DataLoader::next(std::shared_ptr<Loop>& loop) {
  if (loop && loop->done()) loop.reset();
  return loop ? loop->next() : nullptr;
}

std::shared_ptr<void> DataLoader::upcoming(const std::shared_ptr<State>& state, const AnyCollate& collate) {
  require(state != nullptr, "DataLoader: it was moved from");
  require_batch(state->batch < state->batches);
  return Epoch(state->source, state->epoch, collate).batch(state->batch);
}

void DataLoader::require_batch(bool is_left) { require(is_left, "DataLoader: the epoch has no batch left"); }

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
  StateDict entries{{"epoch", number_entry(epoch())},
                    {"batch", number_entry(batch())},
                    {"seed", number_entry(static_cast<int64_t>(source.seed))},
                    {"dataset_size", number_entry(dataset_size())},
                    {"batch_size", number_entry(source.batch_size)},
                    {"shuffle", number_entry<int64_t>(source.shuffle ? 1 : 0)}};
  if (source.sampler) {
    entries["num_samples"] = number_entry(source.sampler->num_samples);
    entries["sampler_checksum"] = number_entry(source.sampler->checksum);
  }
  return entries;
}

void DataLoader::load_state_dict(const StateDict& state) {
  StateReader reader("DataLoader", state);
  reader.expect("dataset_size", dataset_size());
  reader.expect("batch_size", state_->source.batch_size);
  std::optional<Sampler> saved;
  if (reader.contains("sampler_checksum")) {
    saved = {.num_samples = reader.integer("num_samples"), .checksum = reader.integer("sampler_checksum")};
  }
  require(describe(saved) == describe(state_->source.sampler),
          "DataLoader: the state was saved with {}, but there is now {}", describe(saved),
          describe(state_->source.sampler));
  reader.expect("shuffle", state_->source.shuffle ? 1 : 0);
  const int64_t saved_epoch = reader.integer("epoch");
  const int64_t saved_batch = reader.integer("batch");
  const int64_t seed = reader.integer("seed");
  reader.finish();
  seek(saved_epoch, saved_batch);
  state_->source.seed = static_cast<uint64_t>(seed);
}

}  // namespace kiln::data
