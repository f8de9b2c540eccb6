#include "kernels/pairs.h"

#include "shapes.h"
#include "simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/pairs.cpp"
#include <hwy/foreach_target.h>

#include "vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::HWY_NAMESPACE {

HWY_INLINE hn::Vec<decltype(kNarrow)> narrow(Vector x) {
#if HWY_TARGET == HWY_AVX3
  hn::Vec<decltype(kNarrow)> result;
  asm("vcvtneps2bf16 %1, %0" : "=v"(result.raw) : "v"(x.raw));
  return result;
#else
  return hn::DemoteTo(kNarrow, x);
#endif
}

HWY_INLINE Vector paired(Vector even, Vector odd) {
  const hn::Repartition<uint16_t, Floats> halves;
#if HWY_TARGET == HWY_AVX3
  const hn::RebindToUnsigned<Floats> whole;
  __m512i both;
  asm("vcvtne2ps2bf16 %2, %1, %0" : "=v"(both) : "v"(odd.raw), "v"(even.raw));
  const auto order = hn::MulAdd(hn::Iota(whole, 0), hn::Set(whole, 0x10001), hn::Set(whole, kLanes << 16));
  return hn::BitCast(kFloats, hn::Vec<decltype(halves)>{_mm512_permutexvar_epi16(order.raw, both)});
#else
  return hn::BitCast(kFloats,
                     hn::OddEven(hn::BitCast(halves, rounded(odd)), hn::DupOdd(hn::BitCast(halves, rounded(even)))));
#endif
}

HWY_FLATTEN void pair_rows_kernel(ConstReals from, int64_t from_pitch, int64_t rows, int64_t columns, float* to,
                                  int64_t to_pitch) {
  for (; rows > 0; rows -= 2, from += 2 * from_pitch, to += to_pitch) {
    for_each_vector(columns, [=](auto lanes, int64_t i) HWY_ATTR {
      lanes.store(paired(lanes.load(from + i), rows > 1 ? lanes.load(from + from_pitch + i) : splat(0)), to + i);
    });
  }
}

HWY_FLATTEN void pair_columns_kernel(ConstReals from, int64_t from_pitch, int64_t rows, int64_t columns, float* to,
                                     int64_t to_pitch) {
  for (; rows > 0; --rows, from += from_pitch, to += to_pitch) {
    auto* values = reinterpret_cast<hwy::bfloat16_t*>(to);
    for_each_vector(columns, [=](auto lanes, int64_t i)
                                 HWY_ATTR { lanes.store(kNarrow, narrow(lanes.load(from + i)), values + i); });
    if (columns % 2 != 0) values[columns] = hwy::BF16FromF32(0);
  }
}

}  // namespace kiln::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln {

HWY_EXPORT(pair_rows_kernel);
HWY_EXPORT(pair_columns_kernel);

namespace gemm {
namespace {

// An odd number of cache lines keeps the rows in different sets of the cache.
int64_t pitch_for(int64_t count) { return round_up(count - 16, 32) + 16; }

}  // namespace

void pair_rows(ConstReals from, int64_t from_pitch, int64_t rows, int64_t columns, float* to, int64_t to_pitch) {
  static const auto kernel = KILN_SIMD(pair_rows_kernel);
  kernel(from, from_pitch, rows, columns, to, to_pitch);
}

void pair_columns(ConstReals from, int64_t from_pitch, int64_t rows, int64_t columns, float* to, int64_t to_pitch) {
  static const auto kernel = KILN_SIMD(pair_columns_kernel);
  kernel(from, from_pitch, rows, columns, to, to_pitch);
}

float* Multiplier::Scratch::with_room_for(int64_t wanted) {
  if (wanted > count) {
    memory = Buffer::floats(wanted);
    count = wanted;
  }
  return memory.data<float>();
}

void Multiplier::set_left(Product& product, const Factor& a) {
  const int64_t depth = product.depth;
  int64_t pitch = a.pitch;
  product.a = a.values.floats();
  if (narrows_) {
    product.has_pairs = true;
    product.depth = pairs_in(depth);
    const bool is_paired = a.values.is_narrow() && !a.is_transposed && depth % 2 == 0 && pitch % 2 == 0 &&
                           reinterpret_cast<uintptr_t>(product.a) % alignof(float) == 0;
    pitch = is_paired ? pitch / 2 : pitch_for(a.is_transposed ? product.rows : product.depth);
    if (!is_paired) {
      float* pairs = left_.with_room_for(pitch * (a.is_transposed ? product.depth : product.rows));
      a.is_transposed ? pair_rows(a.values, a.pitch, depth, product.rows, pairs, pitch)
                      : pair_columns(a.values, a.pitch, product.rows, depth, pairs, pitch);
      product.a = pairs;
    }
  }
  product.a_rows = {a.is_transposed ? 1 : pitch};
  product.a_step = a.is_transposed ? pitch : 1;
}

void Multiplier::multiply(Product product, const Factor& a, const Factor& b) {
  product.b = b.values.floats();
  product.b_step = b.pitch;
  if (narrows_) {
    product.b_step = pitch_for(product.columns);
    float* pairs = right_.with_room_for(product.b_step * pairs_in(product.depth));
    pair_rows(b.values, b.pitch, product.depth, product.columns, pairs, product.b_step);
    product.b = pairs;
  }
  set_left(product, a);
  gemm::multiply(product);
}

}  // namespace gemm
}  // namespace kiln
#endif
