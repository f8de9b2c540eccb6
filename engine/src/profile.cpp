#include "profile.h"

#include <omp.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <map>
#include <mutex>
#include <nlohmann/json.hpp>
#include <utility>

#include "environment.h"
#include "file.h"
#include "fork_and_exit.h"
#include "log.h"
#include "shapes.h"

namespace kiln {
namespace {

constexpr size_t kMostEvents = 1'000'000;
constexpr size_t kWriteBytes = 1 << 20;

struct Event {
  profile::Label label;
  Shape shape;
  double start;
  double seconds;
  int thread;
};

struct Row {
  int64_t calls = 0;
  double seconds = 0;
  double flops = 0;
};

using RowKey = std::array<std::string_view, 3>;

struct Records {
  std::atomic<bool> on = false;
  process::Mutex mutex;
  double started = 0;
  double stopped = 0;
  std::map<RowKey, Row> rows;
  std::vector<Event> events;
};

thread_local profile::Span* innermost = nullptr;

double now() { return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count(); }

void report_at_exit() {
  if (!logging::is_first_rank()) return;
  std::fputs(profiler::table().c_str(), stderr);
  const std::string setting = environment::text("KILN_PROFILE").value_or("1");
  const std::string path = setting == "1" ? "kiln_trace.json" : setting;
  try {
    profiler::write_trace(path);
    logging::info("the trace is in " + path);
  } catch (const Error& error) {
    logging::warn(error.what());
  }
}

Records& records() {
  static Records* const instance = [] {
    const bool whole_program = environment::text("KILN_PROFILE").value_or("0") != "0";
    // This also refuses a malformed KILN_LOG now, not at exit, where nothing could catch it.
    if (whole_program) logging::debug("profiling until the program exits");
    auto* made = new Records;
    if (whole_program) {
      made->on = true;
      made->started = now();
      std::atexit(report_at_exit);
    }
    return made;
  }();
  return *instance;
}

}  // namespace

profile::Span::Span(const Label& label, const Shape& shape, double flops)
    : active_(records().on && omp_in_parallel() == 0), label_(label), shape_(shape), flops_(flops) {
  if (!active_) return;
  outer_ = std::exchange(innermost, this);
  start_ = now();
}

profile::Span::~Span() {
  if (!active_) return;
  const double seconds = now() - start_;
  innermost = outer_;
  if (outer_ != nullptr) outer_->inside_ += is_dismissed_ ? inside_ : seconds;
  if (is_dismissed_) return;
  thread_local const auto thread = static_cast<int>(syscall(SYS_gettid));
  Records& all = records();
  const std::scoped_lock lock(all.mutex);
  Row& row = all.rows[{label_.op, label_.direction, label_.kernel}];
  row = {row.calls + 1, row.seconds + seconds - inside_, row.flops + flops_};
  if (all.events.size() < kMostEvents) all.events.push_back({label_, shape_, start_, seconds, thread});
}

void profiler::start() {
  Records& all = records();
  const std::scoped_lock lock(all.mutex);
  all.rows.clear();
  all.events.clear();
  all.started = now();
  all.on = true;
}

void profiler::stop() {
  Records& all = records();
  const std::scoped_lock lock(all.mutex);
  if (all.on.exchange(false)) all.stopped = now();
}

std::string profiler::table() {
  Records& all = records();
  const std::scoped_lock lock(all.mutex);
  std::vector<std::pair<RowKey, Row>> rows(all.rows.begin(), all.rows.end());
  std::ranges::sort(rows, std::greater(), [](const auto& row) { return row.second.seconds; });
  const double elapsed = (all.on ? now() : all.stopped) - all.started;
  std::string text = fmt::format("{:<16}{:<18}{:<28}{:>9}{:>11}{:>7}{:>9}\n", "operator", "direction", "kernel",
                                 "calls", "ms", "share", "GFLOP/s");
  double in_kernels = 0;
  for (const auto& [key, row] : rows) {
    const std::string rate = row.flops > 0 ? fmt::format("{:.1f}", 1e-9 * row.flops / row.seconds) : "";
    text += fmt::format("{:<16}{:<18}{:<28}{:>9}{:>11.2f}{:>6.1f}%{:>9}\n", key[0], key[1], key[2], row.calls,
                        1e3 * row.seconds, 100 * row.seconds / elapsed, rate);
    in_kernels += row.seconds;
  }
  return text + fmt::format("{:.2f} ms in kernels, of {:.2f} ms\n", 1e3 * in_kernels, 1e3 * elapsed);
}

void profiler::write_trace(const std::string& path) {
  Records& all = records();
  const std::scoped_lock lock(all.mutex);
  AtomicFile file(path);
  std::string text = R"({"traceEvents": [)";
  const char* separator = "\n";
  for (const Event& event : all.events) {
    const auto& [op, direction, kernel] = event.label;
    const nlohmann::json record{{"name", *direction == '\0' ? op : fmt::format("{} {}", op, direction)},
                                {"ph", "X"},
                                {"ts", 1e6 * (event.start - all.started)},
                                {"dur", 1e6 * event.seconds},
                                {"pid", getpid()},
                                {"tid", event.thread},
                                {"args", {{"kernel", kernel}, {"shape", to_string(event.shape)}}}};
    text += std::exchange(separator, ",\n");
    text += record.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
    if (text.size() >= kWriteBytes) file.write(std::exchange(text, {}));
  }
  file.write(text + "\n]}\n");
  file.commit();
}

}  // namespace kiln
