#pragma once

#include <kiln/removable_handle.h>

#include <algorithm>
#include <memory>
#include <mutex>
#include <vector>

namespace kiln {

/// Users' callbacks, in the order in which they were added. It must be owned by a shared_ptr.
template <class Hook>
class HookList : public std::enable_shared_from_this<HookList<Hook>> {
 public:
  RemovableHandle add(Hook hook) {
    const std::scoped_lock lock(mutex_);
    hooks_.push_back(std::make_shared<Hook>(std::move(hook)));
    return RemovableHandle([owner = this->weak_from_this(), entry = std::weak_ptr(hooks_.back())] {
      const auto list = owner.lock();
      const auto removed = entry.lock();
      if (!list) return;
      const std::scoped_lock guard(list->mutex_);
      std::erase(list->hooks_, removed);
    });
  }

  /// A copy, so that a hook may add or remove hooks while it runs.
  std::vector<std::shared_ptr<Hook>> current() const {
    const std::scoped_lock lock(mutex_);
    return hooks_;
  }

 private:
  mutable std::mutex mutex_;
  std::vector<std::shared_ptr<Hook>> hooks_;
};

}  // namespace kiln
