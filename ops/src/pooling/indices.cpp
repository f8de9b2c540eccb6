// Max pooling that tells where each maximum was, and its inverse.

#include "pooling/indices.h"

#include <kiln/ops/pooling.h>

#include <algorithm>
#include <cmath>

#include "array_math.h"
#include "dispatch.h"
#include "operator.h"
#include "parallel.h"
#include "pooling/kernels.h"
#include "pooling/onnx.h"
#include "profile.h"

namespace kiln {
namespace {

using namespace autograd;

/// Moves each value of a small image to or from the place that its index names in a large one. Its inputs are the
/// values and the indices, which it checks as it goes.
struct Move final : Operator {
  enum class Way : uint8_t { Read, Write, Add };

  Move(const char* op, Way its_way, const Shape& of_large, bool planar)
      : Operator(op), way(its_way), large(of_large), is_planar(planar) {}

  Array forward(Forward& call) override {
    call.save_input(1, call.input(1));
    const auto strides = is_planar ? contiguous_strides : channels_last_strides;
    const Shape shape = way == Way::Read ? call.input(1).shape : large;
    const Array result = Array::strided(shape, strides(shape), call.input(0).dtype);
    require_room(result.storage->bytes());
    const Array values = to_strides(call.input(0), strides(call.input(0).shape));
    const Array indices = to_strides(call.input(1), strides(call.input(1).shape));
    dispatch_float(values.dtype,
                   [&]<class T> { run(values.read<T>(), indices, is_planar ? 1 : large[1], result.write<T>()); });
    return result;
  }

  template <class T>
  void run(const T* values, const Array& indices, int64_t channels, T* result) const {
    const int64_t pixels = large.slice(2, large.size()).numel();
    const int64_t count = indices.shape.slice(2, large.size()).numel() * channels;
    const int64_t images = channels == 0 ? 0 : large[0] * large[1] / channels;
    const auto* all = indices.read<int64_t>();
    parallel_for(images, kGrain / ((pixels * channels) + 1), [&](int64_t begin, int64_t end) {
      for (int64_t image = begin; image < end; ++image) {
        const int64_t* index = all + (image * count);
        const T* from = values + (image * (way == Way::Read ? pixels * channels : count));
        T* to = result + (image * (way == Way::Read ? count : pixels * channels));
        const auto each = [&, limit = pixels, size = count, width = channels](auto move) {
          for (int64_t i = 0, c = 0; i < size; ++i, c = c + 1 == width ? 0 : c + 1) {
            if (index[i] < 0 || index[i] >= limit) [[unlikely]] {
              fail("{}: index {} is outside the {} elements of a channel of shape {}", name, index[i], limit, large);
            }
            move(i, (index[i] * width) + c);
          }
        };
        if (way != Way::Read) std::fill_n(to, pixels * channels, 0);
        if (way == Way::Read) each([=](int64_t i, int64_t place) { to[i] = from[place]; });
        if (way == Way::Write) each([=](int64_t i, int64_t place) { to[place] = from[i]; });
        if (way == Way::Add) each([=](int64_t i, int64_t place) { to[place] += from[i]; });
      }
    });
  }

  /// As in PyTorch, a value that another one was written over still gets a gradient.
  void vjp(Backward& pass) const override {
    const Move back(name, way == Way::Read ? Way::Add : Way::Read, large, is_planar);
    pass.set(0, call(back, pass.tracked_grad(), pass.tracked_input(1)));
  }

