#pragma once

#include <string_view>

/// Messages on standard error, at the level that KILN_LOG sets.
namespace kiln::logging {

/// In a job of several processes, the ranks after the first log only warnings and debugging, under their number.
void set_rank(int rank);
/// Whether this process is the one that reports for its job.
bool is_first_rank();

bool debug_enabled();
void debug(std::string_view message);
void info(std::string_view message);
void warn(std::string_view message);

}  // namespace kiln::logging
