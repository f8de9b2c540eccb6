#pragma once

#include <kiln/scoped.h>

#include <mutex>

/// What keeps Kiln usable in a forked child, and while the process exits.
namespace kiln::process {

/// Whether `exit` has begun. oneDNN's static tables are then about to go, so no primitive can be created.
bool is_exiting();
/// Puts the notice of `exit` before the destructors of all static objects that exist now. The main thread's `exit` is
/// noticed before any of them, without this.
void watch_for_exit();
/// `fork` waits for every Busy scope and Mutex of other threads. This makes it do so before the handlers that other
/// libraries have registered by now.
void watch_for_fork();

/// Work that neither `fork` nor `exit` should find half done. They wait for it, though not for ever: a user's dataset
/// may be blocked. None begins during a fork, and one that begins after `exit` must check `is_exiting`.
class Busy : Scoped {
 public:
  Busy();
  ~Busy();
};

/// For state of the whole process. A forked child never finds one locked. It must never be destroyed.
class Mutex : public std::mutex {
 public:
  Mutex();
};

}  // namespace kiln::process
