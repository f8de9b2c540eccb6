#include "kernels/pairs.h"

#include "shapes.h"
#include "simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/pairs.cpp"
#include <hwy/foreach_target.h>

#include "vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::HWY_NAMESPACE {

/// Two vectors as one of bfloat16.
HWY_INLINE Vector joined(Vector lower, Vector upper) {
#if HWY_TARGET == HWY_AVX3
  Vector both;
  asm("vcvtne2ps2bf16 %2, %1, %0" : "=v"(both.raw) : "v"(upper.raw), "v"(lower.raw));
  return both;
#else
  return hn::BitCast(kFloats, hn::OrderedDemote2To(hn::Repartition<hwy::bfloat16_t, Floats>(), lower, upper));
#endif
}

HWY_INLINE Vector paired(Vector even, Vector odd) {
  const hn::Repartition<uint16_t, Floats> halves;
  const hn::RebindToUnsigned<Floats> whole;
  const auto order = hn::MulAdd(hn::Iota(whole, 0), hn::Set(whole, 0x10001), hn::Set(whole, kLanes << 16));
  return hn::BitCast(kFloats, hn::TableLookupLanes(hn::BitCast(halves, joined(even, odd)),
                                                   hn::IndicesFromVec(halves, hn::BitCast(halves, order))));
}

template <class Lanes>
HWY_INLINE Vector load_pair(Lanes lanes, const float* even, const float* odd) {
  return paired(lanes.load(even), lanes.load(odd));
}

template <class Lanes>
HWY_INLINE Vector load_pair(Lanes lanes, const BFloat16* even, const BFloat16* odd) {
  const hn::RebindToUnsigned<Floats> whole;
  const auto bits = [&](const BFloat16* from) HWY_ATTR {
    return hn::PromoteTo(
        whole, lanes.load(hn::RebindToUnsigned<decltype(kNarrow)>(), reinterpret_cast<const uint16_t*>(from)));
  };
  return hn::BitCast(kFloats, hn::Or(bits(even), hn::ShiftLeft<16>(bits(odd))));
}

template <class T>
HWY_INLINE void pair_whole_rows(const T* from, int64_t from_pitch, int64_t pairs, int64_t columns, float* to,
                                int64_t to_pitch) {
  for (; pairs > 0; --pairs, from += 2 * from_pitch, to += to_pitch) {
    for_each_vector(columns, [=](auto lanes, int64_t i)
                                 HWY_ATTR { lanes.store(load_pair(lanes, from + i, from + from_pitch + i), to + i); });
  }
}

HWY_FLATTEN void pair_rows_kernel(ConstReals from, int64_t from_pitch, int64_t rows, int64_t columns, float* to,
                                  int64_t to_pitch) {
  from.is_narrow()
      ? pair_whole_rows(reinterpret_cast<const BFloat16*>(from.bytes()), from_pitch, rows / 2, columns, to, to_pitch)
      : pair_whole_rows(from.floats(), from_pitch, rows / 2, columns, to, to_pitch);
  if (rows % 2 == 0) return;
  for_each_vector(columns, [=, last = from + ((rows - 1) * from_pitch)](auto lanes, int64_t i) HWY_ATTR {
    lanes.store(paired(lanes.load(last + i), splat(0)), to + (rows / 2 * to_pitch) + i);
  });
}

HWY_FLATTEN void pair_columns_kernel(ConstReals from, int64_t from_pitch, int64_t rows, int64_t columns, float* to,
                                     int64_t to_pitch) {
  for (; rows > 0; --rows, from += from_pitch, to += to_pitch) {
    auto* values = reinterpret_cast<hwy::bfloat16_t*>(to);
    int64_t first = 0;
    for (; !from.is_narrow() && first + (2 * kLanes) <= columns; first += 2 * kLanes) {
      Whole().store(joined(Whole().load(from.floats() + first), Whole().load(from.floats() + first + kLanes)),
                    to + (first / 2));
    }
    for_each_vector(columns - first, [=](auto lanes, int64_t i) HWY_ATTR {
      lanes.store(kNarrow, hn::DemoteTo(kNarrow, lanes.load(from + first + i)), values + first + i);
    });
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
