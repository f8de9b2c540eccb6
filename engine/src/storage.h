#pragma once

#include <kiln/function_ref.h>
#include <kiln/scoped.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "buffer.h"

namespace kiln {

struct DerivedValues;
class Layout;
class Pending;
using LayoutPtr = std::shared_ptr<const Layout>;

/// The values behind one or more arrays, and the only door to them.
///
/// They exist in up to three forms: plain bytes that arrays index by strides, a copy packed in a kernel's Layout, or a
/// Pending computation. A read makes the form that it asks for and keeps the others, so threads may read together. A
/// write drops the others and counts a new version.
class Storage : Scoped, public std::enable_shared_from_this<Storage> {
 public:
  /// Uninitialized. Memory is taken by the first access.
  explicit Storage(size_t bytes);
  /// Over memory that belongs to the user. `owner` is held for as long as the storage lives. If the user had that
  /// memory from another storage, that one is exposed too.
  Storage(size_t bytes, void* memory, std::shared_ptr<void> owner);
  ~Storage();

  size_t bytes() const { return bytes_; }
  uint64_t version() const { return version_; }

  const std::byte* read() { return plain_is_current_ ? plain_ : make_plain(); }
  std::byte* write();

  /// The layout of the packed form, if there is one.
  LayoutPtr packed_layout();
  /// The packed form, made if there is none yet. Null if there is one in another layout.
  const std::byte* read_packed(const LayoutPtr& layout);
  /// The packed form, for writing. Null if the storage is pinned, or packed in another layout.
  std::byte* write_packed(const LayoutPtr& layout);

  /// Replaces the values by a computation that runs when they are first read.
  void defer(std::shared_ptr<Pending> pending);
  /// The computation that has not run yet, if any.
  std::shared_ptr<Pending> pending();

  /// Has a write to these values first compute those of `reader`. `defer` does that for the computation's inputs.
  void add_reader(std::weak_ptr<Storage> reader);

  /// Takes the plain form of `result` in place of running the pending computation, unless that has run by now.
  void resolve(Storage& result);
  /// Calls `run` if `computation` is still the pending one, and takes the plain form of what that returns. Null leaves
  /// it pending. Meanwhile readers wait, and so do writers of its inputs. `last_use` says that only the caller shares
  /// it.
  bool resolve(const std::shared_ptr<Pending>& computation, FunctionRef<std::shared_ptr<Storage>(bool last_use)> run);
  /// Takes another computation of the same values in place of the pending one, unless that has run by now. The new one
  /// reads nothing that anyone can write.
  void replace_pending(std::shared_ptr<Pending> pending);
  /// Moves the plain form into a new storage, which no pending computation reads, and leaves this one uninitialized.
  std::shared_ptr<Storage> move_values_out();

  /// What has been worked out from this version of the values. See derived.h.
  std::shared_ptr<DerivedValues> derived_values();

  /// A pointer has gone to the user: the plain form must stay where it is, and current.
  void pin();
  bool pinned() const { return pinned_; }
  /// The user can write without a new version, so nothing may be deferred on these values or derived from them.
  void expose();
  bool exposed() const { return exposed_; }
  /// Whether it lies over memory that the user has lent as const. Then a write throws.
  bool read_only() const { return read_only_; }
  void make_read_only() { read_only_ = true; }
  /// Whether they are the same, or the user has put them over some of the same memory.
  bool overlaps(const Storage& other) const;

 private:
  std::byte* make_plain();
  void run_pending();
  void take_plain(Storage& source);
  void run_readers();
  void begin_write();

  size_t bytes_;
  std::atomic<uint64_t> version_ = 0;
  std::atomic<bool> plain_is_current_ = false;
  /// False while it has never had a packed form, a derived value or a reader, so that a write has nothing to drop.
  std::atomic<bool> has_more_than_plain_ = false;
  std::atomic<bool> pinned_ = false;
  std::atomic<bool> exposed_ = false;
  bool read_only_ = false;
  std::mutex mutex_;
  std::byte* plain_ = nullptr;
  Buffer plain_buffer_;
  std::shared_ptr<void> owner_;
  LayoutPtr layout_;
  Buffer packed_;
  std::shared_ptr<Pending> pending_;
  std::shared_ptr<DerivedValues> derived_;
  std::vector<std::weak_ptr<Storage>> readers_;  ///< Those whose pending computation reads these values.
};

}  // namespace kiln
