#include "backlog.h"

#include "pending.h"

namespace kiln::backlog {
namespace {

constexpr size_t kMostResults = 4;
thread_local bool has_ended = false;  ///< Static destructors run after those of the main thread.

struct Entry {
  std::weak_ptr<Storage> result;
  std::weak_ptr<Pending> computation;
};

struct Waiting : Scoped {
  ~Waiting() { has_ended = true; }

  std::vector<Entry> entries;
};

std::vector<Entry>& entries() {
  thread_local Waiting waiting;
  return waiting.entries;
}

}  // namespace

void add(const Array& result) {
  if (has_ended) return;
  std::vector<Entry>& all = entries();
  std::erase_if(all, [](const Entry& old) { return old.result.expired() || old.computation.expired(); });
  all.push_back({result.storage, result.storage->pending()});
  if (all.size() <= kMostResults) return;
  const auto oldest = all.front().result.lock();
  const auto computation = all.front().computation.lock();
  all.erase(all.begin());
  try {
    if (oldest && computation) oldest->resolve(computation, [&](bool) { return computation->run(false).storage; });
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): it stays pending, for its reader to run again.
  }
}

void remove(const Array& result) {
  if (has_ended) return;
  std::erase_if(entries(), [&](const Entry& old) {
    return !old.result.owner_before(result.storage) && !result.storage.owner_before(old.result);
  });
}

}  // namespace kiln::backlog
