#include <cmath>
#include <limits>

#include "array_math.h"
#include "dispatch.h"
#include "kernels/eigen_maps.h"
#include "parallel.h"
#include "pooling/kernels.h"
#include "profile.h"

namespace kiln::pooling {
namespace {

/// Calls `visit(output pixel, input pixel, the window's divisor)` for each window in turn, with images in parallel.
void for_each_tap(const PoolGeometry& g, FunctionRef<void(int64_t, int64_t, int64_t)> visit) {
  parallel_for(g.batch, 1, [&](int64_t begin, int64_t end) {
    for (int64_t pixel = begin * volume(g.out); pixel < end * volume(g.out); ++pixel) {
      const int64_t image = pixel / volume(g.out);
      const auto depth = g.window(0, pixel / (g.out[1] * g.out[2]) % g.out[0]);
      const auto height = g.window(1, pixel / g.out[2] % g.out[1]);
      const auto width = g.window(2, pixel % g.out[2]);
      for (int64_t tap = 0; tap < depth.count * height.count * width.count; ++tap) {
        const int64_t d = depth.start + (tap / (height.count * width.count) * g.dilation[0]);
        const int64_t h = height.start + (tap / width.count % height.count * g.dilation[1]);
        const int64_t w = width.start + (tap % width.count * g.dilation[2]);
        visit(pixel, (((((image * g.in[0]) + d) * g.in[1]) + h) * g.in[2]) + w,
              depth.divisor * height.divisor * width.divisor);
      }
    }
  });
}

Result forward(const PoolGeometry& g, const Array& x, bool /*for_backward*/) {
  x.materialize();
  const profile::Span span({"pooling", "forward", "eigen"}, x.shape);
  Result result{Array::channels_last(g.output_shape(), x.dtype)};
  dispatch_float(x.dtype, [&]<class T> {
    const auto in = rows_of<T>(x, g.channels);
    auto out = writable_rows_of<T>(result.y, g.channels);
    if (g.kind != PoolGeometry::Kind::Max) {
      const Array wide = Array::like(result.y, DType::Float64);
      auto sums = writable_rows_of<double>(wide, g.channels);
      sums.setZero();
      for_each_tap(g, [&](int64_t pixel, int64_t source, int64_t divisor) {
        sums.row(pixel) += in.row(source).template cast<double>() / static_cast<double>(divisor);
      });
      out = sums.template cast<T>();
      return;
    }
    result.choices = Array::like(result.y, DType::Int64);
    auto choices = writable_rows_of<int64_t>(result.choices, g.channels);
    choices.setConstant(-1);
    out.setConstant(-std::numeric_limits<T>::infinity());
    for_each_tap(g, [&](int64_t pixel, int64_t source, int64_t /*divisor*/) {
      for (int64_t c = 0; c < g.channels; ++c) {
        if (in(source, c) <= out(pixel, c) && choices(pixel, c) >= 0) continue;
        if (std::isnan(out(pixel, c)) && !std::isnan(in(source, c))) continue;
        out(pixel, c) = in(source, c);
        choices(pixel, c) = source % volume(g.in);
      }
    });
  });
  return result;
}

Array backward(const PoolGeometry& g, const Array& dy, const Array& choices, const Array& /*x*/) {
  const profile::Span span({"pooling", "backward", "eigen"}, dy.shape);
  Array dx = Array::channels_last(g.input_shape(), dy.dtype);
  dispatch_float(dy.dtype, [&]<class T> {
    const auto in = rows_of<T>(dy, g.channels);
    auto out = writable_rows_of<T>(dx, g.channels);
    out.setZero();
    if (g.kind != PoolGeometry::Kind::Max) {
      for_each_tap(g,
                   [&](int64_t pixel, int64_t source, int64_t divisor) { out.row(source) += in.row(pixel) / divisor; });
      return;
    }
    const auto chosen = rows_of<int64_t>(choices, g.channels);
    for_each_tap(g, [&](int64_t pixel, int64_t source, int64_t /*divisor*/) {
      out.row(source) += (chosen.row(pixel) == source % volume(g.in)).select(in.row(pixel), T{0});
    });
  });
  return dx;
}

}  // namespace

const Kernel kReference{forward, backward};

}  // namespace kiln::pooling
