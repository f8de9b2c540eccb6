#pragma once

#include <kiln/scoped.h>

#include <cstddef>
#include <cstdint>

namespace kiln {

/// For tests. While one lives, each new Buffer is full of NaN and lies between two zones of NaN, which are checked when
/// it is freed. That shows stray reads and writes in generated code, which sanitizers cannot see into.
class GuardZones : Scoped {
 public:
  GuardZones();
  ~GuardZones();

  /// How many of the buffers freed so far had a zone written to.
  static int64_t broken();

  /// Null unless one lives.
  static void* allocate(size_t bytes);
  /// False for memory from elsewhere.
  static bool release(void* memory, size_t bytes);
};

}  // namespace kiln
