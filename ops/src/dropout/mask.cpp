#include "dropout/mask.h"

#include "array_math.h"
#include "kernels/arguments.h"
#include "profile.h"
#include "random_bits.h"
#include "runs.h"
#include "simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "dropout/mask.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace kiln::HWY_NAMESPACE {

template <class T>
HWY_INLINE void drop(DropoutMask::Key key, const T* in, T* out, int64_t count, int64_t position, int64_t step) {
  const auto scale = static_cast<T>(key.scale);
  const auto stride = static_cast<uint32_t>(step);
  const uint32_t first = static_cast<uint32_t>(position) + key.first;
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) {
    const uint32_t counter = first + (static_cast<uint32_t>(i) * stride);
    // MurmurHash3's finalizer, with the second half of the key between its rounds.
    uint32_t bits = (counter ^ (counter >> 16U)) * 0x85ebca6bU;
    bits = (bits ^ (bits >> 13U) ^ key.second) * 0xc2b2ae35U;
    bits ^= bits >> 16U;
    // A product, so that a dropped NaN stays NaN, as in PyTorch.
    out[i] = in[i] * (static_cast<int32_t>(bits >> 2U) < key.threshold ? 0 : scale);
  }
}

void drop_floats(DropoutMask::Key key, const float* in, float* out, int64_t count, int64_t position, int64_t step) {
  drop(key, in, out, count, position, step);
}

}  // namespace kiln::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln {

HWY_EXPORT(drop_floats);

DropoutMask::DropoutMask(double p) {
  const uint64_t draw = RandomBits(default_generator(), 1)[0];
  key_ = {static_cast<uint32_t>(draw), static_cast<uint32_t>(draw >> 32U), static_cast<int32_t>(p * 0x1p30),
          p == 1 ? 0 : 1 / (1 - p)};
}

Array DropoutMask::apply(Array array) const {
  array = to_dense(array);
  array.materialize();
  Array result = reuse(array);
  const Array positions{.shape = array.shape, .strides = contiguous_strides(array.shape)};
  const profile::Span span({"dropout", "", "kiln"}, array.shape);
  const auto sweep = [&]<class T>(void (*kernel)(Key, const T*, T*, int64_t, int64_t, int64_t)) {
    const T* in = array.read<T>();
    T* out = result.write<T>();
    for_each_run(std::array<const Array*, 2>{&result, &positions}, [&](const Run& run) {
      kernel(key_, in + run.start[0], out + run.start[0], run.length, run.start[1], run.step[1]);
    });
  };
  array.dtype == DType::Float32 ? sweep(KILN_SIMD(drop_floats)) : sweep(HWY_STATIC_DISPATCH(drop<double>));
  return result;
}

void DropoutMask::apply(const float* in, float* out, int64_t count, int64_t position) const {
  static const auto kernel = KILN_SIMD(drop_floats);
  kernel(key_, in, out, count, position, 1);
}

void check_dropout_probability(std::string_view op, std::string_view name, double p) {
  require(p >= 0 && p <= 1, "{}: {} must be from 0 to 1, but is {}", op, name, p);
}

}  // namespace kiln
#endif
