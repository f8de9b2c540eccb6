#include "storage.h"

#include <map>

#include "fork_and_exit.h"
#include "layout.h"
#include "pending.h"
#include "require.h"

namespace kiln {
namespace {

/// A computation that failed when a write to its inputs made it run. The error belongs to whoever reads its result.
struct Failure final : Pending {
  std::vector<const Array*> inputs() const override { return {}; }
  Array run(bool /*last_use*/) const override { std::rethrow_exception(error); }

  std::exception_ptr error = std::current_exception();
};

/// The storages whose own memory the user has a pointer to, by the address of its end.
class LentMemory {
 public:
  void add(const std::byte* start, Storage& storage) {
    const std::scoped_lock lock(mutex_);
    by_end_.insert_or_assign(start + storage.bytes(), Loan{start, storage.weak_from_this()});
  }

  void remove(const std::byte* end) {
    const std::scoped_lock lock(mutex_);
    by_end_.erase(end);
  }

  std::shared_ptr<Storage> owner_of(const std::byte* address) {
    const std::scoped_lock lock(mutex_);
    const auto found = by_end_.upper_bound(address);
    return found != by_end_.end() && found->second.start <= address ? found->second.storage.lock() : nullptr;
  }

 private:
  struct Loan {
    const std::byte* start;
    std::weak_ptr<Storage> storage;
  };

