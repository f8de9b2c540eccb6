#pragma once

#include <kiln/settings.h>

namespace kiln {

/// Whether an operator takes oneDNN's primitive wherever that is correct, and not only where it is the fastest.
inline bool prefers_onednn() { return get_kernels() == Kernels::OneDnn; }

}  // namespace kiln
