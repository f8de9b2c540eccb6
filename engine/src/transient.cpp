#include "transient.h"

#include <kiln/settings.h>

namespace kiln {

class TransientArrays::Ledger {
 public:
  void add(size_t bytes) {
    const std::scoped_lock lock(mutex_);
    total_ += bytes;
    alive_ += bytes;
  }

  /// Releases each time that half of the rest has gone, since the user may keep some of the arrays.
  void remove(size_t bytes) {
    const std::scoped_lock lock(mutex_);
    alive_ -= bytes;
    idle_ += bytes;
    // A pool with far more idle memory serves a training loop, which may read a file for each sample.
    if (idle_ < std::max(alive_, kWorthReleasing) || pool::stats().idle_bytes > kMostIdlePerByte * total_) return;
    idle_ = 0;
    pool::release();
  }

 private:
  static constexpr size_t kWorthReleasing = size_t{4} << 20;
  static constexpr size_t kMostIdlePerByte = 6;

  std::mutex mutex_;
  size_t total_ = 0;
  size_t alive_ = 0;
  size_t idle_ = 0;
};

TransientArrays::TransientArrays() : ledger_(std::make_shared<Ledger>()) {}

Array TransientArrays::make(const Shape& shape, DType dtype) const {
  Array array = Array::empty(shape, dtype);
  const size_t bytes = array.storage->bytes();
  ledger_->add(bytes);
  array.storage = std::shared_ptr<Storage>(new Storage(bytes), [ledger = ledger_, bytes](const Storage* storage) {
    delete storage;
    ledger->remove(bytes);
  });
  return array;
}

}  // namespace kiln
