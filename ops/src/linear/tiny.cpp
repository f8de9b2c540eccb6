// A linear layer as plain dot products, on the weights where they lie.

#include "kernels/arguments.h"
#include "kernels/choice.h"
#include "linear/product.h"
#include "parallel.h"
#include "profile.h"
#include "simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "linear/tiny.cpp"
#include <hwy/foreach_target.h>

#include "vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::HWY_NAMESPACE {

/// The sums of the lanes of four vectors, with fewer shuffles than one at a time.
HWY_INLINE void store_sums(const std::array<Vector, 4>& v, float* to) {
  const auto pairs = [](auto d, auto a, auto b) HWY_ATTR {
    const auto lower = hn::InterleaveLower(d, hn::BitCast(d, a), hn::BitCast(d, b));
    const auto upper = hn::InterleaveUpper(d, hn::BitCast(d, a), hn::BitCast(d, b));
    return hn::Add(hn::BitCast(kFloats, lower), hn::BitCast(kFloats, upper));
  };
  std::array<float, kLanes> blocks;
  Whole().store(pairs(hn::Repartition<double, Floats>(), pairs(kFloats, v[0], v[1]), pairs(kFloats, v[2], v[3])),
                blocks.data());
  const hn::FixedTag<float, 4> four;
  auto sums = hn::LoadU(four, blocks.data());
  for (int64_t i = 4; i < kLanes; i += 4) sums = hn::Add(sums, hn::LoadU(four, &blocks[i]));
  hn::StoreU(sums, four, to);
}

/// Several outputs share each load of `x`, and their sums do not wait for each other.
template <int Outputs>
HWY_INLINE std::array<Vector, Outputs> products(const float* x, const float* weights, int64_t inputs) {
  std::array<Vector, Outputs> sums;
  sums.fill(splat(0));
  for_each_vector(inputs, [&](auto lanes, int64_t i) HWY_ATTR {
    KILN_UNROLL
    for (int k = 0; k < Outputs; ++k)
      sums[k] = hn::MulAdd(lanes.load(x + i), lanes.load(weights + (k * inputs) + i), sums[k]);
  });
  return sums;
}

void tiny_row(const float* x, const float* weights, const float* bias, int64_t inputs, int64_t outputs, float* y) {
  int64_t k = 0;
  for (; k + 4 <= outputs; k += 4) store_sums(products<4>(x, weights + (k * inputs), inputs), y + k);
  for (; k < outputs; ++k) y[k] = hn::ReduceSum(kFloats, products<1>(x, weights + (k * inputs), inputs)[0]);
  if (bias == nullptr) return;
  for_each_vector(outputs, [&](auto lanes, int64_t i)
                               HWY_ATTR { lanes.store(hn::Add(lanes.load(y + i), lanes.load(bias + i)), y + i); });
}

}  // namespace kiln::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln {

HWY_EXPORT(tiny_row);

bool product::is_tiny(const Array& x, const Array& weight, const Array& bias) {
  // Each output ends with a sum across a vector, which costs about as much as this many products.
  constexpr int64_t kPerOutput = 64;
  const int64_t count = x.numel();
  if (count > kGrain || weight.shape[0] > kGrain || !is_accelerated(x)) return false;
  return count * weight.shape[0] * (weight.shape[1] + kPerOutput) <= 2 * kGrain * weight.shape[1] &&
         x.is_contiguous() && weight.is_contiguous() && bias.is_contiguous() && !prefers_onednn();
}

Array product::tiny_forward(const Array& x, const Array& weight, const Array& bias, const Shape& shape) {
  const int64_t inputs = weight.shape[1];
  const int64_t outputs = weight.shape[0];
  const auto* in = x.read<float>();
  const profile::Span span({"linear", "forward", "kiln:tiny"}, x.shape);
  Array y = Array::empty(shape);
  auto* out = y.write<float>();
  for (const float* end = in + x.numel(); in != end; in += inputs, out += outputs) {
    KILN_SIMD(tiny_row)(in, weight.read<float>(), bias.read<float>(), inputs, outputs, out);
  }
  return y;
}

}  // namespace kiln
#endif
