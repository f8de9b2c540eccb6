// Prints the GFLOP/s of nothing but fused multiply-adds in registers, on Kiln's threads and widest vectors.

#include <algorithm>
#include <chrono>
#include <iostream>

#include "parallel.h"
#include "simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "fma_peak.cpp"
#include <hwy/foreach_target.h>

#include "vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::HWY_NAMESPACE {

/// Returns the operations that it did.
double spin(int64_t rounds) {
  constexpr int kChains = 12;
  volatile float opaque = 0.5F;
  const Vector factor = splat(opaque);
  Vector sums[kChains];
  KILN_UNROLL
  for (Vector& sum : sums) sum = splat(opaque);
  for (int64_t round = 0; round < rounds; ++round) {
    KILN_UNROLL
    for (Vector& sum : sums) sum = hn::MulAdd(sum, factor, factor);
  }
  KILN_UNROLL
  for (const Vector& sum : sums) opaque = hn::GetLane(sum);
  return 2.0 * kChains * kLanes * static_cast<double>(rounds);
}

}  // namespace kiln::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln {

HWY_EXPORT(spin);

double gflops() {
  constexpr int64_t kRounds = 20'000'000;
  const int threads = get_num_threads();
  double each = 0;
  const auto start = std::chrono::steady_clock::now();
  parallel_for(threads, 1, [&](int64_t thread, int64_t /*end*/) {
    const double operations = KILN_SIMD(spin)(kRounds);
    if (thread == 0) each = operations;
  });
  return each * threads / std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace kiln

int main() {
  double best = 0;
  for (int attempt = 0; attempt < 20; ++attempt) best = std::max(best, kiln::gflops());
  std::cout << best << '\n';
}
#endif
