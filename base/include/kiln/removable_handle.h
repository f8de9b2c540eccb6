#pragma once

#include <functional>
#include <utility>

namespace kiln {

/// What registering a hook returns. Dropping it leaves the hook in place.
class RemovableHandle {
 public:
  RemovableHandle() = default;
  explicit RemovableHandle(std::function<void()> remove) : remove_(std::move(remove)) {}

  /// Does nothing if the hook, or what it was registered on, is gone.
  void remove() const {
    if (remove_) remove_();
  }

 private:
  std::function<void()> remove_;
};

namespace detail {

/// A hook that returns an empty `Result` where the user's returns nothing.
template <class Result, class Function>
auto returning(Function function) {
  return [function = std::move(function)](auto&&... arguments) mutable -> Result {
    if constexpr (std::is_void_v<decltype(function(arguments...))>) {
      function(arguments...);
      return {};
    } else {
      return function(arguments...);
    }
  };
}

}  // namespace detail
}  // namespace kiln
