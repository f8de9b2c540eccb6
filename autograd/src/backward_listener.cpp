#include "backward_listener.h"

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

Audience::~Audience() {
  for (BackwardListener* listener : listeners_) listener->abandon();
}

void Audience::begin(BackwardListener::Reaches reaches) {
  const std::scoped_lock lock(registry().mutex);
  for (BackwardListener* listener : registry().listeners) {
    if (listener->begin(reaches)) listeners_.push_back(listener);
  }
}

double Audience::weight() const {
  for (const BackwardListener* listener : listeners_) {
    if (const auto weight = listener->weight()) return *weight;
  }
  return 1;
}

void Audience::finished_with(Node& leaf) const {
  for (BackwardListener* listener : listeners_) listener->finished_with(leaf);
}

void Audience::poll() const {
  for (BackwardListener* listener : listeners_) listener->poll();
}

void Audience::end() {
  for (; !listeners_.empty(); listeners_.erase(listeners_.begin())) listeners_.front()->end();
}

}  // namespace kiln::autograd
