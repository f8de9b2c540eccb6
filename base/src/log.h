#pragma once

#include <string_view>

/// Messages on standard error, at the level that KILN_LOG sets.
namespace kiln::logging {

bool debug_enabled();
void debug(std::string_view message);
void info(std::string_view message);
void warn(std::string_view message);

}  // namespace kiln::logging
