#include "signature_cache.h"

#include <chrono>
#include <utility>

#include "log.h"
#include "registry.h"
#include "shape_tag.h"

namespace kiln::cache {
namespace {

// Read under a cache's lock. A tag that retires afterwards visits the cache, and finds any claim made meanwhile.
bool is_retired(const ShapeTag* tag) { return tag != nullptr && tag->retired(); }

void claim(Entry& entry, const ShapeTag* tag) {
  if (tag == nullptr) {
    entry.used_outside_scopes = true;
  } else if (std::ranges::find(entry.claims, tag) == entry.claims.end()) {
    entry.claims.push_back(tag);
  }
}

}  // namespace

SignatureCache& SignatureCache::create(const char* op, const char* direction) {
  auto* cache = new SignatureCache(op, direction);
  register_cache(*cache);
  return *cache;
}

std::shared_ptr<const void> SignatureCache::find_or_make(const Signature& key,
                                                         FunctionRef<std::shared_ptr<const void>()> make) {
  read_environment_once();
  const ShapeTag* tag = ShapeTag::current();
  {
    const std::scoped_lock lock(mutex_);
    ++recent_lookups_;
    if (Entry* entry = table_.find(key)) {
      ++counts_.hits;
      if (!is_retired(tag)) claim(*entry, tag);
      return entry->value;
    }
  }

  const auto start = std::chrono::steady_clock::now();
  auto value = make();
  const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;

  EntryTable::Evicted evicted;  // Declared first, so that generated code is freed outside the lock.
  const std::scoped_lock lock(mutex_);
  ++counts_.misses;
  counts_.creation_seconds += took.count();
  // Read under the lock: whoever changes these visits each cache afterwards.
  const int64_t capacity = limit();
  if (bypassed_ || capacity == 0 || is_retired(tag)) return value;

  Entry* entry = table_.find(key);  // Another thread may have made it meanwhile.
  if (entry == nullptr) entry = &table_.insert(key, std::move(value), capacity, evicted);
  claim(*entry, tag);
  counts_.evictions += std::ssize(evicted);
  counts_.largest = std::max(counts_.largest, table_.size());
  if (!evicted.empty()) note_displacement(capacity);
  return entry->value;
}

void SignatureCache::note_displacement(int64_t limit) {
  // Moving on to a new loop that fits displaces up to twice the limit, and is not thrashing.
  constexpr int64_t kFewestDisplacements = 16;
  constexpr int64_t kLookupsPerDisplacement = 10;
  if (++recent_displacements_ <= std::max(2 * limit, kFewestDisplacements)) return;
  const int64_t displacements = std::exchange(recent_displacements_, 0);
  const int64_t lookups = std::exchange(recent_lookups_, 0);
  static std::atomic_flag warned;
  if (lookups > kLookupsPerDisplacement * displacements || warned.test_and_set()) return;
  logging::warn(
      fmt::format("the {} cache is thrashing: {} of its last {} calls evicted an entry. "
                  "Raise KILN_CACHE_SIZE from {}, or use fewer input shapes",
                  *direction_ == '\0' ? op_ : fmt::format("{} {}", op_, direction_), displacements, lookups, limit));
}

Stats SignatureCache::stats() const {
  const std::scoped_lock lock(mutex_);
  Stats stats = counts_;
  stats.op = op_;
  stats.direction = direction_;
  stats.entries = table_.size();
  return stats;
}

void SignatureCache::reset_stats() {
  const std::scoped_lock lock(mutex_);
  counts_ = {.largest = table_.size()};
}

void SignatureCache::shrink_to(int64_t entries) {
  EntryTable::Evicted evicted;
  const std::scoped_lock lock(mutex_);
  table_.shrink_to(entries, evicted);
  counts_.evictions += std::ssize(evicted);
}

void SignatureCache::clear() {
  EntryTable dropped;
  const std::scoped_lock lock(mutex_);
  std::swap(dropped, table_);
}

void SignatureCache::set_bypassed(bool bypassed) {
  {
    const std::scoped_lock lock(mutex_);
    bypassed_ = bypassed;
  }
  if (bypassed) clear();
}

void SignatureCache::release(const ShapeTag& tag) {
  EntryTable::Evicted evicted;
  const std::scoped_lock lock(mutex_);
  const auto loses_last_claim = [&](Entry& entry) {
    return std::erase(entry.claims, &tag) > 0 && entry.claims.empty() && !entry.used_outside_scopes;
  };
  table_.evict_if(loses_last_claim, evicted);
  counts_.evictions += std::ssize(evicted);
}

}  // namespace kiln::cache