  Way way;
  Shape large;
  bool is_planar;  ///< It works on contiguous images, as channels-last ones of a single channel.
};

constexpr int64_t kLongRow = 16;

/// The index of the maximum, given that so far and one more row of a window.
inline int64_t best_with_row(const float* plane, int64_t best, int64_t first, int64_t count, int64_t step) {
  if (step == 1 && count >= kLongRow) {
    float largest = plane[best];
    float nan_unless_finite = largest * 0;
#pragma omp simd reduction(max : largest) reduction(+ : nan_unless_finite)
    for (int64_t i = first; i < first + count; ++i) {
      largest = plane[i] > largest ? plane[i] : largest;
      nan_unless_finite += plane[i] * 0;
    }
    if (nan_unless_finite == 0) {
      return largest > plane[best] ? std::find(plane + first, plane + first + count, largest) - plane : best;
    }
  }
  // A mask in place of a branch, which the values would decide.
  for (int64_t i = first; count > 0; --count, i += step) {
    best ^= (best ^ i) & -(static_cast<int64_t>(plane[i] > plane[best]) | static_cast<int64_t>(std::isnan(plane[i])));
  }
  return best;
}

/// For contiguous arrays with long rows in a window, or too few channels for vectors.
void maxima_of_planes(PoolGeometry g, const float* x, float* y, int64_t* indices) {
  if (g.kernel == g.in && g.padding == Triple{} && g.dilation == Triple{1, 1, 1} && volume(g.out) == 1) {
    g.kernel = g.in = {1, 1, volume(g.in)};
  }
  std::vector<std::pair<int64_t, int64_t>> columns(g.out[2]);
  for (int64_t i = 0; i < g.out[2]; ++i) columns[i] = {g.window(2, i).start, g.window(2, i).count};
  const int64_t rows = g.out[0] * g.out[1];
  parallel_for(g.batch * g.channels * rows, kGrain * rows / volume(g.in), [&, g](int64_t begin, int64_t end) {
    for (int64_t row = begin, i = begin * g.out[2]; row < end; ++row) {
      const float* plane = x + (row / rows * volume(g.in));
      const auto depth = g.window(0, row % rows / g.out[1]);
      const auto height = g.window(1, row % g.out[1]);
      for (const auto& [start, count] : columns) {
        const int64_t corner = (((depth.start * g.in[1]) + height.start) * g.in[2]) + start;
        int64_t best = corner;
        for (int64_t d = 0; d < depth.count; ++d) {
          for (int64_t h = 0; h < height.count; ++h) {
            const int64_t below = (d * g.dilation[0] * g.in[1]) + (h * g.dilation[1]);
            best = best_with_row(plane, best, corner + (below * g.in[2]), count, g.dilation[2]);
          }
        }
        y[i] = plane[best];
        indices[i++] = best;
      }
    }
  });
}

struct IndexedMaximum final : Operator {
  IndexedMaximum(const char* op, const PoolGeometry& geometry) : Operator(op, Kind::Fast), g(geometry) {}

  Array forward(Forward& call) override {
    auto [y, indices] = run(call.take(0));
    call.save_result(1, indices);
    call.add_result(std::move(indices));
    return std::move(y);
  }

  pooling::Result run(const Array& x) {
    const bool is_fast = is_accelerated(x) && volume(g.out) > 0 && volume(g.in) <= kLargestOption;
    const int64_t row =
        volume(g.out) == 1 ? volume(g.kernel) : (g.is_adaptive && is_fast ? g.in[2] / g.out[2] : g.kernel[2]);
    is_planar = is_fast && x.is_contiguous() && (g.channels < 4 || row >= kLongRow);
    if (!is_planar) return (is_fast ? pooling::kFusedMax : pooling::kReference).forward(g, to_channels_last(x), true);
    const auto* values = x.read<float>();
    const profile::Span span({"pooling", "forward", "kiln:planes"}, x.shape);
    pooling::Result result{Array::empty(g.output_shape()), Array::empty(g.output_shape(), DType::Int64)};
    maxima_of_planes(g, values, result.y.write<float>(), result.choices.write<int64_t>());
    return result;
  }

  void vjp(Backward& pass) const override {
    pass.set(0,
             call(Move(name, Move::Way::Add, g.input_shape(), is_planar), pass.tracked_grad(), pass.tracked_result(1)));
  }

