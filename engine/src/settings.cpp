#include <kiln/settings.h>

#include <atomic>

#include "environment.h"
#include "fork_and_exit.h"
#include "log.h"
#include "require.h"

namespace kiln {
namespace {

struct KernelChoice {
  KernelChoice() {
    const std::string name = environment::text("KILN_KERNELS").value_or("auto");
    require(name == "auto" || name == "onednn" || name == "reference",
            "KILN_KERNELS must be auto, onednn or reference, but is {:?}", name);
    const bool enabled = environment::flag("KILN_ONEDNN_ENABLED", true);
    require(enabled || name != "onednn", "KILN_KERNELS=onednn contradicts KILN_ONEDNN_ENABLED=0; unset one of them");
    if (name == "onednn") fast = Kernels::OneDnn;
    reference = !enabled || name == "reference";
    if (!reference) return;
    logging::info(fmt::format("{}: operators run on the Eigen reference kernels",
                              enabled ? "KILN_KERNELS=reference" : "KILN_ONEDNN_ENABLED=0"));
  }

  std::atomic<bool> reference;
  std::atomic<Kernels> fast = Kernels::Auto;  ///< What runs without `reference`.
};

KernelChoice& choice() {
  static KernelChoice instance;
  return instance;
}

std::atomic<bool>& fusion() {
  static std::atomic<bool> enabled = environment::flag("KILN_FUSION", true);
  return enabled;
}

std::atomic<bool>& forced_bfloat16() {
  static std::atomic<bool> forced = environment::flag("KILN_FORCE_BF16", false);
  return forced;
}

std::atomic<bool>& winograd() {
  static std::atomic<bool> enabled = environment::flag("KILN_WINOGRAD", true);
  return enabled;
}

}  // namespace

Kernels get_kernels() { return onednn_enabled() ? choice().fast.load() : Kernels::Reference; }

void set_kernels(Kernels kernels) {
  if (kernels != Kernels::Reference) choice().fast = kernels;
  set_onednn_enabled(kernels != Kernels::Reference);
}

bool onednn_enabled() { return !choice().reference && !process::is_exiting(); }
void set_onednn_enabled(bool enabled) { choice().reference = !enabled; }
bool fusion_enabled() { return fusion(); }
void set_fusion_enabled(bool enabled) { fusion() = enabled; }
bool winograd_enabled() { return winograd(); }
void set_winograd_enabled(bool enabled) { winograd() = enabled; }

bool bfloat16_forced() { return forced_bfloat16(); }
void set_bfloat16_forced(bool forced) { forced_bfloat16() = forced; }

}  // namespace kiln
