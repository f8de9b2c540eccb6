#include "signature_cache.h"

#include <chrono>

#include "log.h"
#include "registry.h"
#include "shape_tag.h"

namespace kiln::cache {
namespace {

void claim(Entry& entry, const ShapeTag* tag) {
  if (tag == nullptr) {
    entry.used_outside_scopes = true;
  } else if (!tag->retired() && std::ranges::find(entry.claims, tag) == entry.claims.end()) {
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
    if (Entry* entry = table_.find(key)) {
      ++counts_.hits;
      claim(*entry, tag);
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
  if (bypassed_ || capacity == 0 || (tag != nullptr && tag->retired())) return value;

  Entry* entry = table_.find(key);  // Another thread may have made it meanwhile.
  if (entry == nullptr) entry = &table_.insert(key, std::move(value), capacity, evicted);
  claim(*entry, tag);
  counts_.evictions += std::ssize(evicted);
  counts_.largest = std::max(counts_.largest, table_.size());
  warn_if_thrashing(capacity);
  return entry->value;
}

void SignatureCache::warn_if_thrashing(int64_t limit) const {
  static std::atomic_flag warned;
  constexpr int64_t kLeastRemade = 16;
  if (table_.remade() >= std::max(limit, kLeastRemade) && !warned.test_and_set()) {
    logging::warn(
        fmt::format("the {} {} cache is thrashing: it made {} primitives again that it had just evicted. "
                    "Raise KILN_CACHE_SIZE from {}, or use fewer input shapes",
                    op_, direction_, table_.remade(), limit));
  }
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
