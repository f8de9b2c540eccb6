#include "data/prefetcher.h"

#include <oneapi/tbb/info.h>
#include <oneapi/tbb/parallel_pipeline.h>
#include <oneapi/tbb/task_arena.h>

#include <algorithm>

namespace kiln::data {

Prefetcher::Prefetcher(std::function<Sample(int64_t)> make, int64_t first, int64_t last, int workers, size_t capacity)
    : make_(std::move(make)), capacity_(capacity), thread_([this, first, last, workers] {
        try {
          run(first, last, workers);
        } catch (...) {
          push({.failure = std::current_exception()});
        }
      }) {}

Prefetcher::~Prefetcher() {
  {
    const std::scoped_lock lock(mutex_);
    stopped_ = true;
  }
  changed_.notify_all();
  thread_.join();
}

void Prefetcher::run(int64_t first, int64_t last, int workers) {
  const auto count = [&](tbb::flow_control& flow) {
    if (first == last || stopped_) flow.stop();
    return first++;
  };
  const auto make = [&](int64_t index) -> Result {
    try {
      return {.batch = make_(index)};
    } catch (...) {
      return {.failure = std::current_exception()};
    }
  };
  const auto deliver = [&](Result result) { push(std::move(result)); };

  // This thread is the first worker. The arena lends it the others.
  const int threads = std::min(workers, tbb::info::default_concurrency());
  tbb::task_arena arena(threads);
  arena.execute([&] {
    tbb::parallel_pipeline(static_cast<size_t>(threads),
                           tbb::make_filter<void, int64_t>(tbb::filter_mode::serial_in_order, count) &
                               tbb::make_filter<int64_t, Result>(tbb::filter_mode::parallel, make) &
                               tbb::make_filter<Result, void>(tbb::filter_mode::serial_in_order, deliver));
  });
}

void Prefetcher::push(Result result) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return stopped_ || ready_.size() < capacity_; });
  ready_.push_back(std::move(result));
  changed_.notify_all();
}

Sample Prefetcher::pop() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return !ready_.empty(); });
  Result result = std::move(ready_.front());
  ready_.pop_front();
  changed_.notify_all();
  if (result.failure) std::rethrow_exception(result.failure);
  return std::move(result.batch);
}

}  // namespace kiln::data
