#include "fork_and_exit.h"

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <memory>
#include <vector>

#include "static_guards.h"

namespace kiln::process {
namespace {

constexpr std::chrono::seconds kLongestWait{2};

struct State {
  std::mutex mutex;
  std::condition_variable changed;
  int busy_threads = 0;
  int forks = 0;
  std::vector<Mutex*> mutexes;
};

State& state() {
  static auto* const instance = new State;
  return *instance;
}

std::atomic<bool> exiting = false;
thread_local int busy_depth = 0;
thread_local int fork_depth = 0;  // The handlers may be registered several times, and act once.

int own_share() { return busy_depth > 0 ? 1 : 0; }

void wait_for_other_threads(std::unique_lock<std::mutex>& lock) {
  state().changed.wait_for(lock, kLongestWait, [] { return state().busy_threads == own_share(); });
}

void begin_exit() {
  std::unique_lock lock(state().mutex);
  if (!exiting.exchange(true)) wait_for_other_threads(lock);
}

/// Like std::lock, it waits only while it holds none, so the order in which other threads take them does not matter.
void lock_all(std::vector<Mutex*>& mutexes) {
  while (!mutexes.empty()) {
    mutexes.front()->lock();
    const auto taken = std::find_if(mutexes.begin() + 1, mutexes.end(), [](Mutex* next) { return !next->try_lock(); });
    if (taken == mutexes.end()) return;
    std::for_each(mutexes.begin(), taken, [](Mutex* held) { held->unlock(); });
    std::iter_swap(mutexes.begin(), taken);
  }
}

void before_fork() {
  if (fork_depth++ > 0) return;
  std::unique_lock lock(state().mutex);
  ++state().forks;
  wait_for_other_threads(lock);
  lock_all(state().mutexes);
  lock.release();  // NOLINT(bugprone-unused-return-value): it stays locked until after the fork.
}

void after_fork() {
  if (--fork_depth > 0) return;
  for (Mutex* mutex : state().mutexes) mutex->unlock();
  --state().forks;
  state().mutex.unlock();
  state().changed.notify_all();
}

// `exit` destroys the calling thread's thread_local objects first, and for the main thread nothing else does.
void watch_main_thread() {
  struct Notice {
    ~Notice() { begin_exit(); }
  };
  if (syscall(SYS_gettid) != getpid()) return;
  thread_local const Notice notice;
}

void in_child() {
  if (fork_depth > 1) return after_fork();
  restart_unfinished_statics();
  std::construct_at(&state().changed);  // Its waiters were other threads, which the child lacks.
  state().busy_threads = own_share();
  state().forks = 1;
  after_fork();
  watch_main_thread();
}

[[maybe_unused]] const bool kWatchesFromTheStart = (watch_main_thread(), watch_for_fork(), true);

}  // namespace

bool is_exiting() { return exiting; }
void watch_for_exit() { std::atexit(begin_exit); }
void watch_for_fork() { pthread_atfork(before_fork, after_fork, in_child); }

Busy::Busy() {
  if (busy_depth == 0) {
    std::unique_lock lock(state().mutex);
    state().changed.wait(lock, [] { return state().forks == 0; });
    ++state().busy_threads;
  }
  ++busy_depth;
}

Busy::~Busy() {
  if (--busy_depth > 0) return;
  const std::scoped_lock lock(state().mutex);
  --state().busy_threads;
  state().changed.notify_all();
}

Mutex::Mutex() {
  const std::scoped_lock lock(state().mutex);
  state().mutexes.push_back(this);
}

}  // namespace kiln::process
