#include "simd.h"

#include <hwy/targets.h>
#include <oneapi/dnnl/dnnl.h>

namespace kiln {

void follow_onednn_isa() {
  [[maybe_unused]] static const bool done = [] {
    const auto has = [](unsigned isa) { return (dnnl_get_effective_cpu_isa() & isa) == isa; };
    int64_t disabled = 0;
    if (!has(dnnl_cpu_isa_avx512_core)) disabled |= HWY_AVX3;
    if (!has(dnnl_cpu_isa_avx2)) disabled |= HWY_AVX2;
    hwy::DisableTargets(disabled);
    hwy::GetChosenTarget().Update(hwy::SupportedTargets());
    return true;
  }();
}

}  // namespace kiln
