#include "backward_listener.h"

#include <ranges>

#include "array_math.h"
#include "fork_and_exit.h"

namespace kiln::autograd {
namespace {

struct Registry {
  process::Mutex mutex;
  std::vector<BackwardListener*> listeners;
};

Registry& registry() {
  static auto* const instance = new Registry;  // Never destroyed: a listener may outlive main.
  return *instance;
}

}  // namespace

void add_listener(BackwardListener& listener) {
  const std::scoped_lock lock(registry().mutex);
  registry().listeners.push_back(&listener);
}

void remove_listener(BackwardListener& listener) {
  const std::scoped_lock lock(registry().mutex);
  std::erase(registry().listeners, &listener);
}

ActiveListeners::~ActiveListeners() {
  for (BackwardListener* listener : listeners_) listener->abandon();
}

void ActiveListeners::begin(BackwardListener::Reached reached, Array& start) {
  {
    const std::scoped_lock lock(registry().mutex);
    for (BackwardListener* listener : registry().listeners) {
      if (listener->begin(reached)) listeners_.push_back(listener);
    }
  }
  for (const BackwardListener* listener : std::views::reverse(listeners_))
    weight_ = listener->weight().value_or(weight_);
  if (weight_ == 1) return;
  const Array weighted = Array::like(start);
  multiply_into(weighted, start, weight_);
  start = weighted;
}

void ActiveListeners::finished_with(BackwardListener::Leaf leaf) const {
  for (BackwardListener* listener : listeners_) listener->finished_with(leaf);
}

void ActiveListeners::poll() const {
  for (BackwardListener* listener : listeners_) listener->poll();
}

void ActiveListeners::end() {
  for (; !listeners_.empty(); listeners_.erase(listeners_.begin())) listeners_.front()->end();
}

}  // namespace kiln::autograd
