#include "simd.h"

#include <hwy/targets.h>
#include <oneapi/dnnl/dnnl.h>
#include "bfloat16_unit.h"

namespace kiln {

namespace {

bool has(unsigned isa) { return (dnnl_get_effective_cpu_isa() & isa) == isa; }

}  // namespace

bool onednn_has_avx512() { return has(dnnl_cpu_isa_avx512_core); }

BFloat16Unit bfloat16_unit() {
  static const BFloat16Unit unit = [] {
    if (has(dnnl_cpu_isa_avx512_core_amx)) return BFloat16Unit::Tiles;
#if HWY_ARCH_X86
    if (has(dnnl_cpu_isa_avx512_core_bf16) && __builtin_cpu_is("amd")) return BFloat16Unit::Vectors;
#endif
    return BFloat16Unit::None;
  }();
  return unit;
}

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
