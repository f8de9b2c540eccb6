// Buffers are cut from large mappings by best fit, and merge with their free neighbours when they return. So memory
// freed at one size serves any other, and the resident size follows the peak in use however the shapes vary.

#include <kiln/settings.h>
#include <sanitizer/asan_interface.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <map>
#include <memory_resource>
#include <mutex>
#include <set>

#include "buffer.h"
#include "environment.h"
#include "guard_zones.h"
#include "require.h"

namespace kiln {
namespace {

constexpr size_t kMegabyte = size_t{1} << 20;
constexpr size_t kSegmentBytes = 256 * kMegabyte;
constexpr int64_t kDefaultLimitMb = 4096;
constexpr size_t kAlignment = 64;
// Small buffers, which often live long, come from the heap so that they do not split the mappings.
constexpr size_t kSmallestPooled = 16384;

size_t align_up(size_t value, size_t multiple) { return (value + multiple - 1) / multiple * multiple; }

[[noreturn]] void out_of_memory(size_t bytes) {
  fail("out of memory: the system refused {} bytes ({:.1f} GiB)", bytes, static_cast<double>(bytes) / (1 << 30));
}

class Pool {
 public:
  void* take(size_t bytes) {
    const std::scoped_lock lock(mutex_);
    auto fit = by_size_.lower_bound({bytes, nullptr});
    if (fit == by_size_.end()) {
      map_segment(bytes);
      fit = by_size_.lower_bound({bytes, nullptr});
    }
    std::byte* start = fit->second;
    const Gap gap = remove(gaps_.find(start));
    if (gap.bytes > bytes) add(start + bytes, {gap.bytes - bytes, gap.resident - std::min(gap.resident, bytes)});
    stats_.used_bytes += bytes;
    stats_.peak_used_bytes = std::max(stats_.peak_used_bytes, stats_.used_bytes);
    return start;
  }

  void give_back(std::byte* start, size_t bytes) {
    const std::scoped_lock lock(mutex_);
    stats_.used_bytes -= bytes;
    Gap gap{bytes, bytes};
    if (const auto next = gaps_.find(start + bytes); next != gaps_.end()) {
      const Gap after = remove(next);
      gap = {bytes + after.bytes, bytes + after.resident};
    }
    if (auto previous = gaps_.lower_bound(start); previous != gaps_.begin()) {
      --previous;
      if (previous->first + previous->second.bytes == start) {
        start = previous->first;
        const Gap before = remove(previous);
        gap = {before.bytes + gap.bytes, before.bytes + gap.resident};
      }
    }
    add(start, gap);
    trim_to(limit_);
  }

  pool::Stats stats() {
    const std::scoped_lock lock(mutex_);
    return stats_;
  }

  size_t limit() {
    const std::scoped_lock lock(mutex_);
    return limit_;
  }

  void set_limit(size_t bytes) {
    const std::scoped_lock lock(mutex_);
    limit_ = bytes;
    trim_to(bytes);
  }

  void release() {
    const std::scoped_lock lock(mutex_);
    trim_to(0);
  }

 private:
  struct Gap {
    size_t bytes;
    size_t resident;  ///< Pages past this many bytes are not backed by memory.
  };
  using Gaps = std::pmr::map<std::byte*, Gap>;

  void add(std::byte* start, Gap gap) {
    gaps_.emplace(start, gap);
    by_size_.emplace(gap.bytes, start);
    stats_.idle_bytes += gap.resident;
  }

  Gap remove(Gaps::iterator position) {
    const auto [start, gap] = *position;
    by_size_.erase({gap.bytes, start});
    gaps_.erase(position);
    stats_.idle_bytes -= gap.resident;
    return gap;
  }

  void map_segment(size_t least) {
    const size_t bytes = std::max(kSegmentBytes, align_up(least, 2 * kMegabyte));
    // The spare page at the end keeps gaps of different mappings apart, and catches vector loads past a buffer.
    void* start = mmap(nullptr, bytes + page_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) out_of_memory(least);
    madvise(start, bytes, MADV_HUGEPAGE);
    add(static_cast<std::byte*>(start), {bytes, 0});
  }

  // The largest gaps go first, because best fit comes to them last.
  void trim_to(size_t idle_bytes) {
    for (auto largest = by_size_.rbegin(); stats_.idle_bytes > idle_bytes && largest != by_size_.rend(); ++largest) {
      std::byte* start = largest->second;
      Gap& gap = gaps_.at(start);
      const size_t dropped = std::min(gap.resident, stats_.idle_bytes - idle_bytes);
      if (dropped == 0) continue;
      const auto address = reinterpret_cast<uintptr_t>(start);
      const size_t first = align_up(address + gap.resident - dropped, page_) - address;
      const size_t last = (address + gap.bytes) / page_ * page_ - address;
      if (first < last) madvise(start + first, last - first, MADV_DONTNEED);
      gap.resident -= dropped;
      stats_.idle_bytes -= dropped;
    }
  }

  std::mutex mutex_;
  size_t page_ = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  size_t limit_ =
      static_cast<size_t>(environment::integer("KILN_POOL_MB", 0, int64_t{1} << 40).value_or(kDefaultLimitMb)) *
      kMegabyte;
  std::pmr::unsynchronized_pool_resource nodes_;
  Gaps gaps_{&nodes_};
  std::pmr::set<std::pair<size_t, std::byte*>> by_size_{&nodes_};
  pool::Stats stats_;
};

Pool& the_pool() {
  static auto* const instance = new Pool;  // Never destroyed: tensors may outlive main.
  return *instance;
}

// A spare cache line after each buffer is AddressSanitizer's guard zone. It also keeps buffers whose sizes are powers
// of two from competing for the same cache sets.
size_t footprint(size_t bytes) { return align_up(bytes, kAlignment) + kAlignment; }

}  // namespace

Buffer::Buffer(size_t bytes) : data_(GuardZones::allocate(bytes)), bytes_(bytes) {
  if (data_ != nullptr) return;
  if (bytes < kSmallestPooled) {
    data_ = operator new(bytes, std::align_val_t{kAlignment});
    return;
  }
  if (bytes > size_t{1} << 60) out_of_memory(bytes);
  data_ = the_pool().take(footprint(bytes));
  ASAN_POISON_MEMORY_REGION(data_, footprint(bytes));
  ASAN_UNPOISON_MEMORY_REGION(data_, bytes);
}

Buffer::~Buffer() {
  if (data_ == nullptr || GuardZones::release(data_, bytes_)) return;
  if (bytes_ < kSmallestPooled) {
    operator delete(data_, std::align_val_t{kAlignment});
    return;
  }
  ASAN_POISON_MEMORY_REGION(data_, bytes_);
  the_pool().give_back(data(), footprint(bytes_));
}

pool::Stats pool::stats() { return the_pool().stats(); }
size_t pool::limit() { return the_pool().limit(); }
void pool::set_limit(size_t bytes) { the_pool().set_limit(bytes); }
void pool::release() { the_pool().release(); }

}  // namespace kiln