  /// Of the values alone.
  onnx::Value to_onnx(onnx::Call& c) const override { return pooling::onnx_form(c, g, c.input(0)); }

  PoolGeometry g;
  bool is_planar = false;
};

Tensor max_unpool(const char* op, int64_t rank, const Tensor& input, const Tensor& indices, const Shape& kernel_size,
                  const MaxUnpoolOptions& options) {
  const Array& x = array_of(op, input);
  const Array& places = array_of(op, indices);
  require_floating(op, x);
  require(places.dtype == DType::Int64 && places.shape == x.shape,
          "{}: the indices must be int64 of the input's shape {}, but are {} of shape {}", op, x.shape, places.dtype,
          places.shape);
  if (!has_batch(op, x.shape, rank)) {
    return max_unpool(op, rank, input.unsqueeze(0), indices.unsqueeze(0), kernel_size, options).squeeze(0);
  }
  const Triple in = per_axis(op, "the input's spatial size", x.shape.slice(2, rank + 2), rank, 1, 1);
  const Triple kernel = per_axis(op, "kernel_size", kernel_size, rank, 1, 1);
  const Triple stride = options.stride.empty() ? kernel : per_axis(op, "stride", options.stride, rank, 1, 1);
  const Triple padding = per_axis(op, "padding", options.padding, rank, 0, 0);
  const Shape& wanted = options.output_size;
  require(wanted.empty() || (wanted.size() >= rank && wanted.size() <= rank + 2),
          "{}: output_size must be a whole shape or its last {} sizes, but is {}", op, rank, wanted);
  Shape shape = x.shape;
  for (int64_t back = 1; back <= rank; ++back) {
    const size_t axis = 3 - back;
    const int64_t covered = ((in[axis] - 1) * stride[axis]) + kernel[axis] - (2 * padding[axis]);
    const int64_t size = wanted.empty() ? covered : wanted[wanted.size() - back];
    require(size > covered - stride[axis] && size < covered + stride[axis],
            "{}: size {} of output_size {} must be less than the stride, {}, away from {}", op, size, wanted,
            stride[axis], covered);
    shape[shape.size() - back] = size;
  }
  check_shape(op, shape);
  return call(Move(op, Move::Way::Write, shape, places.is_contiguous()), input, indices);
}

}  // namespace

ValuesAndIndices pooling::maximum_with_indices(const char* op, const PoolGeometry& g, Tensor input) {
  for (size_t axis = 0; axis < 3; ++axis) {
    for (int64_t position = 0; g.dilation[axis] > g.in[axis] && position < g.out[axis]; ++position) {
      require(g.window(axis, position).count > 0,
              "{}: with dilation {}, a window steps over the whole input of size {}, so its maximum has no index", op,
              last_axes(g.dilation, g.rank), last_axes(g.in, g.rank));
    }
  }
  check_shape(op, g.output_shape());
  Tensors inputs;
  inputs.push_back(std::move(input));
  Tensors results = call_for_all(IndexedMaximum(op, g), std::move(inputs));
  return {std::move(results[0]), std::move(results[1])};
}

Tensor max_unpool1d(const Tensor& input, const Tensor& indices, const IntOrList& kernel_size,
                    const MaxUnpoolOptions& options) {
  return max_unpool("max_unpool1d", 1, input, indices, kernel_size, options);
}

Tensor max_unpool2d(const Tensor& input, const Tensor& indices, const IntOrList& kernel_size,
                    const MaxUnpoolOptions& options) {
  return max_unpool("max_unpool2d", 2, input, indices, kernel_size, options);
}

Tensor max_unpool3d(const Tensor& input, const Tensor& indices, const IntOrList& kernel_size,
                    const MaxUnpoolOptions& options) {
  return max_unpool("max_unpool3d", 3, input, indices, kernel_size, options);
}

}  // namespace kiln
