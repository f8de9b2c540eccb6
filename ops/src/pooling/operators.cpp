#include <kiln/ops/pooling.h>

#include "array_math.h"
#include "fusion/chain.h"
#include "kernels/choice.h"
#include "kernels/scan.h"
#include "pooling/kernels.h"
#include "recorder.h"
#include "reference_check.h"

namespace kiln {
namespace {

using Kind = PoolGeometry::Kind;

/// oneDNN makes one sum of a window, and our kernel one of each of its columns.
const pooling::Kernel& choose_average(const PoolGeometry& g) {
  const auto side = [&](size_t axis) {
    return std::min(g.in[axis], g.kind == Kind::Adaptive ? (g.in[axis] / g.out[axis]) + 2 : g.kernel[axis]);
  };
  if (std::max(side(0) * side(1), side(2)) > kMostFloat32Terms) return pooling::kReference;
  const bool is_short = side(0) * side(1) * side(2) <= kMostFloat32Terms;
  return is_short && pooling::onednn_has(g) && (g.channels >= 16 || prefers_onednn()) ? pooling::kOneDnn
                                                                                      : pooling::kAverage;
}

const pooling::Kernel& choose(const PoolGeometry& g, const Array& x) {
  if (!is_accelerated(x) || volume(g.out) == 0) return pooling::kReference;
  if (g.kind != Kind::Max) return choose_average(g);
  const bool fits = g.kernel[0] * g.kernel[1] <= pooling::kMostTaps / g.kernel[2];
  if (fits && fusion::affine_recipe(x).epilogue.scale.defined()) return pooling::kFusedMax;
  if ((prefers_onednn() ? pooling::onednn_has(g) : pooling::onednn_is_fast(g)) && all_finite(x))
    return pooling::kOneDnn;
  return fits ? pooling::kFusedMax : pooling::kReference;
}

/// The maximum after an int8 layer waits for its consumer, since it can be taken of the bytes that another one wants.
Array deferred_max(const PoolGeometry& g, Array x) {
  const auto forward = [g](const fusion::Inputs& in, const fusion::Epilogue& epilogue) {
    const bool as_codes =
        epilogue.codes && epilogue.last_stage() == fusion::Stage::Source && !fusion::codes_behind(in[0]);
    if (as_codes) return pooling::kOneDnn.forward(g, fusion::codes_of(in[0], *epilogue.codes).values, false).y;
    return fusion::apply(epilogue, choose(g, in[0]).forward(g, in[0], false).y);
  };
  const Shape shape = g.output_shape();
  return fusion::defer(shape, channels_last_strides(shape), {std::move(x)}, forward, fusion::Origin::Int8Pooling);
}

/// `describe` completes a geometry that has the input's sizes.
Tensor pool(const char* op, int64_t rank, Tensor input, FunctionRef<void(PoolGeometry&)> describe) {
  if (!has_batch(op, array_of(op, input).shape, rank)) return pool(op, rank, input.unsqueeze(0), describe).squeeze(0);
  if (reference_check::applies(input)) {
    return reference_check::run(op, {input}, [&](const auto& x) { return pool(op, rank, x[0], describe); });
  }
  autograd::Recorder record(op, {&input});
  Array x = take(op, std::move(input));
  require_floating(op, x);
  PoolGeometry g{.rank = rank,
                 .batch = x.shape[0],
                 .channels = x.shape[1],
                 .in = per_axis(op, "the input's spatial size", x.shape.slice(2, rank + 2), rank, 1, 1)};
  require(g.channels > 0, "{}: the input must have channels, but has shape {}", op, x.shape);
  describe(g);
  x = to_channels_last(x);
  if (g.kind == Kind::Max && !record.active() && x.is_disposable() && pooling::onednn_is_fast(g) &&
      fusion::origin_of(x) == fusion::Origin::Int8Layer) {
    return wrap(deferred_max(g, std::move(x)));
  }
  const pooling::Kernel* kernel = &choose(g, x);
  auto [y, choices] = kernel->forward(g, x, record.active());
  if (record.active()) record.save({choices, fusion::is_cheap_to_read(x) ? fusion::snapshot(x) : Array()});
  return record.finish(std::move(y), [g, kernel](autograd::Backward& pass) {
    pass.set(0, kernel->backward(g, to_channels_last(pass.grad()), pass.saved(0), pass.saved(1)));
  });
}

void slide(const char* op, PoolGeometry& g, const Shape& kernel, const Shape& stride, const Shape& padding,
           bool ceil_mode) {
  g.kernel = per_axis(op, "kernel_size", kernel, g.rank, 1, 1);
  g.stride = stride.empty() ? g.kernel : per_axis(op, "stride", stride, g.rank, 1, 1);
  g.padding = per_axis(op, "padding", padding, g.rank, 0, 0);
  for (size_t axis = 0; axis < 3; ++axis) {
    require(g.padding[axis] <= g.kernel[axis] / 2,
            "{}: padding must be at most half of kernel_size, but they are {} and {}", op, padding, kernel);
    const int64_t room = g.in[axis] + (2 * g.padding[axis]) - g.reach(axis) + (ceil_mode ? g.stride[axis] - 1 : 0);
    require(room >= 0, "{}: a kernel of size {} does not fit in an input of size {} with padding {}", op, kernel,
            last_axes(g.in, g.rank), padding);
    g.out[axis] = (room / g.stride[axis]) + 1;
    // No window starts in the padding after the input.
    if (ceil_mode && (g.out[axis] - 1) * g.stride[axis] >= g.in[axis] + g.padding[axis]) --g.out[axis];
  }
}

Tensor max_pool(const char* op, int64_t rank, Tensor input, const Shape& kernel, const MaxPoolOptions& options) {
  return pool(op, rank, std::move(input), [&](PoolGeometry& g) {
    g.kind = Kind::Max;
    g.dilation = per_axis(op, "dilation", options.dilation, rank, 1, 1);
    slide(op, g, kernel, options.stride, options.padding, options.ceil_mode);
  });
}

Tensor avg_pool(const char* op, int64_t rank, Tensor input, const Shape& kernel, const AvgPoolOptions& options) {
  return pool(op, rank, std::move(input), [&](PoolGeometry& g) {
    slide(op, g, kernel, options.stride, options.padding, options.ceil_mode);
    g.kind = options.count_include_pad && g.padding != Triple{} ? Kind::AverageWithPadding : Kind::Average;
  });
}

Tensor adaptive_avg_pool(const char* op, int64_t rank, Tensor input, const Shape& output_size) {
  if (input.dim() == rank + 2 && input.size(1) == 0) {
    const Shape sizes = input.shape().slice(2, rank + 2);
    const Tensor none = adaptive_avg_pool(op, rank, input.reshape(join({0, 1}, sizes)), output_size);
    return none.reshape(join({input.size(0), 0}, none.shape().slice(2, rank + 2)));
  }
  return pool(op, rank, std::move(input), [&](PoolGeometry& g) {
    g.out = per_axis(op, "output_size", output_size, rank, 0, 1);
    g.kind = Kind::Adaptive;
    for (size_t axis = 0; axis < 3; ++axis) {
      if (g.out[axis] == 0 || g.in[axis] % g.out[axis] != 0) return;
    }
    g.kind = Kind::Average;
    for (size_t axis = 0; axis < 3; ++axis) g.kernel[axis] = g.stride[axis] = g.in[axis] / g.out[axis];
  });
}

}  // namespace

Tensor max_pool1d(Tensor input, const IntOrList& kernel_size, const MaxPoolOptions& options) {
  return max_pool("max_pool1d", 1, std::move(input), kernel_size, options);
}

Tensor max_pool2d(Tensor input, const IntOrList& kernel_size, const MaxPoolOptions& options) {
  return max_pool("max_pool2d", 2, std::move(input), kernel_size, options);
}

Tensor max_pool3d(Tensor input, const IntOrList& kernel_size, const MaxPoolOptions& options) {
  return max_pool("max_pool3d", 3, std::move(input), kernel_size, options);
}

Tensor avg_pool1d(Tensor input, const IntOrList& kernel_size, const AvgPoolOptions& options) {
  return avg_pool("avg_pool1d", 1, std::move(input), kernel_size, options);
}

Tensor avg_pool2d(Tensor input, const IntOrList& kernel_size, const AvgPoolOptions& options) {
  return avg_pool("avg_pool2d", 2, std::move(input), kernel_size, options);
}

Tensor avg_pool3d(Tensor input, const IntOrList& kernel_size, const AvgPoolOptions& options) {
  return avg_pool("avg_pool3d", 3, std::move(input), kernel_size, options);
}

Tensor adaptive_avg_pool1d(Tensor input, const IntOrList& output_size) {
  return adaptive_avg_pool("adaptive_avg_pool1d", 1, std::move(input), output_size);
}

Tensor adaptive_avg_pool2d(Tensor input, const IntOrList& output_size) {
  return adaptive_avg_pool("adaptive_avg_pool2d", 2, std::move(input), output_size);
}

Tensor adaptive_avg_pool3d(Tensor input, const IntOrList& output_size) {
  return adaptive_avg_pool("adaptive_avg_pool3d", 3, std::move(input), output_size);
}

}  // namespace kiln
