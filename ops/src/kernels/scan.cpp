#include "kernels/scan.h"

#include <atomic>

#include "parallel.h"
#include "profile.h"
#include "simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/scan.cpp"
#include <hwy/foreach_target.h>

#include "vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::HWY_NAMESPACE {

bool all_below_kernel(ConstReals values, int64_t count, float bound) {
  // As integers, magnitudes keep their order and NaN is the largest.
  const hn::RebindToSigned<Floats> integers;
  auto largest = hn::Zero(integers);
  for_each_vector(count, [&](auto lanes, int64_t i) HWY_ATTR {
    largest = hn::Max(largest, hn::BitCast(integers, hn::Abs(lanes.load(values + i))));
  });
  return hn::AllTrue(integers, hn::Lt(largest, hn::BitCast(integers, splat(bound))));
}

}  // namespace kiln::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln {

HWY_EXPORT(all_below_kernel);

bool all_below(ConstReals values, int64_t count, float bound) {
  return KILN_SIMD(all_below_kernel)(values, count, bound);
}

bool all_finite(const Array& array, float bound) {
  const ConstReals values = array.read_reals();
  const profile::Span span({"finite check", "", "kiln"}, array.shape);
  std::atomic<bool> finite = true;
  parallel_for(array.numel(), 4 * kGrain, [&](int64_t begin, int64_t end) {
    if (!all_below(values + begin, end - begin, bound)) finite = false;
  });
  return finite;
}

}  // namespace kiln
#endif
