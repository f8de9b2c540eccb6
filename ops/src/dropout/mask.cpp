#include "dropout/mask.h"

#include "array_math.h"
#include "elementwise/deferred.h"
#include "elementwise/scramble.h"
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
    // A product, so that a dropped NaN stays NaN, as in PyTorch.
    out[i] = in[i] * (elementwise::scrambled(counter, key.second) < key.threshold ? 0 : scale);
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

Array DropoutMask::deferred(const Array& array) const {
  // An element's position is that of its row in memory plus its own in that row.
  constexpr int64_t kShortest = 16;
  const int64_t axis = innermost_axis(array);
  const int64_t width = array.shape[axis];
  if (width < kShortest || array.numel() < kShortest * width) return {};
  const Shape steps = contiguous_strides(array.shape);
  const auto positions_along = [&](const Shape& shape, uint32_t first) {
    Array positions = Array::empty(shape);
    auto* out = positions.write<float>();
    const Array in_whole{.shape = shape, .strides = steps};
    for_each_run(std::array<const Array*, 2>{&positions, &in_whole}, [&](const Run& run) {
      for (int64_t i = 0; i < run.length; ++i)
        out[run.start[0] + (i * run.step[0])] =
            std::bit_cast<float>(static_cast<uint32_t>(first + run.start[1] + (i * run.step[1])));
    });
    return positions;
  };
  Shape of_rows = array.shape;
  Shape of_row = Shape::filled(array.rank(), 1);
  std::swap(of_rows[axis], of_row[axis]);
  const std::array parts{positions_along(of_rows, key_.first), positions_along(of_row, 0),
                         positions_along({}, key_.second)};
  using elementwise::X;
  const auto& program = elementwise::compiled([](X x, X row, X column, X key, X threshold, X scale) {
    return x * where(elementwise::Expr(elementwise::Op::Scramble, row, column, key) < threshold, 0, scale);
  });
  const std::array<elementwise::Argument, 6> inputs{
      array, parts[0], parts[1], parts[2], elementwise::in_order(key_.threshold), key_.scale};
  return elementwise::defer({"dropout", "", "kiln"}, program, inputs, Array::like(array));
}

Array DropoutMask::apply(Array array) const {
  array = to_dense(array);
  if (is_real(array.dtype) && elementwise::is_worth_deferring(array.shape)) {
    if (Array result = deferred(array); result.defined()) return result;
  }
  if (array.dtype == DType::BFloat16) return to_dtype(apply(widened(array)), array.dtype);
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
