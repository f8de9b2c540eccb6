#pragma once

#include <kiln/cache.h>
#include <kiln/function_ref.h>

#include <deque>
#include <list>
#include <unordered_map>

#include "signature.h"

namespace kiln::cache {

struct Entry {
  std::vector<uint64_t> key;
  uint64_t hash = 0;
  std::shared_ptr<const void> value;
  int64_t last_use = 0;
  bool on_trial = false;
  std::vector<const ShapeTag*> claims;  ///< The kept input shapes that use it.
  bool used_outside_scopes = false;
};

/// A bounded table that evicts by LIRS (Jiang and Zhang, 2002) with a single place for entries on trial.
///
/// A newcomer to a full table takes the trial place, so a loop longer than the table cannot flush it. A key earns a
/// lasting place by coming back sooner than the least recently used entry did, so a new loop takes over in two rounds.
/// A hit on trial earns nothing, because neighbouring layers often share a key. Not thread-safe.
class EntryTable {
 public:
  using Evicted = std::list<Entry>;

  Entry* find(const Signature& key);
  Entry& insert(const Signature& key, std::shared_ptr<const void> value, int64_t capacity, Evicted& evicted);
  void shrink_to(int64_t capacity, Evicted& evicted);
  void evict_if(FunctionRef<bool(Entry&)> condition, Evicted& evicted);

  int64_t size() const { return std::ssize(entries_); }

 private:
  using Position = std::list<Entry>::iterator;

  void evict(Position position, Evicted& evicted);
  void remember(const Entry& entry, int64_t capacity);

  std::list<Entry> entries_;  ///< Next victim first: the entry on trial, then the rest by their last use.
  std::unordered_multimap<uint64_t, Position> by_hash_;
  std::unordered_map<uint64_t, int64_t> evicted_last_use_;
  std::deque<std::pair<uint64_t, int64_t>> eviction_order_;
  int64_t clock_ = 0;
};

}  // namespace kiln::cache
