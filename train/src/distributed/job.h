#pragma once

#include <array>
#include <span>
#include <string>

#include "distributed/transport.h"

/// The processes that train together, and the calls that keep them in step.
namespace kiln::distributed::job {

/// Does nothing the second time.
void join();
void set_timeout(double seconds);
/// 0 and 1 until this process has joined.
int rank();
int size();

/// Notes a random split that this process made alone. Should it join a job later, all ranks must have made the same.
void note_split(std::span<const int64_t> order);

/// The part of `count` things that falls to this rank.
struct Part {
  int64_t first;
  int64_t count;
};
Part part_of(int64_t count);

/// Moves the default generator to a stretch of its stream that no other rank draws from.
void separate_random_numbers();
/// The ranks can no longer be in step: every later collective call throws, and the exit ends the job.
void mark_broken() noexcept;

// The rest is collective, and for jobs of several ranks.

/// Checks that every rank is about to do the same thing. MPI would hang, or mix unrelated data, so each exchange
/// starts with one.
class Agreement : Scoped {
 public:
  /// `what` completes "rank 0 has ...". Further lines may give details.
  explicit Agreement(std::string what);

  /// Whether all have arrived and agree.
  bool holds();
  /// Waits for the others. If one differs, all throw `problem` with the first line that does.
  void confirm(std::string_view problem = "the ranks are out of step");

 private:
  std::string what_;
  std::array<int64_t, 2> extremes_{};
  RequestPtr request_;
};

void wait(Request& request);
void all_reduce(void* values, int64_t count, DType dtype, ReduceOp op);
void broadcast(void* bytes, int64_t count, int source);
std::string broadcast(std::string text, int source);
std::unique_ptr<Channel> open_channel();

}  // namespace kiln::distributed::job
