// Buffers are cut from large mappings by best fit, and merge with their free neighbours when they return. So memory
// freed at one size serves any other, and the resident size follows the peak in use however the shapes vary.

#include <kiln/settings.h>
#include <sanitizer/asan_interface.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <map>
#include <memory_resource>
#include <mutex>
#include <set>

#include "buffer.h"
#include "environment.h"
#include "fork_and_exit.h"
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

// Where address space is limited, a mapping that is mostly unused would take it from the heap and from threads' stacks.
size_t usual_segment_bytes() {
  constexpr size_t kShare = 32;
  size_t bytes = kSegmentBytes;
  for (const auto resource : {RLIMIT_AS, RLIMIT_DATA}) {
    if (rlimit limit{}; getrlimit(resource, &limit) == 0) bytes = std::min<size_t>(bytes, limit.rlim_cur / kShare);
  }
  return bytes;
}

class Pool {
 public:
  void* take(size_t bytes) {
    const std::scoped_lock lock(mutex_);
    auto fit = by_size_.lower_bound({bytes, nullptr});
    if (fit == by_size_.end()) {
      grow(bytes);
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

  void release(size_t smallest_unmapped) {
    const std::scoped_lock lock(mutex_);
    unmap_gaps(smallest_unmapped);
    trim_to(0);
  }

 private:
  struct Gap {
    size_t bytes;
    size_t resident;  ///< Pages past this many bytes are not backed by memory.
  };
  using Gaps = std::pmr::map<std::byte*, Gap>;
  using Segments = std::pmr::map<std::byte*, size_t>;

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

  // No gap is large enough, so idle memory makes way for the new instead of adding to it.
  void grow(size_t least) {
    const size_t spared = stats_.idle_bytes - std::min(stats_.idle_bytes, least);
    unmap_gaps(kSegmentBytes);
    trim_to(spared);
    if (map_segment(align_up(std::max(usual_segment_bytes(), least), 2 * kMegabyte))) return;
    unmap_gaps(0);
    if (!map_segment(align_up(least, page_))) out_of_memory(least);
  }

  bool map_segment(size_t bytes) {
    // The spare page at the end keeps gaps of different segments apart, and catches vector loads past a buffer.
    void* start = mmap(nullptr, bytes + page_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) return false;
    madvise(start, bytes, MADV_HUGEPAGE);
    segments_.emplace(static_cast<std::byte*>(start), bytes);
    add(static_cast<std::byte*>(start), {bytes, 0});
    return true;
  }

  // Gives up the address space of segments that hold nothing, and of other gaps from this size on.
  void unmap_gaps(size_t smallest) {
    for (auto next = gaps_.begin(); next != gaps_.end();) {
      const auto gap = next++;
      const auto segment = std::prev(segments_.upper_bound(gap->first));
      if (gap->second.bytes >= std::min(smallest, segment->second)) unmap(gap, segment);
    }
  }

  // What lies before and after the gap becomes a segment of its own.
  void unmap(Gaps::iterator gap, Segments::iterator segment) {
    const auto [start, bytes] = *segment;
    const auto gap_begin = static_cast<size_t>(gap->first - start);
    const size_t gap_end = gap_begin + gap->second.bytes;
    const size_t front = align_up(gap_begin, page_);
    const size_t first = gap_begin == 0 ? 0 : front + page_;
    const size_t last = gap_end == bytes ? bytes + page_ : gap_end / page_ * page_;
    if (first >= last) return;
    ASAN_UNPOISON_MEMORY_REGION(start + first, last - first);
    if (munmap(start + first, last - first) != 0) return;
    remove(gap);
    segments_.erase(segment);
    if (gap_begin > 0) segments_.emplace(start, front);
    if (gap_end < bytes) segments_.emplace(start + last, bytes - last);
    if (gap_begin < front) add(start + gap_begin, {front - gap_begin, 0});
    if (last < gap_end) add(start + last, {gap_end - last, 0});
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

  process::Mutex mutex_;
  size_t page_ = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  size_t limit_ =
      static_cast<size_t>(environment::integer("KILN_POOL_MB", 0, int64_t{1} << 40).value_or(kDefaultLimitMb)) *
      kMegabyte;
  std::pmr::unsynchronized_pool_resource nodes_;
  Segments segments_{&nodes_};
  Gaps gaps_{&nodes_};
  std::pmr::set<std::pair<size_t, std::byte*>> by_size_{&nodes_};
  pool::Stats stats_;
};

Pool& the_pool() {
  static auto* const instance = new Pool;  // Never destroyed: tensors may outlive main.
  return *instance;
}

// The spare cache lines after each buffer are AddressSanitizer's guard zone. They also keep buffers whose sizes are
// powers of two from competing for the same cache sets. With only one or two, a loop would read just where, within a
// page, it has written a moment before, and the CPU would make each read wait for that write.
size_t footprint(size_t bytes) { return align_up(bytes, kAlignment) + (9 * kAlignment); }

// An aligned allocation would miss malloc's cache for the thread, and cost as much as a small operator. So this aligns
// a larger one, and notes its start just before the memory.
void* from_heap(size_t bytes) {
  const auto attempt = [bytes] { return static_cast<std::byte*>(operator new(bytes + kAlignment, std::nothrow)); };
  std::byte* start = attempt();
  if (start == nullptr) {
    the_pool().release(0);
    start = attempt();
  }
  if (start == nullptr) out_of_memory(bytes);
  std::byte* memory = start + (kAlignment - (reinterpret_cast<uintptr_t>(start) % kAlignment));
  reinterpret_cast<std::byte**>(memory)[-1] = start;
  ASAN_POISON_MEMORY_REGION(memory + bytes, start + kAlignment - memory);
  return memory;
}

}  // namespace

Buffer::Buffer(size_t bytes) : data_(GuardZones::allocate(bytes)), bytes_(bytes) {
  if (data_ != nullptr) return;
  if (bytes < kSmallestPooled) {
    data_ = from_heap(bytes);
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
    operator delete(data<std::byte*>()[-1]);
    return;
  }
  ASAN_POISON_MEMORY_REGION(data_, bytes_);
  the_pool().give_back(data(), footprint(bytes_));
}

void require_room(size_t bytes) {
  if (bytes > 4 * kSegmentBytes) const Buffer untouched(bytes);
}

pool::Stats pool::stats() { return the_pool().stats(); }
size_t pool::limit() { return the_pool().limit(); }
void pool::set_limit(size_t bytes) { the_pool().set_limit(bytes); }
void pool::release() { the_pool().release(kSegmentBytes); }

}  // namespace kiln
