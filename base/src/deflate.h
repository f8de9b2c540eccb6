#pragma once

#include <cstdint>

namespace kiln {

/// One byte of gzip, zip or PNG data unpacks to at most this many. A header that claims more is refused unread.
inline constexpr uint64_t kMostDeflateRatio = 1032;

}  // namespace kiln
