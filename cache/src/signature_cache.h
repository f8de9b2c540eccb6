#pragma once

#include <kiln/cache.h>
#include <kiln/function_ref.h>

#include <atomic>
#include <memory>
#include <mutex>

#include "entry_table.h"
#include "fork_and_exit.h"
#include "signature.h"

namespace kiln::cache {

/// The cache of one operator and direction. Values are immutable and shared, so one in use outlives its eviction.
class SignatureCache : Scoped {
 public:
  /// Makes and lists a cache that lives as long as the process.
  static SignatureCache& create(const char* op, const char* direction);

  /// The value for `key`, from `make()` on a miss. `make` runs outside the lock, so it never delays a hit.
  template <class Make>
  auto get(const Signature& key, const Make& make) {
    using Value = const decltype(make());
    return std::static_pointer_cast<Value>(find_or_make(key, [&] { return std::make_shared<Value>(make()); }));
  }

  const char* op() const { return op_; }
  const char* direction() const { return direction_; }

  Stats stats() const;
  void reset_stats();
  void shrink_to(int64_t entries);
  void clear();
  void set_bypassed(bool bypassed);
  /// Ends the claims of `tag`, and drops the entries that nothing else claims.
  void release(const ShapeTag& tag);

 private:
  SignatureCache(const char* op, const char* direction) : op_(op), direction_(direction) {}

  std::shared_ptr<const void> find_or_make(const Signature& key, FunctionRef<std::shared_ptr<const void>()> make);
  void note_displacement(int64_t limit);

  const char* op_;
  const char* direction_;
  mutable process::Mutex mutex_;
  EntryTable table_;
  Stats counts_;
  bool bypassed_ = false;
  // Since the last check for thrashing.
  int64_t recent_lookups_ = 0;
  int64_t recent_displacements_ = 0;
};

}  // namespace kiln::cache
