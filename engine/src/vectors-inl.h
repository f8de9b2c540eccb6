// Shared by the files of vector kernels, and compiled once for each instruction set like them.

#if defined(KILN_VECTORS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KILN_VECTORS_INL_H
#undef KILN_VECTORS_INL_H
#else
#define KILN_VECTORS_INL_H
#endif

#include <hwy/highway.h>

#include <cstdint>
#include <type_traits>
#include "reals.h"

// For loops over arrays of vectors, which stay in registers only if no index is left at run time.
#define KILN_UNROLL _Pragma("GCC unroll 16")

HWY_BEFORE_NAMESPACE();
namespace kiln::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;
inline constexpr Floats kFloats;
inline constexpr int64_t kLanes = hn::MaxLanes(kFloats);
inline constexpr hn::Rebind<hwy::bfloat16_t, Floats> kNarrow;

HWY_INLINE Vector splat(float value) { return hn::Set(kFloats, value); }

/// `position`, having asked for what a loop over memory will need a little later. The CPU's own guesses come too late.
template <class T>
HWY_INLINE T* streamed(T* position) {
  constexpr uintptr_t kDistance = 4096;
  __builtin_prefetch(reinterpret_cast<const char*>(position) + kDistance, 0, 2);
  return position;
}

template <class Byte>
HWY_INLINE RealPointer<Byte> streamed(RealPointer<Byte> position) {
  streamed(position.bytes());
  return position;
}

/// To the nearest bfloat16.
HWY_INLINE Vector rounded(Vector x) {
  const hn::RebindToUnsigned<Floats> whole;
  const auto bits = hn::BitCast(whole, x);
  const auto half = hn::Add(hn::Set(whole, 0x7fff), hn::And(hn::ShiftRight<16>(bits), hn::Set(whole, 1)));
  return hn::IfThenElse(hn::IsNaN(x), x,
                        hn::BitCast(kFloats, hn::And(hn::Add(bits, half), hn::Set(whole, 0xffff0000))));
}

template <class Lanes>
HWY_INLINE Vector load_reals(Lanes lanes, ConstReals from) {
  if (!from.is_narrow()) return lanes.load(kFloats, from.floats());
  return hn::PromoteTo(kFloats, lanes.load(kNarrow, reinterpret_cast<const hwy::bfloat16_t*>(from.bytes())));
}

template <class Lanes>
HWY_INLINE void store_reals(Lanes lanes, Vector value, Reals to) {
  if (!to.is_narrow()) return lanes.store(kFloats, value, to.floats());
  lanes.store(kNarrow, hn::DemoteTo(kNarrow, value), reinterpret_cast<hwy::bfloat16_t*>(to.bytes()));
}

/// Reads and writes whole vectors.
struct Whole {
  template <class D>
  HWY_INLINE auto load(D tag, const hn::TFromD<D>* from) const {
    return hn::LoadU(tag, from);
  }
  template <class D>
  HWY_INLINE void store(D tag, hn::Vec<D> value, hn::TFromD<D>* to) const {
    hn::StoreU(value, tag, to);
  }
  HWY_INLINE Vector load(const float* from) const { return load(kFloats, from); }
  HWY_INLINE void store(Vector value, float* to) const { store(kFloats, value, to); }
  HWY_INLINE Vector load(ConstReals from) const { return load_reals(*this, from); }
  HWY_INLINE void store(Vector value, Reals to) const { store_reals(*this, value, to); }
};

/// Reads and writes the first lanes only. The others read as zero.
struct Part {
  size_t count;

  template <class D>
  HWY_INLINE auto load(D tag, const hn::TFromD<D>* from) const {
#if HWY_TARGET == HWY_AVX2
    // Here LoadN branches on the count, where one masked load does.
    if constexpr (std::is_same_v<D, Floats>) return hn::MaskedLoad(hn::FirstN(tag, count), tag, from);
#endif
    return hn::LoadN(tag, from, count);
  }
  template <class D>
  HWY_INLINE void store(D tag, hn::Vec<D> value, hn::TFromD<D>* to) const {
#if HWY_TARGET == HWY_AVX2
    // Masked stores are slow on AMD's CPUs, so this stores 4, 2 and 1 lanes.
    if constexpr (std::is_same_v<D, Floats>) {
      const hn::Half<D> half;
      auto rest = hn::LowerHalf(half, value);
      if (count == kLanes) return hn::StoreU(value, tag, to);
      if ((count & 4) != 0) {
        hn::StoreU(rest, half, to);
        rest = hn::UpperHalf(half, value);
        to += 4;
      }
      if ((count & 2) != 0) {
        const hn::Half<decltype(half)> pair;
        hn::StoreU(hn::LowerHalf(pair, rest), pair, to);
        rest = hn::ConcatUpperUpper(half, rest, rest);
        to += 2;
      }
      if ((count & 1) != 0) *to = hn::GetLane(rest);
      return;
    }
#endif
    hn::StoreN(value, tag, to, count);
  }
  HWY_INLINE Vector load(const float* from) const { return load(kFloats, from); }
  HWY_INLINE void store(Vector value, float* to) const { store(kFloats, value, to); }
  HWY_INLINE Vector load(ConstReals from) const { return load_reals(*this, from); }
  HWY_INLINE void store(Vector value, Reals to) const { store_reals(*this, value, to); }
};

/// Calls `body(lanes, index)` for each vector of [0, count), with a Whole or, at the end, a Part.
template <class Body>
HWY_INLINE void for_each_vector(int64_t count, const Body& body) {
  int64_t index = 0;
  for (; index + kLanes <= count; index += kLanes) body(Whole(), index);
  if (index < count) body(Part{static_cast<size_t>(count - index)}, index);
}

/// A clamp that lets NaN through. A bound that is NaN is none.
struct Bounds {
  Vector low;
  Vector high;

  HWY_INLINE Vector clamp(Vector x) const {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE2
    // These instructions give their second operand if either is NaN.
    return hn::Min(high, hn::Max(low, x));
#else
    const Vector raised = hn::IfThenElse(hn::Lt(x, low), low, x);
    return hn::IfThenElse(hn::Gt(raised, high), high, raised);
#endif
  }
  /// The gradient through the clamp, given its input or its output.
  HWY_INLINE Vector pass(Vector gradient, Vector x) const {
    return hn::IfThenZeroElse(hn::Or(hn::Le(x, low), hn::Ge(x, high)), gradient);
  }
};

}  // namespace kiln::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
