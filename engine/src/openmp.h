#pragma once

#include <kiln/scoped.h>
#include <sched.h>

/// Kiln's dealings with the OpenMP runtime, which is LLVM's in the pinned environment and may be GCC's elsewhere.
namespace kiln::openmp {

/// Makes the runtime know this thread, and makes `fork` safe. Only the first call on a thread does anything.
void enter();

/// The largest team that OpenMP's settings let this thread start now.
int team_limit();
/// The team that a request for `count` really gets, under limits of the runtime's own too. It takes a parallel region.
int granted_team(int count);

/// Has each parallel region without a size of its own get exactly `count` threads, which is within `team_limit`. The
/// user's settings come back afterwards.
class ExactTeam : Scoped {
 public:
  explicit ExactTeam(int count);
  ~ExactTeam();

 private:
  int outer_count_;
  bool outer_dynamic_;
  bool changed_;
};

/// Whether OMP_PROC_BIND, OMP_PLACES or the like has the runtime pin threads.
bool pins_threads();
/// This thread's affinity mask, as it would be without that.
cpu_set_t unpinned_cpus();

}  // namespace kiln::openmp
