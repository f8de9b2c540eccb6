#include <kiln/ops/arithmetic.h>
#include <kiln/ops/creation.h>
#include <kiln/ops/pooling.h>

#include "array_math.h"
#include "fusion/chain.h"
#include "indexing/scatter.h"
#include "kernels/choice.h"
#include "kernels/scan.h"
#include "linear_map.h"
#include "pooling/indices.h"
#include "pooling/kernels.h"
#include "pooling/onnx.h"
#include "quantized/activations.h"

namespace kiln {
namespace {

using autograd::Backward;
using autograd::Forward;
using Kind = PoolGeometry::Kind;

/// oneDNN makes one sum of a window, and our kernel one of each of its columns.
const pooling::Kernel& choose_average(const PoolGeometry& g) {
  const auto side = [&](size_t axis) {
    return std::min(g.in[axis], g.is_adaptive ? (g.in[axis] / g.out[axis]) + 2 : g.kernel[axis]);
  };
  if (std::max(side(0) * side(1), side(2)) > kMostFloat32Terms) return pooling::kReference;
  const bool is_short = side(0) * side(1) * side(2) <= kMostFloat32Terms;
  return is_short && pooling::onednn_has(g) && (g.channels >= 16 || prefers_onednn()) ? pooling::kOneDnn
                                                                                      : pooling::kAverage;
}

bool has_few_taps(const PoolGeometry& g) { return g.kernel[0] * g.kernel[1] <= pooling::kMostTaps / g.kernel[2]; }

/// Only Kiln's own kernels read bfloat16.
bool has_narrow_kernel(const PoolGeometry& g, const Array& x) {
  if (!is_accelerated(x) || prefers_onednn() || volume(g.out) == 0) return false;
  return g.kind == Kind::Max ? has_few_taps(g) : !g.is_adaptive && &choose_average(g) != &pooling::kReference;
}

const pooling::Kernel& choose(const PoolGeometry& g, const Array& x) {
  if (x.dtype == DType::BFloat16) return g.kind == Kind::Max ? pooling::kFusedMax : pooling::kAverage;
  if (!is_accelerated(x) || volume(g.out) == 0) return pooling::kReference;
  if (g.kind != Kind::Max) return choose_average(g);
  const bool fits = has_few_taps(g);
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
    if (as_codes) return pooling::kOneDnn.forward(g, quantized::codes_of(in[0], *epilogue.codes).values, false).y;
    return fusion::apply(epilogue, choose(g, in[0]).forward(g, in[0], false).y);
  };
  const Shape shape = g.output_shape();
  return fusion::defer(shape, channels_last_strides(shape), DType::Float32, {std::move(x)}, forward,
                       fusion::Origin::Int8Pooling);
}

struct Average {
  bool takes_bfloat16(const Array& x) const { return has_narrow_kernel(g, x); }
  Array apply(const Array& given) const {
    const Array x = to_channels_last(given);
    return choose(g, x).forward(g, x, is_grad_enabled()).y;
  }
  Array transposed(const Array& dy, const Shape& /*input*/) const {
    return choose(g, dy).backward(g, to_channels_last(dy), {}, {});
  }
  onnx::Value to_onnx(onnx::Call& c) const { return pooling::onnx_form(c, g, c.input(0)); }

  PoolGeometry g;
};

struct Maximum final : autograd::Operator {
  Maximum(const char* op, const PoolGeometry& geometry) : Operator(op, Kind::Fast), g(geometry) {}

  bool takes_bfloat16(size_t /*index*/, const Array& x) const override { return has_narrow_kernel(g, x); }

  Array forward(Forward& call) override {
    Array x = to_channels_last(call.take(0));
    if (!call.records() && x.is_disposable() && pooling::onednn_is_fast(g) &&
        fusion::origin_of(x) == fusion::Origin::Int8Layer) {
      return deferred_max(g, std::move(x));
    }
    kernel = &choose(g, x);
    auto [y, choices] = kernel->forward(g, x, call.records());
    call.save_extra(0, choices);
    if (call.records() && fusion::is_cheap_to_read(x)) call.save_extra(1, fusion::snapshot(x));
    return std::move(y);
  }

  void backward(Backward& pass) const override {
    pass.set(0, kernel->backward(g, to_channels_last(pass.grad()), pass.extra(0), pass.extra(1)));
  }

