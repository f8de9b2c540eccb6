#include "simd.h"

#include <hwy/targets.h>
#include <oneapi/dnnl/dnnl.h>

namespace kiln {

namespace {

bool has(unsigned isa) { return (dnnl_get_effective_cpu_isa() & isa) == isa; }

}  // namespace

bool onednn_has_avx512() { return has(dnnl_cpu_isa_avx512_core); }

void follow_onednn_isa() {
  [[maybe_unused]] static const bool done = [] {
    int64_t disabled = 0;
    if (!onednn_has_avx512()) disabled |= HWY_AVX3;
    if (!has(dnnl_cpu_isa_avx2)) disabled |= HWY_AVX2;
    hwy::DisableTargets(disabled);
    hwy::GetChosenTarget().Update(hwy::SupportedTargets());
    return true;
  }();
}

}  // namespace kiln
