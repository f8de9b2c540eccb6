#include "convolution/winograd_transforms.h"

#include <utility>

#include "simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "convolution/winograd_transforms.cpp"
#include <hwy/foreach_target.h>

#include "vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::HWY_NAMESPACE {

using conv::winograd::kSpan;
using conv::winograd::Points;
using conv::winograd::Strip;

// The points are 0, a, -a, b, -b and infinity. With a * b = 1 they cost what 1 and 2 do, and round far less.
constexpr double kA = 2.0 / 3;
constexpr double kB = 3.0 / 2;

constexpr float power(double base, int exponent) {
  double result = 1;
  for (int i = 0; i < exponent; ++i) result *= base;
  return static_cast<float>(result);
}

/// One over the product of a point's distances to the other finite ones. The weights carry it.
constexpr double normalizer(int point) {
  if (point == 0 || point == kSpan - 1) return 1;
  const double own = point <= 2 ? kA : kB;
  return 1 / (2 * own * own * ((own * own) - (1 / (own * own))));
}

// The three one-dimensional transforms, from `kIn` values to `kOut`.

/// The polynomial with these coefficients, at each point.
template <int Count>
struct Evaluate {
  static constexpr int kIn = Count;
  static constexpr int kOut = kSpan;

  static HWY_INLINE void run(const Vector* in, Vector* out) {
    out[0] = in[0];
    KILN_UNROLL
    for (int pair = 0; pair < 2; ++pair) {
      const double point = pair == 0 ? kA : kB;
      Vector sums[2] = {in[0], in[1]};
      KILN_UNROLL
      for (int i = 2; i < Count; ++i) sums[i % 2] = hn::MulAdd(in[i], splat(power(point, i / 2 * 2)), sums[i % 2]);
      out[1 + (2 * pair)] = hn::MulAdd(sums[1], splat(power(point, 1)), sums[0]);
      out[2 + (2 * pair)] = hn::NegMulAdd(sums[1], splat(power(point, 1)), sums[0]);
    }
    out[kSpan - 1] = in[Count - 1];
  }
};

/// The transpose of Evaluate.
template <int Count>
struct Collect {
  static constexpr int kIn = kSpan;
  static constexpr int kOut = Count;

  static HWY_INLINE void run(const Vector* in, Vector* out) {
    const Vector of_a[2] = {hn::Add(in[1], in[2]), hn::Sub(in[1], in[2])};
    const Vector of_b[2] = {hn::Add(in[3], in[4]), hn::Sub(in[3], in[4])};
    out[0] = hn::Add(in[0], hn::Add(of_a[0], of_b[0]));
    KILN_UNROLL
    for (int i = 1; i < Count; ++i) {
      const Vector factor = splat(power(kA, i));
      const Vector rest =
          i == Count - 1 ? hn::MulAdd(of_a[i % 2], factor, in[kSpan - 1]) : hn::Mul(of_a[i % 2], factor);
      out[i] = hn::MulAdd(of_b[i % 2], splat(power(kB, i)), rest);
    }
  }
};

/// For each point, the data times the coefficients of the polynomial that is zero at all the others.
struct Interpolate {
  static constexpr int kIn = kSpan;
  static constexpr int kOut = kSpan;

  static HWY_INLINE void run(const Vector* in, Vector* out) {
    const Vector both = splat(power(kA, 2) + power(kB, 2));
    out[0] = hn::NegMulAdd(in[2], both, hn::Add(in[0], in[4]));
    KILN_UNROLL
    for (int pair = 0; pair < 2; ++pair) {
      const Vector point = splat(power(pair == 0 ? kA : kB, 1));
      const Vector other = splat(power(pair == 0 ? kB : kA, 2));
      const Vector even = hn::NegMulAdd(in[2], other, in[4]);
      const Vector odd = hn::NegMulAdd(in[1], other, in[3]);
      out[1 + (2 * pair)] = hn::MulAdd(odd, point, even);
      out[2 + (2 * pair)] = hn::NegMulAdd(odd, point, even);
    }
    out[kSpan - 1] = hn::NegMulAdd(in[3], both, hn::Add(in[1], in[5]));
  }
};

/// Runs a transform down the columns of `load(row, column)`, then along the rows into `store(row, column, value)`.
template <class Transform, class Load, class Store>
HWY_INLINE void transform_tile(const Load& load, const Store& store) {
  constexpr int kIn = Transform::kIn;
  constexpr int kOut = Transform::kOut;
  Vector half[kOut][kIn];
  Vector in[kIn];
  Vector out[kOut];
  KILN_UNROLL
  for (int column = 0; column < kIn; ++column) {
    KILN_UNROLL
    for (int row = 0; row < kIn; ++row) in[row] = load(row, column);
    Transform::run(in, out);
    KILN_UNROLL
    for (int row = 0; row < kOut; ++row) half[row][column] = out[row];
  }
  KILN_UNROLL
  for (int row = 0; row < kOut; ++row) {
    Transform::run(half[row], out);
    KILN_UNROLL
    for (int column = 0; column < kOut; ++column) store(row, column, out[column]);
  }
}

template <class Transform>
HWY_INLINE void transform_strip(int64_t side, Strip<const float> strip, int64_t tiles, Points to) {
  for (int64_t tile = 0; tile < tiles; ++tile) {
    const float* in = strip.data + (tile * side * strip.pixel_pitch);
    float* block = to.data + (tile * to.item_pitch);
    for (int64_t first = 0; first < strip.channels; first += to.block, block += to.block_pitch) {
      for (int64_t c = 0; c < to.block; c += kLanes, in += kLanes) {
        float* out = block + c;
        transform_tile<Transform>(
            [&](int row, int column)
                HWY_ATTR { return Whole().load(in + (row * strip.row_pitch) + (column * strip.pixel_pitch)); },
            [&](int /*row*/, int /*column*/, Vector value) HWY_ATTR {
              Whole().store(value, out);
              out += to.point_pitch;
            });
      }
    }
  }
}

