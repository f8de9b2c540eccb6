#pragma once

#include <cstdint>

namespace kiln {

/// How often this thread has called `operator new`, in this program or a library.
int64_t allocations();

}  // namespace kiln
