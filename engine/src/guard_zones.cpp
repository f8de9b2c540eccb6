#include "guard_zones.h"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <new>
#include <unordered_set>

namespace kiln {
namespace {

constexpr size_t kZoneBytes = 4096;
constexpr std::align_val_t kAlignment{64};
constexpr std::byte kFiller{0xff};  // NaN in float32 and in float64.

struct Guarded {
  std::mutex mutex;
  std::unordered_set<void*> buffers;
};

std::atomic<Guarded*> guarded = nullptr;  // Null until the first scope, and then never freed.
std::atomic<int> scopes = 0;
std::atomic<int64_t> broken_count = 0;

bool is_whole(const std::byte* zone) { return std::count(zone, zone + kZoneBytes, kFiller) == kZoneBytes; }

}  // namespace

GuardZones::GuardZones() {
  if (guarded == nullptr) guarded = new Guarded;
  ++scopes;
}

GuardZones::~GuardZones() { --scopes; }

int64_t GuardZones::broken() { return broken_count; }

void* GuardZones::allocate(size_t bytes) {
  if (scopes == 0) return nullptr;
  auto* start = static_cast<std::byte*>(operator new(bytes + (2 * kZoneBytes), kAlignment));
  std::fill_n(start, bytes + (2 * kZoneBytes), kFiller);
  const std::scoped_lock lock(guarded.load()->mutex);
  return *guarded.load()->buffers.insert(start + kZoneBytes).first;
}

bool GuardZones::release(void* memory, size_t bytes) {
  if (guarded == nullptr) return false;
  const std::scoped_lock lock(guarded.load()->mutex);
  if (guarded.load()->buffers.erase(memory) == 0) return false;
  std::byte* start = static_cast<std::byte*>(memory) - kZoneBytes;
  if (!is_whole(start) || !is_whole(start + kZoneBytes + bytes)) ++broken_count;
  operator delete(start, kAlignment);
  return true;
}

}  // namespace kiln
