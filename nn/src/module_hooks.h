#pragma once

#include <kiln/nn/module.h>

#include <atomic>
#include <mutex>

#include "hook_list.h"

namespace kiln::nn {

struct Module::Hooks {
  /// The number counts the module's registrations, so a clone can tell which ones its constructor has made again.
  template <class Function>
  struct Numbered {
    int64_t number;
    Function function;
  };
  template <class Function>
  using List = HookList<Numbered<Function>>;

  std::shared_ptr<List<ForwardPreHook>> before = std::make_shared<List<ForwardPreHook>>();
  std::shared_ptr<List<ForwardHook>> after = std::make_shared<List<ForwardHook>>();
  std::atomic<int64_t> registered = 0;
  /// Calls that compute a weight take turns, since the layer has one place for it.
  std::recursive_mutex computing;
};

}  // namespace kiln::nn
