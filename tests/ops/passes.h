#pragma once

#include <kiln/profiler.h>
#include <kiln/scoped.h>
#include <kiln/settings.h>

#include <functional>
#include <set>
#include <sstream>

/// What the tests of fusion share.
namespace kiln::draws {

class FusionOff : Scoped {
 public:
  FusionOff() { set_fusion_enabled(false); }
  ~FusionOff() { set_fusion_enabled(true); }
};

/// The profile's rows for `work`, each as "operator direction", but for those that only prepare or check values.
inline std::set<std::string> passes_of(const std::function<void()>& work) {
  work();
  profiler::start();
  work();
  profiler::stop();
  std::set<std::string> passes;
  std::istringstream table(profiler::table());
  for (std::string row; std::getline(table, row);) {
    std::string op;
    std::string direction;
    std::istringstream(row) >> op >> direction;
    if (direction == "forward" || direction == "backward") passes.insert(op.append(" ").append(direction));
  }
  return passes;
}

}  // namespace kiln::draws
