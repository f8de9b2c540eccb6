#pragma once

#include <gtest/gtest.h>
#include <kiln/function_ref.h>
#include <kiln/settings.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>

/// The most bytes of the pool that `work` needs beyond those in use before it.
inline size_t pool_bytes_for(kiln::FunctionRef<void()> work) {
  kiln::pool::release();
  const size_t before = kiln::pool::stats().used_bytes;
  work();
  const kiln::pool::Stats after = kiln::pool::stats();
  return after.used_bytes + after.idle_bytes - before;
}

inline size_t address_space_in_use() {
  size_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages;
  return pages * static_cast<size_t>(sysconf(_SC_PAGESIZE));
}

/// Expects `work` to return in a new process that may map only so many more bytes, on the heap or elsewhere.
inline void expect_fits_in(size_t bytes, kiln::FunctionRef<void()> work) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  setenv("ASAN_OPTIONS", "quarantine_size_mb=0", 0);  // Or AddressSanitizer keeps what is freed mapped.
  const auto limited = [&] {
    kiln::set_num_threads(1);
    const rlimit limit{address_space_in_use() + bytes, RLIM_INFINITY};
    if (setrlimit(RLIMIT_AS, &limit) != 0) std::abort();
    work();
    std::_Exit(testing::Test::HasFailure() ? 1 : 0);
  };
  EXPECT_EXIT(limited(), testing::ExitedWithCode(0), "");
}
