#include "parallel.h"

#include <omp.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <mutex>
#include <utility>

#if defined(__x86_64__)
#include <pmmintrin.h>
#endif

#include "cpu_count.h"
#include "environment.h"
#include "openmp.h"
#include "require.h"
#include "shape_tag.h"

namespace kiln {
namespace {

constexpr int kMostThreads = 1024;
thread_local bool serial = false;

std::atomic<bool> was_set = false;

int default_threads(int on_cores, std::optional<int> quota) {
  openmp::enter();
  if (const auto count = environment::integer("KILN_NUM_THREADS", 1, kMostThreads)) return static_cast<int>(*count);
  if (environment::text("OMP_NUM_THREADS")) return std::min(omp_get_max_threads(), kMostThreads);
  const int cores = std::min(allowed_cores() / on_cores, kMostThreads);
  return std::max(1, std::min(cores, quota.value_or(cores)));
}

std::atomic<int>& thread_count() {
  static std::atomic<int> count = default_threads(1, quota_share(cgroup_quotas()));
  return count;
}

}  // namespace

int get_num_threads() { return thread_count(); }

void set_num_threads(int count) {
  require(count >= 1 && count <= kMostThreads, "set_num_threads: the count must be from 1 to {}, but is {}",
          kMostThreads, count);
  thread_count() = count;
  was_set = true;
}

void share_default_threads(int on_cores, std::optional<int> quota) {
  if (!was_set) thread_count() = default_threads(on_cores, quota);
}

void set_flush_denormal([[maybe_unused]] bool flush) {
#if defined(__x86_64__)
  parallel_for(available_threads(), 1, [&](int64_t, int64_t) {
    _MM_SET_FLUSH_ZERO_MODE(flush ? _MM_FLUSH_ZERO_ON : _MM_FLUSH_ZERO_OFF);
    _MM_SET_DENORMALS_ZERO_MODE(flush ? _MM_DENORMALS_ZERO_ON : _MM_DENORMALS_ZERO_OFF);
  });
#endif
}

int available_threads() { return serial ? 1 : std::min(openmp::team_limit(), get_num_threads()); }

Partition::Partition(int64_t count, int64_t grain)
    : count_(count), parts_(std::clamp<int64_t>(count / std::max<int64_t>(grain, 1), 1, available_threads())) {}

void Partition::run(FunctionRef<void(int64_t, int64_t, int64_t)> body) const {
  if (parts_ == 1) {
    if (count_ > 0) body(0, 0, count_);
    return;
  }
  std::exception_ptr failure;
  std::mutex mutex;
  cache::ShapeTag* const shape_tag = cache::ShapeTag::current();
  // Always the whole team: OpenMP ends the threads that a smaller one leaves out.
#pragma omp parallel for schedule(static, 1) num_threads(available_threads())
  for (int64_t part = 0; part < parts_; ++part) {
    try {
      const cache::ResumedScope scope(shape_tag);
      body(part, count_ * part / parts_, count_ * (part + 1) / parts_);
    } catch (...) {
      const std::scoped_lock lock(mutex);
      failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
}

void parallel_for(int64_t count, int64_t grain, FunctionRef<void(int64_t, int64_t)> body) {
  Partition(count, grain).run([&](int64_t, int64_t begin, int64_t end) { body(begin, end); });
}

SerialScope::SerialScope() : outer_(std::exchange(serial, true)) {}
SerialScope::~SerialScope() { serial = outer_; }

}  // namespace kiln
