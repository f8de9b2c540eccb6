#include "derived.h"

#include <algorithm>

namespace kiln {

/// The values derived from one version of one storage. A weak pointer to it names that version for good.
struct Derivatives {
  struct Entry {
    const void* kind;
    std::vector<uint64_t> words;
    std::vector<std::weak_ptr<Derivatives>> sources;
    derived::Value value;
  };

  std::mutex mutex;
  std::vector<Entry> entries;
};

std::shared_ptr<Derivatives> Storage::derivatives() {
  const std::scoped_lock lock(mutex_);
  if (!derivatives_) derivatives_ = std::make_shared<Derivatives>();
  return derivatives_;
}

namespace derived {
namespace {

// Room for a few views of one storage in a few layouts each. The oldest makes way.
constexpr size_t kMostEntries = 16;

bool is_watched(Sources sources) {
  return std::ranges::none_of(sources,
                              [](const Array& source) { return source.defined() && source.storage->exposed(); });
}

Derivatives::Entry describe(const void* kind, Sources sources, const cache::Signature& key) {
  Derivatives::Entry entry{kind, {key.words().begin(), key.words().end()}};
  entry.words.reserve(entry.words.size() + (sources.size() * 12));
  entry.sources.reserve(sources.size());
  for (const Array& source : sources) {
    entry.words.push_back(source.offset);
    entry.words.push_back(source.defined() ? source.rank() : -1);
    for (const Shape* sizes : {&source.shape, &source.strides}) {
      entry.words.insert(entry.words.end(), sizes->begin(), sizes->end());
    }
    if (source.defined()) entry.sources.push_back(source.storage->derivatives());
  }
  return entry;
}

bool same(const Derivatives::Entry& a, const Derivatives::Entry& b) {
  return a.kind == b.kind && a.words == b.words &&
         std::ranges::equal(a.sources, b.sources,
                            [](const auto& x, const auto& y) { return !x.owner_before(y) && !y.owner_before(x); });
}

}  // namespace

Value find(const void* kind, Sources sources, const cache::Signature& key) {
  if (!is_watched(sources)) return nullptr;
  const Derivatives::Entry wanted = describe(kind, sources, key);
  const auto home = sources.begin()->storage->derivatives();
  const std::scoped_lock lock(home->mutex);
  const auto found = std::ranges::find_if(home->entries, [&](const auto& entry) { return same(entry, wanted); });
  return found == home->entries.end() ? nullptr : found->value;
}

void keep(const void* kind, Sources sources, const cache::Signature& key, Value value) {
  if (!is_watched(sources)) return;
  Derivatives::Entry added = describe(kind, sources, key);
  added.value = std::move(value);
  const auto home = sources.begin()->storage->derivatives();
  const std::scoped_lock lock(home->mutex);
  std::erase_if(home->entries, [&](const auto& entry) {
    return same(entry, added) ||
           std::ranges::any_of(entry.sources, [](const auto& source) { return source.expired(); });
  });
  if (home->entries.size() == kMostEntries) home->entries.erase(home->entries.begin());
  home->entries.push_back(std::move(added));
}

}  // namespace derived
}  // namespace kiln
