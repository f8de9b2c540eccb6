#include "distributed/job.h"

#include <kiln/random.h>

#include <atomic>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <sstream>
#include <thread>

#include "distributed/launch.h"
#include "log.h"
#include "profile.h"
#include "require.h"

namespace kiln::distributed::job {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

std::atomic<Transport*> transport = nullptr;
std::atomic<bool> broken = false;
std::atomic<double> timeout = InitOptions().timeout_seconds;
std::atomic<size_t> splits_hash = 0;

Channel& world() {
  require(!broken, "distributed: an earlier error left rank {} out of step with the others", rank());
  require(transport.load()->is_open(), "distributed: MPI has been finalized");
  return transport.load()->world();
}

/// A rank that fails must not wait for the others, which are waiting for it somewhere else.
void leave(int status, void* /*unused*/) {
  Transport& mpi = *transport;
  if (!mpi.is_open()) return;
  if (status == 0) {
    try {
      timeout = INFINITY;
      Agreement("the end of the program").confirm();
      mpi.close();
      return;
    } catch (const std::exception& error) {
      logging::warn(error.what());
    }
  }
  std::fflush(nullptr);
  // The launcher drops the output that it has not passed on when the abort reaches it.
  std::this_thread::sleep_for(std::chrono::milliseconds(300));
  mpi.abort(status == 0 ? 1 : status);
}

std::pair<std::string, std::string> first_different_lines(const std::string& a, const std::string& b) {
  std::istringstream first(a);
  std::istringstream second(b);
  const auto next = [](std::istream& text) {
    std::string line;
    return std::getline(text, line) ? line : "nothing more";
  };
  std::pair<std::string, std::string> lines;
  while (lines.first == lines.second && (first || second)) lines = {next(first), next(second)};
  return lines;
}

}  // namespace

void join() {
  static std::once_flag once;
  bool has_joined_now = false;
  std::call_once(once, [&] {
    transport = open_transport();
    if (transport == nullptr) return;
    on_exit(leave, nullptr);
    logging::set_rank(rank());
    share_machine();
    has_joined_now = true;
  });
  if (!has_joined_now) return;
  Agreement(fmt::format("splits with the checksum {:x}", splits_hash.load()))
      .confirm("random_split gave the ranks different parts before they joined; call distributed::init() first");
}

void note_split(std::span<const int64_t> order) {
  splits_hash += std::hash<std::string_view>()({reinterpret_cast<const char*>(order.data()), order.size_bytes()});
}

void set_timeout(double seconds) { timeout = seconds; }
int rank() { return transport == nullptr ? 0 : transport.load()->rank(); }
int size() { return transport == nullptr ? 1 : transport.load()->size(); }
void mark_broken() noexcept { broken = true; }

Part part_of(int64_t count) {
  const int64_t each = count / size();
  const int64_t left_over = count % size();
  return {(each * rank()) + std::min<int64_t>(rank(), left_over), each + (rank() < left_over ? 1 : 0)};
}

void separate_random_numbers() {
  if (rank() == 0) return;
  constexpr uint64_t kStretch = uint64_t{1} << 48;
  Generator& generator = default_generator();
  generator = Generator(generator.seed(), (generator.position() % kStretch) + (kStretch * rank()));
}

Agreement::Agreement(std::string what) : what_(std::move(what)) {
  const auto hash = static_cast<int64_t>(std::hash<std::string>()(what_));
  extremes_ = {hash, ~hash};
  request_ = world().all_reduce(extremes_.data(), 2, DType::Int64, ReduceOp::Max);
}

bool Agreement::holds() { return request_->done() && extremes_[0] == ~extremes_[1]; }

void Agreement::confirm(std::string_view problem) {
  wait(*request_);
  if (holds()) return;
  const std::string first = broadcast(what_, 0);
  int64_t other = what_ == first ? size() : rank();
  all_reduce(&other, 1, DType::Int64, ReduceOp::Min);
  const auto [ours, theirs] = first_different_lines(first, broadcast(what_, static_cast<int>(other) % size()));
  fail("distributed: {}. Rank 0 has {}, but rank {} has {}", problem, ours, other, theirs);
}

void wait(Request& request) {
  const profile::Span span({"distributed", "wait", "mpi"});
  // MPI moves data only while it is asked. After a long wait, though, the core is better left to others.
  constexpr Seconds kEager{0.5};
  const Clock::time_point start = Clock::now();
  try {
    while (!request.done()) {
      const Seconds waited = Clock::now() - start;
      require(waited.count() < timeout,
              "distributed: rank {} has waited {} seconds for the others; init() sets this limit", rank(),
              timeout.load());
      if (waited < kEager) {
        std::this_thread::yield();
      } else {
        std::this_thread::sleep_for(std::chrono::microseconds(20));
      }
    }
  } catch (...) {
    mark_broken();
    throw;
  }
}

void all_reduce(void* values, int64_t count, DType dtype, ReduceOp op) {
  wait(*world().all_reduce(values, count, dtype, op));
}

void broadcast(void* bytes, int64_t count, int source) { wait(*world().broadcast(bytes, count, source)); }

std::string broadcast(std::string text, int source) {
  int64_t length = std::ssize(text);
  broadcast(&length, sizeof length, source);
  text.resize(length);
  broadcast(text.data(), length, source);
  return text;
}

std::unique_ptr<Channel> open_channel() { return world().duplicate(); }

}  // namespace kiln::distributed::job
