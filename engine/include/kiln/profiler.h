#pragma once

#include <string>

/// Times every kernel. KILN_PROFILE does so for a whole program: see docs/performance.md.
namespace kiln::profiler {

/// Forgets earlier records and starts new ones.
void start();
void stop();
/// Time, kernel and GFLOP/s by operator and direction, reorders included, the slowest first.
std::string table();
/// Writes the first million calls in the Chrome trace format, which Perfetto opens.
void write_trace(const std::string& path);

}  // namespace kiln::profiler
