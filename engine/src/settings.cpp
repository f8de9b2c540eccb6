#include <kiln/settings.h>

#include <atomic>

#include "environment.h"
#include "log.h"

namespace kiln {
namespace {

std::atomic<bool>& onednn() {
  static std::atomic<bool> enabled = [] {
    const bool value = environment::flag("KILN_ONEDNN_ENABLED", true);
    if (!value) logging::info("KILN_ONEDNN_ENABLED=0: operators run on the Eigen reference kernels");
    return value;
  }();
  return enabled;
}

std::atomic<bool>& fusion() {
  static std::atomic<bool> enabled = environment::flag("KILN_FUSION", true);
  return enabled;
}

std::atomic<bool>& winograd() {
  static std::atomic<bool> enabled = environment::flag("KILN_WINOGRAD", true);
  return enabled;
}

}  // namespace

bool onednn_enabled() { return onednn(); }
void set_onednn_enabled(bool enabled) { onednn() = enabled; }
bool fusion_enabled() { return fusion(); }
void set_fusion_enabled(bool enabled) { fusion() = enabled; }
bool winograd_enabled() { return winograd(); }
void set_winograd_enabled(bool enabled) { winograd() = enabled; }

}  // namespace kiln
