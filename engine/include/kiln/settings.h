#pragma once

#include <cstddef>
#include <cstdint>

/// Settings of the whole process. Each starts from the environment variable that it names.
namespace kiln {

/// The threads that one operator uses (KILN_NUM_THREADS, else OMP_NUM_THREADS). By default, the physical cores that
/// the affinity mask and the cgroup quota allow.
int get_num_threads();
void set_num_threads(int count);

/// Treats denormal floats as zero on this thread and the threads that compute for it.
void set_flush_denormal(bool flush);

/// Which kernels run float32 operators (KILN_KERNELS).
enum class Kernels : uint8_t {
  Auto,       ///< The fastest for each call: oneDNN's or Kiln's own.
  OneDnn,     ///< oneDNN's primitive wherever that is correct, without fusion.
  Reference,  ///< Eigen's.
};
Kernels get_kernels();
void set_kernels(Kernels kernels);

/// Off selects the reference kernels, and on goes back to the choice before that (KILN_ONEDNN_ENABLED).
bool onednn_enabled();
void set_onednn_enabled(bool enabled);

/// Whether neighbouring operators may share one pass over memory (KILN_FUSION).
bool fusion_enabled();
void set_fusion_enabled(bool enabled);

/// Whether 3x3 and 5x5 convolutions may use Winograd's algorithm (KILN_WINOGRAD).
bool winograd_enabled();
void set_winograd_enabled(bool enabled);

/// Whether autocast rounds every product's operands and result to bfloat16, on any CPU and at any size, even where that
/// is slower (KILN_FORCE_BF16).
bool bfloat16_forced();
void set_bfloat16_forced(bool forced);

/// The pool that tensors and scratch memory come from.
namespace pool {

struct Stats {
  size_t used_bytes = 0;
  size_t peak_used_bytes = 0;
  size_t idle_bytes = 0;  ///< Freed, and kept for reuse.
};

Stats stats();
/// The most idle bytes that are kept (KILN_POOL_MB). The rest go back to the system.
size_t limit();
void set_limit(size_t bytes);
/// Returns all idle memory to the system.
void release();

}  // namespace pool
}  // namespace kiln
