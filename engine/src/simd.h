#pragma once

// Include this first in a file of vector kernels. Highway then compiles the file for AVX-512, AVX2 and the compiler's
// baseline, and KILN_SIMD picks among them at run time.

#define HWY_DISABLED_TARGETS                                                                              \
  (HWY_AVX10_2 | HWY_AVX3_SPR | HWY_AVX3_ZEN4 | HWY_AVX3_DL | HWY_SSE4 | HWY_SSSE3 | HWY_SVE | HWY_SVE2 | \
   HWY_SVE_256 | HWY_SVE2_128)

namespace kiln {

/// Holds Highway to the instruction set that oneDNN uses, so that ONEDNN_MAX_CPU_ISA limits both.
void follow_onednn_isa();
bool onednn_has_avx512();

}  // namespace kiln

#define KILN_SIMD(function) (::kiln::follow_onednn_isa(), HWY_DYNAMIC_POINTER(function))