  void vjp(Backward& pass) const override {
    const auto in_rows = [&](const Tensor& tensor) { return tensor.reshape({g.batch, g.channels, volume(g.out)}); };
    const Tensor positions = in_rows(chosen_positions(pass.extra(0), widened(pass.grad().dtype)));
    const Tensor dy = where(positions >= 0, in_rows(pass.tracked_grad()), 0);
    pass.set(
        0,
        scatter_into_zeros(dy, 2, clamp(positions, 0), {g.batch, g.channels, volume(g.in)}).reshape(g.input_shape()));
  }

  onnx::Value to_onnx(onnx::Call& c) const override { return pooling::onnx_form(c, g, c.input(0)); }

  /// Where in its image each maximum lies, or -1. Each kernel keeps that in a form of its own, which its backward pass
  /// reveals for any set of windows that do not overlap.
  Tensor chosen_positions(const Array& choices, DType dtype) const {
    const Tensor numbers = arange(1, volume(g.in) + 1)
                               .to(volume(g.in) < 1 << 24 ? dtype : DType::Float64)
                               .reshape(last_axes(g.in, g.rank));
    const Tensor found = wrap(Array::channels_last(g.output_shape(), numbers.dtype()));
    Triple sets;
    for (size_t axis = 0; axis < 3; ++axis) sets[axis] = std::min(ceil_div(g.reach(axis), g.stride[axis]), g.out[axis]);
    for (int64_t set = 0; set < volume(sets); ++set) {
      const auto windows_of = [&](Tensor all) {
        const Shape first = index_of(set, last_axes(sets, g.rank));
        for (int64_t i = 0; i < g.rank; ++i) all = all.slice(i + 2, first[i], INT64_MAX, sets[3 - g.rank + i]);
        return all;
      };
      const Array ones = Array::channels_last(g.output_shape(), dtype);
      fill(ones, 0);
      windows_of(wrap(ones)).fill_(1);
      const Tensor marks = wrap(kernel->backward(g, ones, choices, {})) * numbers;
      windows_of(found).copy_(windows_of(call(Maximum(name, g), marks)));
    }
    return clamp(found, 0).to(DType::Int64) - 1;
  }

