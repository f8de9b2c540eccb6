#include "entry_table.h"

namespace kiln::cache {

Entry* EntryTable::find(const Signature& key) {
  for (auto [match, end] = by_hash_.equal_range(key.hash()); match != end; ++match) {
    const Position entry = match->second;
    if (!std::ranges::equal(entry->key, key.words())) continue;
    entry->last_use = ++clock_;
    if (!entry->on_trial) entries_.splice(entries_.end(), entries_, entry);
    return &*entry;
  }
  return nullptr;
}

Entry& EntryTable::insert(const Signature& key, std::shared_ptr<const void> value, int64_t capacity, Evicted& evicted) {
  const uint64_t hash = key.hash();
  bool lasting = size() + 1 != capacity;  // The last free place is the trial place.
  if (capacity != kUnbounded && size() >= capacity) {
    const auto past = evicted_last_use_.find(hash);
    const int64_t previous_use = past == evicted_last_use_.end() ? 0 : past->second;
    remember(entries_.front(), capacity);
    shrink_to(capacity - 1, evicted);
    lasting = !entries_.empty() && previous_use > entries_.front().last_use;
  } else if (!entries_.empty() && entries_.front().on_trial) {
    // Room has been made since its trial began. Left at the front and in use, it would fail every later newcomer.
    entries_.front().on_trial = false;
    entries_.splice(entries_.end(), entries_, entries_.begin());
  }
  Entry entry{{key.words().begin(), key.words().end()}, hash, std::move(value), ++clock_, !lasting};
  const auto position = entries_.insert(lasting ? entries_.end() : entries_.begin(), std::move(entry));
  by_hash_.emplace(hash, position);
  return *position;
}

void EntryTable::shrink_to(int64_t capacity, Evicted& evicted) {
  while (capacity != kUnbounded && size() > capacity) evict(entries_.begin(), evicted);
}

void EntryTable::evict_if(FunctionRef<bool(Entry&)> condition, Evicted& evicted) {
  for (auto next = entries_.begin(); next != entries_.end();) {
    const auto position = next++;
    if (condition(*position)) evict(position, evicted);
  }
}

void EntryTable::evict(Position position, Evicted& evicted) {
  auto match = by_hash_.equal_range(position->hash).first;
  while (match->second != position) ++match;
  by_hash_.erase(match);
  evicted.splice(evicted.end(), entries_, position);
}

void EntryTable::remember(const Entry& entry, int64_t capacity) {
  constexpr int64_t kRememberedPerEntry = 4;
  constexpr int64_t kLeastRemembered = 256;
  evicted_last_use_[entry.hash] = entry.last_use;
  eviction_order_.emplace_back(entry.hash, entry.last_use);
  while (std::ssize(eviction_order_) > std::max(kLeastRemembered, kRememberedPerEntry * capacity)) {
    const auto [hash, last_use] = eviction_order_.front();
    eviction_order_.pop_front();
    const auto past = evicted_last_use_.find(hash);
    if (past != evicted_last_use_.end() && past->second == last_use) evicted_last_use_.erase(past);
  }
}

}  // namespace kiln::cache
