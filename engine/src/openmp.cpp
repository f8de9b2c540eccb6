#include "openmp.h"

#include <omp.h>
#include <pthread.h>

#include <vector>

#include "fork_and_exit.h"

namespace kiln::openmp {
namespace {

cpu_set_t own_cpus() {
  cpu_set_t cpus;
  if (sched_getaffinity(0, sizeof cpus, &cpus) != 0) CPU_ZERO(&cpus);
  return cpus;
}

// LLVM's runtime pins a thread when that first calls it, and GCC's has pinned the main thread by now.
const cpu_set_t kCpusAtStart = own_cpus();

thread_local bool entered = false;

// GCC's runtime would have the child wait for the parent's threads. After a pause, each process starts new ones.
void pause_team() {
  if (entered && omp_get_level() == 0) omp_pause_resource_all(omp_pause_soft);
}

void introduce_thread() {
  const process::Busy busy;
  // LLVM's runtime gives a thread the whole process's mask when it first meets it, even if the user had pinned it.
  const cpu_set_t before = own_cpus();
  omp_get_max_threads();
  const cpu_set_t after = own_cpus();
  if (!pins_threads() && !CPU_EQUAL(&before, &after)) sched_setaffinity(0, sizeof before, &before);
  // After the runtime's own handlers are registered, so that these run while its locks are still free.
  [[maybe_unused]] static const bool once = [] {
    pthread_atfork(pause_team, nullptr, nullptr);
    process::watch_for_fork();
    return true;
  }();
}

}  // namespace

void enter() {
  if (entered) return;
  entered = true;
  introduce_thread();
  // A fork that has waited for that does not run the handlers that it registered, so the runtime must stay idle.
  const process::Busy after_any_fork;
}

int team_limit() {
  enter();
  return omp_in_parallel() != 0 || omp_get_max_active_levels() < 1 ? 1 : omp_get_thread_limit();
}

int granted_team(int count) {
  if (count == 1) return 1;
  const ExactTeam team(count);
  int granted = 1;
#pragma omp parallel
  if (omp_get_thread_num() == 0) granted = omp_get_num_threads();
  return granted;
}

ExactTeam::ExactTeam(int count)
    : outer_count_((enter(), omp_get_max_threads())),
      outer_dynamic_(omp_get_dynamic() != 0),
      changed_(count != outer_count_) {
  if (changed_) omp_set_num_threads(count);
  if (outer_dynamic_) omp_set_dynamic(0);
}

ExactTeam::~ExactTeam() {
  if (changed_) omp_set_num_threads(outer_count_);
  if (outer_dynamic_) omp_set_dynamic(1);
}

bool pins_threads() { return omp_get_proc_bind() != omp_proc_bind_false; }

cpu_set_t unpinned_cpus() {
  enter();
  if (!pins_threads()) return own_cpus();
  cpu_set_t cpus = kCpusAtStart;
  for (int place = 0; place < omp_get_num_places(); ++place) {
    std::vector<int> members(omp_get_place_num_procs(place));
    omp_get_place_proc_ids(place, members.data());
    for (const int cpu : members) CPU_SET(cpu, &cpus);
  }
  return cpus;
}

}  // namespace kiln::openmp