void transform_input_kernel(int64_t size, const Strip<const float>& strip, int64_t tiles, const Points& to) {
  transform_strip<Interpolate>(kSpan + 1 - size, strip, tiles, to);
}

void transform_gradient_kernel(int64_t size, const Strip<const float>& strip, int64_t tiles, const Points& to) {
  size == 3 ? transform_strip<Evaluate<4>>(4, strip, tiles, to) : transform_strip<Evaluate<2>>(2, strip, tiles, to);
}

template <int Side>
HWY_INLINE void restore_strip(Points from, int64_t tiles, Strip<float> strip) {
  for (int64_t tile = 0; tile < tiles; ++tile) {
    const int64_t width = strip.width - (tile * Side);
    for (int64_t c = 0; c < strip.channels; c += kLanes) {
      const float* in = from.data + (tile * from.item_pitch) + c;
      float* out = strip.data + (tile * Side * strip.pixel_pitch) + c;
      // Loaded and stored transposed, which visits the points in their order.
      transform_tile<Collect<Side>>(
          [&](int /*column*/, int /*row*/) HWY_ATTR { return Whole().load(std::exchange(in, in + from.point_pitch)); },
          [&](int column, int row, Vector value) HWY_ATTR {
            if (row < strip.height && column < width)
              Whole().store(value, out + (row * strip.row_pitch) + (column * strip.pixel_pitch));
          });
    }
  }
}

void restore_output_kernel(int64_t size, const Points& from, int64_t tiles, const Strip<float>& strip) {
  size == 3 ? restore_strip<4>(from, tiles, strip) : restore_strip<2>(from, tiles, strip);
}

HWY_INLINE Vector normalized(int row, int column, Vector value) {
  return hn::Mul(value, splat(static_cast<float>(normalizer(row) * normalizer(column))));
}

template <int Size>
HWY_INLINE void transform_kernels(const float* weights, int64_t items, bool flipped, Points to) {
  constexpr int64_t kTaps = int64_t{Size} * Size;
  const int64_t step = flipped ? -to.block : to.block;
  for (int64_t item = 0; item < items; ++item) {
    for (int64_t c = 0; c < to.block; c += kLanes) {
      const float* in = weights + (((item * kTaps) + (flipped ? kTaps - 1 : 0)) * to.block) + c;
      float* out = to.data + (item * to.item_pitch) + c;
      transform_tile<Evaluate<Size>>([&](int row, int column)
                                         HWY_ATTR { return Whole().load(in + (((row * Size) + column) * step)); },
                                     [&](int row, int column, Vector value) HWY_ATTR {
                                       Whole().store(normalized(row, column, value), out);
                                       out += to.point_pitch;
                                     });
    }
  }
}

void transform_weights_kernel(int64_t size, const float* weights, int64_t items, bool flipped, const Points& to) {
  size == 3 ? transform_kernels<3>(weights, items, flipped, to) : transform_kernels<5>(weights, items, flipped, to);
}

template <int Size>
HWY_INLINE void restore_kernels(Points from, int64_t items, float* weights) {
  for (int64_t item = 0; item < items; ++item) {
    for (int64_t c = 0; c < from.block; c += kLanes) {
      const float* in = from.data + (item * from.item_pitch) + c;
      float* out = weights + (item * Size * Size * from.block) + c;
      transform_tile<Collect<Size>>(
          [&](int column, int row)
              HWY_ATTR { return normalized(row, column, Whole().load(std::exchange(in, in + from.point_pitch))); },
          [&](int column, int row, Vector value)
              HWY_ATTR { Whole().store(value, out + (((row * Size) + column) * from.block)); });
    }
  }
}

void restore_weights_kernel(int64_t size, const Points& from, int64_t items, float* weights) {
  size == 3 ? restore_kernels<3>(from, items, weights) : restore_kernels<5>(from, items, weights);
}

}  // namespace kiln::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln {

HWY_EXPORT(transform_input_kernel);
HWY_EXPORT(transform_gradient_kernel);
HWY_EXPORT(restore_output_kernel);
HWY_EXPORT(transform_weights_kernel);
HWY_EXPORT(restore_weights_kernel);

namespace conv::winograd {

void transform_input(int64_t size, const Strip<const float>& strip, int64_t tiles, const Points& to) {
  KILN_SIMD(transform_input_kernel)(size, strip, tiles, to);
}

void transform_gradient(int64_t size, const Strip<const float>& strip, int64_t tiles, const Points& to) {
  KILN_SIMD(transform_gradient_kernel)(size, strip, tiles, to);
}

void restore_output(int64_t size, const Points& from, int64_t tiles, const Strip<float>& strip) {
  KILN_SIMD(restore_output_kernel)(size, from, tiles, strip);
}

void transform_weights(int64_t size, const float* weights, int64_t items, bool flipped, const Points& to) {
  KILN_SIMD(transform_weights_kernel)(size, weights, items, flipped, to);
}

void restore_weights(int64_t size, const Points& from, int64_t items, float* weights) {
  KILN_SIMD(restore_weights_kernel)(size, from, items, weights);
}

}  // namespace conv::winograd
}  // namespace kiln
#endif
