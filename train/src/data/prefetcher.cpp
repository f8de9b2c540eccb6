#include "data/prefetcher.h"

#include <kiln/function_ref.h>
#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/info.h>
#include <oneapi/tbb/parallel_pipeline.h>
#include <oneapi/tbb/task_arena.h>
#include <unistd.h>

#include <algorithm>
#include <condition_variable>
#include <map>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "fork_and_exit.h"
#include "openmp.h"

namespace kiln::data {
namespace {

/// TBB does not survive a fork, and ThreadSanitizer cannot see how it orders its threads.
bool may_use_tbb() {
#ifdef __SANITIZE_THREAD__
  return false;
#else
  static const pid_t first_user = getpid();
  return first_user == getpid();
#endif
}

}  // namespace

class Prefetcher::Workers {
 public:
  struct Result {
    Batch batch;
    std::exception_ptr failure;
  };

  Workers(const std::function<Batch(int64_t)>& make, int64_t first, int64_t last, int count, size_t capacity)
      : make_(&make),
        last_(last),
        threads_(std::clamp(CPU_COUNT(&cpus_), 1, count)),
        most_ahead_(static_cast<int64_t>(capacity) + threads_),
        unclaimed_(first),
        wanted_(first) {
    thread_ = std::thread([this] { run(); });
  }

  ~Workers() {
    announce([&] { stopped_ = true; });
    thread_.join();
  }

  /// Nothing if the workers have ended without it.
  std::optional<Result> take(int64_t index) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return ended_ || ready_.contains(index); });
    wanted_ = index + 1;
    changed_.notify_all();
    auto found = ready_.extract(index);
    return found ? std::optional(std::move(found.mapped())) : std::nullopt;
  }

 private:
  void announce(FunctionRef<void()> change) {
    const std::scoped_lock lock(mutex_);
    change();
    changed_.notify_all();
  }

  void run() {
    try {
      threads_ > 1 && may_use_tbb() ? run_pipeline() : run_plain_threads();
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the loop's own thread makes the rest.
    }
    announce([&] { ended_ = true; });
  }

  void run_plain_threads() {
    const auto work = [this] {
      while (const auto index = claim()) make(*index);
    };
    std::vector<std::jthread> others;
    while (std::ssize(others) + 1 < threads_) others.emplace_back(work);
    work();
  }

  void run_pipeline() {
    // TBB counts the CPUs of the main thread, which OpenMP may have pinned.
    std::optional<tbb::global_control> more_threads;
    if (pinned_) more_threads.emplace(tbb::global_control::max_allowed_parallelism, CPU_COUNT(&cpus_));
    const int threads = pinned_ ? threads_ : std::min(threads_, tbb::info::default_concurrency());
    const auto next = [this](tbb::flow_control& flow) {
      const auto index = claim();
      if (!index) flow.stop();
      return index.value_or(0);
    };
    // This thread is the first worker. The arena lends it the others.
    tbb::task_arena(threads).execute([&] {
      tbb::parallel_pipeline(
          static_cast<size_t>(threads),
          tbb::make_filter<void, int64_t>(tbb::filter_mode::serial_in_order, next) &
              tbb::make_filter<int64_t, void>(tbb::filter_mode::parallel, [this](int64_t index) { make(index); }));
    });
  }

  /// The next batch that no worker has begun, once there is room for it.
  std::optional<int64_t> claim() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return stopped_ || unclaimed_ == last_ || unclaimed_ - wanted_ < most_ahead_; });
    return stopped_ || unclaimed_ == last_ ? std::nullopt : std::optional(unclaimed_++);
  }

  void make(int64_t index) {
    const process::Busy busy;
    if (process::is_exiting()) {
      announce([&] { stopped_ = true; });
      return;
    }
    if (pinned_) {
      openmp::enter();  // Which may pin this thread.
      sched_setaffinity(0, sizeof cpus_, &cpus_);
    }
    Result result;
    try {
      result.batch = (*make_)(index);
    } catch (...) {
      result.failure = std::current_exception();
    }
    announce([&] { ready_.emplace(index, std::move(result)); });
  }

  const std::function<Batch(int64_t)>* make_;
  int64_t last_;
  bool pinned_ = openmp::pins_threads();
  cpu_set_t cpus_ = openmp::unpinned_cpus();
  int threads_;
  int64_t most_ahead_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<int64_t, Result> ready_;
  int64_t unclaimed_;
  int64_t wanted_;
  bool stopped_ = false;
  bool ended_ = false;
  std::thread thread_;
};

Prefetcher::Prefetcher(std::function<Batch(int64_t)> make, int64_t first, int64_t last, int workers, size_t capacity)
    : make_(std::move(make)), next_(first), process_(getpid()) {
  if (process::is_exiting()) return;
  openmp::enter();
  [[maybe_unused]] static const bool once = (process::watch_for_exit(), true);
  workers_ = std::make_unique<Workers>(make_, first, last, workers, capacity);
}

Prefetcher::~Prefetcher() {
  // A forked child has neither the threads nor a lock that it can trust.
  if (getpid() != process_) std::ignore = workers_.release();
}

Prefetcher::Batch Prefetcher::pop() {
  const int64_t index = next_++;
  auto result = workers_ && getpid() == process_ ? workers_->take(index) : std::nullopt;
  if (!result) return make_(index);
  if (result->failure) std::rethrow_exception(result->failure);
  return std::move(result->batch);
}

}  // namespace kiln::data
