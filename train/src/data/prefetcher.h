#pragma once

#include <kiln/scoped.h>
#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <memory>

namespace kiln::data {

/// Makes the batches [first, last) ahead of their use, on a TBB pipeline. Its threads sleep while enough are waiting.
/// Where they are gone, in a forked child or once the process exits, each batch is made as it is asked for.
class Prefetcher : Scoped {
 public:
  using Batch = std::shared_ptr<void>;

  Prefetcher(std::function<Batch(int64_t)> make, int64_t first, int64_t last, int workers, size_t capacity);
  /// Waits for the batches that were begun.
  ~Prefetcher();

  /// The next batch in order, or the exception that making it threw.
  Batch pop();

 private:
  class Workers;

  std::function<Batch(int64_t)> make_;
  int64_t next_;
  pid_t process_;
  std::unique_ptr<Workers> workers_;
};

}  // namespace kiln::data