  process::Mutex mutex_;
  std::map<const std::byte*, Loan> by_end_;
};

LentMemory& lent_memory() {
  static auto* const instance = new LentMemory;  // Never destroyed: tensors may outlive main.
  return *instance;
}

}  // namespace

Storage::Storage(size_t bytes) : bytes_(bytes) {}

Storage::Storage(size_t bytes, void* memory, std::shared_ptr<void> owner)
    : bytes_(bytes),
      plain_is_current_(true),
      pinned_(true),
      exposed_(true),
      plain_(static_cast<std::byte*>(memory)),
      owner_(std::move(owner)) {
  if (const auto lender = lent_memory().owner_of(plain_)) lender->expose();
}

Storage::~Storage() {
  if (pinned_ && plain_buffer_ && bytes_ > 0) lent_memory().remove(plain_ + bytes_);
}

void Storage::pin() {
  if (pinned_) return;
  const std::byte* start = read();
  if (bytes_ > 0) lent_memory().add(start, *this);
  pinned_ = true;
}

void Storage::expose() {
  pin();
  if (!exposed_.exchange(true)) run_readers();
}

bool Storage::overlaps(const Storage& other) const {
  if (this == &other) return true;
  return pinned_ && other.pinned_ && plain_ < other.plain_ + other.bytes_ && other.plain_ < plain_ + bytes_;
}

std::byte* Storage::make_plain() {
  const std::scoped_lock lock(mutex_);
  if (plain_is_current_) return plain_;
  if (pending_) {
    run_pending();
    return plain_;
  }
  Buffer plain(bytes_);
  if (layout_) reorder(*layout_, packed_.data(), *layout_->plain(), plain.data());
  plain_buffer_ = std::move(plain);
  plain_ = plain_buffer_.data();
  plain_is_current_ = true;
  return plain_;
}

void Storage::run_pending() {
  const cache::ResumedScope scope(pending_->shape_tag());
  take_plain(*pending_->run(pending_.use_count() == 1).storage);
}

void Storage::resolve(Storage& result) {
  if (const auto computation = pending()) resolve(computation, [&](bool) { return result.shared_from_this(); });
}

bool Storage::resolve(const std::shared_ptr<Pending>& computation, FunctionRef<std::shared_ptr<Storage>(bool)> run) {
  const std::scoped_lock lock(mutex_);
  if (pending_ != computation) return false;
  const cache::ResumedScope scope(pending_->shape_tag());
  if (const auto result = run(pending_.use_count() == 2)) take_plain(*result);
  return true;
}

void Storage::replace_pending(std::shared_ptr<Pending> pending) {
  const std::scoped_lock lock(mutex_);
  if (pending_) pending_.swap(pending);
}

void Storage::take_plain(Storage& source) {
  source.read();
  plain_buffer_ = std::move(source.plain_buffer_);
  source.plain_is_current_ = false;
  pending_.reset();
  plain_ = plain_buffer_.data();
  plain_is_current_ = true;
}

void Storage::run_readers() {
  std::vector<std::weak_ptr<Storage>> readers;
  {
    const std::scoped_lock lock(mutex_);
    readers = readers_;
  }
  // Newest first: the end of a chain can then run all of it in one pass.
  for (auto reader = readers.rbegin(); reader != readers.rend(); ++reader) {
    const auto storage = reader->lock();
    if (!storage || storage.get() == this || !storage->pending()) continue;
    try {
      storage->read();
    } catch (const std::exception&) {
      storage->replace_pending(std::make_shared<Failure>());
    }
  }
}

void Storage::begin_write() {
  run_readers();
  const std::scoped_lock lock(mutex_);
  readers_.clear();
  derived_.reset();
  ++version_;
}

std::byte* Storage::write() {
  require(!read_only_, "a tensor over const memory cannot be written to; write to a clone()");
  read();
  if (!has_more_than_plain_) {
    ++version_;
    return plain_;
  }
  begin_write();
  const std::scoped_lock lock(mutex_);
  layout_.reset();
  packed_ = {};
  return plain_;
}

LayoutPtr Storage::packed_layout() {
  const std::scoped_lock lock(mutex_);
  return layout_;
}

const std::byte* Storage::read_packed(const LayoutPtr& layout) {
  has_more_than_plain_ = true;
  if (exposed_) return nullptr;
  if (pending()) read();
  const std::scoped_lock lock(mutex_);
  if (!layout_) {
    Buffer packed(layout->bytes());
    if (plain_is_current_) reorder(*layout->plain(), plain_, *layout, packed.data());
    packed_ = std::move(packed);
    layout_ = layout;
  }
  return *layout_ == *layout ? packed_.data() : nullptr;
}

std::byte* Storage::write_packed(const LayoutPtr& layout) {
  if (pinned_ || read_packed(layout) == nullptr) return nullptr;
  begin_write();
  const std::scoped_lock lock(mutex_);
  plain_is_current_ = false;
  plain_buffer_ = {};
  return packed_.data();
}

void Storage::defer(std::shared_ptr<Pending> pending) {
  begin_write();
  bool can_wait = true;
  for (const Array* input : pending->inputs()) {
    if (!input->defined()) continue;
    input->storage->add_reader(weak_from_this());
    can_wait = can_wait && !input->storage->exposed();
  }
  {
    const std::scoped_lock lock(mutex_);
    plain_is_current_ = false;
    plain_buffer_ = {};
    layout_.reset();
    packed_ = {};
    pending_ = std::move(pending);
  }
  if (!can_wait) read();
}

std::shared_ptr<Pending> Storage::pending() {
  if (plain_is_current_) return nullptr;
  const std::scoped_lock lock(mutex_);
  return pending_;
}

std::shared_ptr<Storage> Storage::move_values_out() {
  read();
  auto heir = std::make_shared<Storage>(bytes_);
  heir->plain_buffer_ = std::move(plain_buffer_);
  heir->plain_ = plain_;
  heir->plain_is_current_ = true;
  plain_is_current_ = false;
  return heir;
}

void Storage::add_reader(std::weak_ptr<Storage> reader) {
  has_more_than_plain_ = true;
  const std::scoped_lock lock(mutex_);
  if (readers_.size() == readers_.capacity()) {
    std::erase_if(readers_, [](const auto& old) { return old.expired(); });
    readers_.reserve(2 * readers_.size());  // Or a list that stays nearly full would be swept at every call.
  }
  readers_.push_back(std::move(reader));
}

}  // namespace kiln
