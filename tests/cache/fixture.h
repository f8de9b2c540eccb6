#pragma once

#include <gtest/gtest.h>
#include <kiln/cache.h>
#include <kiln/settings.h>

namespace kiln {

/// Starts a test with empty caches, and puts the process's settings back after it.
class EmptyCaches : public ::testing::Test {
 protected:
  static void restart(int64_t limit) {
    cache::set_limit(limit);
    cache::clear();
    cache::reset_stats();
  }

  void SetUp() override { restart(cache::kDefaultLimit); }

  void TearDown() override {
    cache::set_limit(limit_);
    cache::set_bypass({});
    set_num_threads(threads_);
    set_fusion_enabled(fusion_);
    set_kernels(kernels_);
    set_winograd_enabled(winograd_);
  }

 private:
  int64_t limit_ = cache::limit();
  int threads_ = get_num_threads();
  bool fusion_ = fusion_enabled();
  Kernels kernels_ = get_kernels();
  bool winograd_ = winograd_enabled();
};

}  // namespace kiln
