#pragma once

#include <kiln/data/dataset.h>
#include <kiln/scoped.h>

#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

namespace kiln::data {

/// Makes the batches [first, last) ahead of their use, on a TBB pipeline. Its threads sleep while enough are waiting.
class Prefetcher : Scoped {
 public:
  Prefetcher(std::function<Sample(int64_t)> make, int64_t first, int64_t last, int workers, size_t capacity);
  /// Waits for the batches that were begun.
  ~Prefetcher();

  /// The next batch in order, or the exception that making it threw.
  Sample pop();

 private:
  struct Result {
    Sample batch;
    std::exception_ptr failure;
  };

  void run(int64_t first, int64_t last, int workers);
  void push(Result result);

  std::function<Sample(int64_t)> make_;
  size_t capacity_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Result> ready_;
  std::atomic<bool> stopped_ = false;
  std::thread thread_;
};

}  // namespace kiln::data
