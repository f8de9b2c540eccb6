#include "log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_color_sinks.h>

#include <atomic>

#include "environment.h"
#include "fork_and_exit.h"
#include "require.h"

namespace kiln::logging {
namespace {

std::atomic<bool> first_rank = true;

spdlog::level::level_enum level_from_environment() {
  const std::string name = environment::text("KILN_LOG").value_or("info");
  const auto level = spdlog::level::from_str(name);
  require(level != spdlog::level::off || name == "off",
          "KILN_LOG must be trace, debug, info, warn, error, critical or off, but is \"{}\"", name);
  return level;
}

// Outside spdlog's registry, which belongs to the user's program, and never destroyed, so that it works at exit.
spdlog::logger& logger() {
  static spdlog::logger* const instance = [] {
    const auto level = level_from_environment();
    auto* made = new spdlog::logger("kiln", std::make_shared<spdlog::sinks::stderr_color_sink_mt>());
    made->set_pattern("[kiln %^%l%$] %v");
    made->set_level(level);
    return made;
  }();
  return *instance;
}

// The sink has a lock of its own, which a forked child must not find taken.
process::Mutex& writing = *new process::Mutex;

void write(spdlog::level::level_enum level, std::string_view message) {
  spdlog::logger& log = logger();
  const std::scoped_lock lock(writing);
  log.log(level, message);
}

}  // namespace

void set_rank(int rank) {
  first_rank = rank == 0;
  if (rank > 0) logger().set_pattern(fmt::format("[kiln rank {} %^%l%$] %v", rank));
}

bool is_first_rank() { return first_rank; }
bool debug_enabled() { return logger().should_log(spdlog::level::debug); }
void debug(std::string_view message) { write(spdlog::level::debug, message); }
void info(std::string_view message) { write(first_rank ? spdlog::level::info : spdlog::level::debug, message); }
void warn(std::string_view message) { write(spdlog::level::warn, message); }

}  // namespace kiln::logging
