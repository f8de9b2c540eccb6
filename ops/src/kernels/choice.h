#pragma once

#include <kiln/settings.h>

namespace kiln {

/// A running float32 sum of more terms than this drifts.
inline constexpr int64_t kMostFloat32Terms = 2048;

/// Whether an operator takes oneDNN's primitive wherever that is correct, and not only where it is the fastest.
inline bool prefers_onednn() { return get_kernels() == Kernels::OneDnn; }

}  // namespace kiln
