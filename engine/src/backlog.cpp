#include "backlog.h"

#include <algorithm>

#include "pending.h"

namespace kiln::backlog {
namespace {

constexpr int64_t kMostResults = 4;
thread_local bool has_ended = false;  ///< Static destructors run after those of the main thread.

struct Entry {
  std::weak_ptr<Storage> result;
  std::weak_ptr<Pending> computation;
  std::weak_ptr<Pending> heir;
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
  const auto counts = [](const Entry& entry) { return entry.heir.expired(); };
  while (std::ranges::count_if(all, counts) > kMostResults) {
    const auto first = std::ranges::find_if(all, counts);
    const auto oldest = first->result.lock();
    const auto computation = first->computation.lock();
    all.erase(first);
    try {
      if (oldest && computation) oldest->resolve(computation, [&](bool) { return computation->run(false).storage; });
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): it stays pending, for its reader to run again.
    }
  }
}

void hand_over(const Array& result, const std::shared_ptr<Pending>& heir) {
  if (has_ended) return;
  for (Entry& old : entries()) {
    if (!old.result.owner_before(result.storage) && !result.storage.owner_before(old.result)) old.heir = heir;
  }
}

}  // namespace kiln::backlog
