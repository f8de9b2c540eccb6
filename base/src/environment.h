#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <string>

/// Environment variables. An empty one counts as unset; a malformed one throws an Error that names it.
namespace kiln::environment {

std::optional<std::string> text(const char* name);
std::optional<int64_t> integer(const char* name, int64_t least, int64_t most = std::numeric_limits<int64_t>::max());
bool flag(const char* name, bool fallback);

}  // namespace kiln::environment