  PoolGeometry g;
  const pooling::Kernel* kernel = nullptr;
};

/// `describe` completes a geometry that has the input's sizes. There are indices only if that asks for them.
ValuesAndIndices pool(const char* op, int64_t rank, Tensor input, FunctionRef<void(PoolGeometry&)> describe) {
  const Array& x = array_of(op, input);
  if (!has_batch(op, x.shape, rank)) {
    const auto [values, indices] = pool(op, rank, input.unsqueeze(0), describe);
    return {values.squeeze(0), indices.defined() ? indices.squeeze(0) : indices};
  }
  require_floating(op, x);
  PoolGeometry g{.rank = rank,
                 .batch = x.shape[0],
                 .channels = x.shape[1],
                 .in = per_axis(op, "the input's spatial size", x.shape.slice(2, rank + 2), rank, 1, 1)};
  require(g.channels > 0, "{}: the input must have channels, but has shape {}", op, x.shape);
  describe(g);
  if (g.gives_indices) return pooling::maximum_with_indices(op, g, std::move(input));
  if (g.kind == Kind::Max) return {call(Maximum(op, g), std::move(input))};
  return {call(autograd::Linear(op, Average{g}, autograd::Operator::Kind::Fast), std::move(input))};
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

/// Windows that tile the input are ordinary ones.
void adapt(const char* op, PoolGeometry& g, const Shape& output_size) {
  g.out = per_axis(op, "output_size", output_size, g.rank, 0, 1);
  for (size_t axis = 0; axis < 3; ++axis) g.is_adaptive |= g.out[axis] == 0 || g.in[axis] % g.out[axis] != 0;
  if (g.is_adaptive) return;
  for (size_t axis = 0; axis < 3; ++axis) g.kernel[axis] = g.stride[axis] = g.in[axis] / g.out[axis];
}

ValuesAndIndices max_pool(const char* op, int64_t rank, Tensor input, const Shape& kernel,
                          const MaxPoolOptions& options, bool with_indices) {
  return pool(op, rank, std::move(input), [&](PoolGeometry& g) {
    g.kind = Kind::Max;
    g.gives_indices = with_indices;
    g.dilation = per_axis(op, "dilation", options.dilation, rank, 1, 1);
    slide(op, g, kernel, options.stride, options.padding, options.ceil_mode);
  });
}

Tensor avg_pool(const char* op, int64_t rank, Tensor input, const Shape& kernel, const AvgPoolOptions& options) {
  require(options.divisor_override != 0, "{}: divisor_override must not be 0", op);
  const auto describe = [&](PoolGeometry& g) {
    slide(op, g, kernel, options.stride, options.padding, options.ceil_mode);
    g.kind = options.count_include_pad && g.padding != Triple{} ? Kind::AverageWithPadding : Kind::Average;
    g.divisor_override = options.divisor_override.value_or(0);
  };
  return pool(op, rank, std::move(input), describe).values;
}

ValuesAndIndices adaptive_max_pool(const char* op, int64_t rank, Tensor input, const Shape& output_size,
                                   bool with_indices) {
  const bool is_contiguous = array_of(op, input).is_contiguous();
  return pool(op, rank, std::move(input), [&](PoolGeometry& g) {
    g.kind = Kind::Max;
    adapt(op, g, output_size);
    // The kernels that give indices take windows of any size, and contiguous images as they are.
    const bool are_faster = is_contiguous || volume(g.kernel) > pooling::kMostTaps;
    g.gives_indices = with_indices || g.is_adaptive || (are_faster && !prefers_onednn());
  });
}

Tensor adaptive_avg_pool(const char* op, int64_t rank, Tensor input, const Shape& output_size) {
  if (input.dim() == rank + 2 && input.size(1) == 0) {
    const Shape sizes = input.shape().slice(2, rank + 2);
    const Tensor none = adaptive_avg_pool(op, rank, input.reshape(join({0, 1}, sizes)), output_size);
    return none.reshape(join({input.size(0), 0}, none.shape().slice(2, rank + 2)));
  }
  const auto describe = [&](PoolGeometry& g) {
    g.kind = Kind::Average;
    adapt(op, g, output_size);
  };
  return pool(op, rank, std::move(input), describe).values;
}

}  // namespace

Tensor max_pool1d(Tensor input, const IntOrList& kernel_size, const MaxPoolOptions& options) {
  return max_pool("max_pool1d", 1, std::move(input), kernel_size, options, false).values;
}

Tensor max_pool2d(Tensor input, const IntOrList& kernel_size, const MaxPoolOptions& options) {
  return max_pool("max_pool2d", 2, std::move(input), kernel_size, options, false).values;
}

Tensor max_pool3d(Tensor input, const IntOrList& kernel_size, const MaxPoolOptions& options) {
  return max_pool("max_pool3d", 3, std::move(input), kernel_size, options, false).values;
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

Tensor adaptive_max_pool1d(Tensor input, const IntOrList& output_size) {
  return adaptive_max_pool("adaptive_max_pool1d", 1, std::move(input), output_size, false).values;
}

Tensor adaptive_max_pool2d(Tensor input, const IntOrList& output_size) {
  return adaptive_max_pool("adaptive_max_pool2d", 2, std::move(input), output_size, false).values;
}

Tensor adaptive_max_pool3d(Tensor input, const IntOrList& output_size) {
  return adaptive_max_pool("adaptive_max_pool3d", 3, std::move(input), output_size, false).values;
}

ValuesAndIndices max_pool1d_with_indices(Tensor input, const IntOrList& kernel_size, const MaxPoolOptions& options) {
  return max_pool("max_pool1d", 1, std::move(input), kernel_size, options, true);
}

ValuesAndIndices max_pool2d_with_indices(Tensor input, const IntOrList& kernel_size, const MaxPoolOptions& options) {
  return max_pool("max_pool2d", 2, std::move(input), kernel_size, options, true);
}

ValuesAndIndices max_pool3d_with_indices(Tensor input, const IntOrList& kernel_size, const MaxPoolOptions& options) {
  return max_pool("max_pool3d", 3, std::move(input), kernel_size, options, true);
}

ValuesAndIndices adaptive_max_pool1d_with_indices(Tensor input, const IntOrList& output_size) {
  return adaptive_max_pool("adaptive_max_pool1d", 1, std::move(input), output_size, true);
}

ValuesAndIndices adaptive_max_pool2d_with_indices(Tensor input, const IntOrList& output_size) {
  return adaptive_max_pool("adaptive_max_pool2d", 2, std::move(input), output_size, true);
}

ValuesAndIndices adaptive_max_pool3d_with_indices(Tensor input, const IntOrList& output_size) {
  return adaptive_max_pool("adaptive_max_pool3d", 3, std::move(input), output_size, true);
}

}  // namespace kiln
