// The linker sends the library's calls of __cxa_guard_acquire here (cmake/targets.cmake). The compiler makes one
// whenever a function finds its static variable uninitialized.

#include "static_guards.h"

#include <cxxabi.h>

#include <atomic>

namespace kiln::process {
namespace {

using Guard = __cxxabiv1::__guard;

struct Seen {
  Guard* guard;
  const Seen* next;
};

constinit std::atomic<const Seen*> newest = nullptr;

void note(Guard* guard) {
  for (const Seen* seen = newest; seen != nullptr; seen = seen->next) {
    if (seen->guard == guard) return;
  }
  auto* seen = new Seen{guard, newest};
  while (!newest.compare_exchange_weak(seen->next, seen)) {
  }
}

}  // namespace

void restart_unfinished_statics() {
  for (const Seen* seen = newest; seen != nullptr; seen = seen->next) {
    // By the ABI, a guard starts as zero, and its first byte says that the work is done.
    if (*reinterpret_cast<const char*>(seen->guard) == 0) *seen->guard = 0;
  }
}

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): the linker's names.
extern "C" int __real___cxa_guard_acquire(Guard* guard);
extern "C" [[gnu::visibility("hidden")]] int __wrap___cxa_guard_acquire(Guard* guard) {
  note(guard);
  return __real___cxa_guard_acquire(guard);
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

}  // namespace kiln::process
