#pragma once

#include <cstdint>

namespace kiln {

/// What multiplies bfloat16 faster than float32 on this CPU, within ONEDNN_MAX_CPU_ISA.
enum class BFloat16Unit : uint8_t {
  None,
  Vectors,  ///< AVX512-BF16 on AMD's CPUs. On Intel's it is no faster than float32.
  Tiles,    ///< AMX, which only oneDNN's kernels use.
};

BFloat16Unit bfloat16_unit();

}  // namespace kiln
