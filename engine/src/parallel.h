#pragma once

#include <kiln/function_ref.h>
#include <kiln/scoped.h>
#include <kiln/settings.h>

#include <cstdint>
#include <optional>

namespace kiln {

/// The fewest elements of a simple loop that are worth another thread.
inline constexpr int64_t kGrain = 16384;

/// The threads that an operator called from here may use: 1 inside a parallel loop or a SerialScope, and never
/// more than OpenMP allows.
int available_threads();

/// Divides the default thread count among the processes that share these cores, and holds it to this one's `quota`.
/// A count that the user has set stays.
void share_default_threads(int on_cores, std::optional<int> quota);

/// [0, count) cut into one range for each thread, none shorter than `grain`. The cut depends on nothing but these and
/// the thread count, so sums over parts repeat bit for bit.
class Partition {
 public:
  Partition(int64_t count, int64_t grain);

  int64_t parts() const { return parts_; }
  /// Runs the parts in parallel. An exception in one reaches the caller.
  void run(FunctionRef<void(int64_t part, int64_t begin, int64_t end)> body) const;

 private:
  int64_t count_;
  int64_t parts_;
};

void parallel_for(int64_t count, int64_t grain, FunctionRef<void(int64_t begin, int64_t end)> body);

/// Keeps operators on the calling thread, for threads that work beside the kernels.
class SerialScope : Scoped {
 public:
  SerialScope();
  ~SerialScope();

 private:
  bool outer_;
};

}  // namespace kiln
