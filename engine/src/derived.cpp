#include "derived.h"

#include <algorithm>
#include <map>
#include <string_view>

namespace kiln {

/// The values derived from one version of one storage. A weak pointer to it names that version for good.
struct DerivedValues {
  /// Starts with a hash of the rest, so that the order of keys has nothing to do with the order of calls.
  using Key = std::vector<uint64_t>;
  struct Entry {
    /// The key holds their addresses, which these keep from being used again.
    std::vector<std::weak_ptr<DerivedValues>> sources;
    size_t bytes = 0;  ///< Of the view that it was made from.
    derived::Value value;
  };
  using Entries = std::map<Key, Entry>;

  Entries::iterator erase(Entries::iterator entry) {
    bytes -= entry->second.bytes;
    return entries.erase(entry);
  }

  std::mutex mutex;
  Entries entries;
  size_t bytes = 0;
  size_t added_since_sweep = 0;
};

std::shared_ptr<DerivedValues> Storage::derived_values() {
  has_more_than_plain_ = true;
  const std::scoped_lock lock(mutex_);
  if (!derived_) derived_ = std::make_shared<DerivedValues>();
  return derived_;
}

namespace derived {
namespace {

// There is always room for a few entries, and for any number whose views together cover the storage only a few times.
constexpr size_t kFewEntries = 16;
constexpr size_t kMostCoverings = 4;
// An entry counts for at least this much, and a small storage has room for a thousand such.
constexpr size_t kLeastEntryBytes = 256;
constexpr size_t kLeastRoom = 1024 * kLeastEntryBytes;

bool is_watched(Sources sources) {
  return std::ranges::none_of(sources,
                              [](const Array& source) { return source.defined() && source.storage->exposed(); });
}

DerivedValues::Key key_of(const void* kind, Sources sources, const cache::Signature& signature) {
  DerivedValues::Key key;
  key.reserve(2 + signature.words().size() + (sources.size() * 13));
  key.push_back(0);
  key.push_back(reinterpret_cast<uintptr_t>(kind));
  key.insert(key.end(), signature.words().begin(), signature.words().end());
  for (const Array& source : sources) {
    key.push_back(source.defined() ? reinterpret_cast<uintptr_t>(source.storage->derived_values().get()) : 0);
    key.push_back(source.offset);
    key.push_back(source.rank());
    for (const Shape* sizes : {&source.shape, &source.strides}) key.insert(key.end(), sizes->begin(), sizes->end());
  }
  key[0] = std::hash<std::string_view>()({reinterpret_cast<const char*>(key.data()), key.size() * sizeof key[0]});
  return key;
}

/// Drops what was made from another source that has changed since. A long list is swept less often.
void sweep(DerivedValues& home) {
  if (++home.added_since_sweep * kFewEntries < home.entries.size()) return;
  home.added_since_sweep = 0;
  for (auto entry = home.entries.begin(); entry != home.entries.end();) {
    const bool is_stale = std::ranges::any_of(entry->second.sources, [](const auto& one) { return one.expired(); });
    entry = is_stale ? home.erase(entry) : std::next(entry);
  }
}

}  // namespace

Value find(const void* kind, Sources sources, const cache::Signature& key) {
  if (!is_watched(sources)) return nullptr;
  const DerivedValues::Key wanted = key_of(kind, sources, key);
  const auto home = sources.begin()->storage->derived_values();
  const std::scoped_lock lock(home->mutex);
  const auto found = home->entries.find(wanted);
  return found == home->entries.end() ? nullptr : found->second.value;
}

void keep(const void* kind, Sources sources, const cache::Signature& key, Value value) {
  if (!is_watched(sources)) return;
  const Array& first = *sources.begin();
  DerivedValues::Entry entry{.bytes = std::max(first.numel() * size_of(first.dtype), kLeastEntryBytes),
                             .value = std::move(value)};
  for (const Array& source : sources) {
    if (source.defined()) entry.sources.push_back(source.storage->derived_values());
  }
  DerivedValues::Key place = key_of(kind, sources, key);
  const auto home = first.storage->derived_values();
  const std::scoped_lock lock(home->mutex);
  sweep(*home);
  const auto [added, is_new] = home->entries.try_emplace(std::move(place), std::move(entry));
  if (is_new) home->bytes += added->second.bytes;
  // Its neighbours make way, which is a choice at random. The oldest is the very one that a loop would need next.
  const size_t room = std::max(kMostCoverings * first.storage->bytes(), kLeastRoom);
  while (home->entries.size() > kFewEntries && home->bytes > room) {
    home->erase(std::next(added) == home->entries.end() ? home->entries.begin() : std::next(added));
  }
}

}  // namespace derived
}  // namespace kiln
