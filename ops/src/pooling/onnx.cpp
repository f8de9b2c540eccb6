#include "pooling/onnx.h"

#include "resize/axis_map.h"

namespace kiln::pooling {
namespace {

/// Runtimes disagree with PyTorch, and with each other, about windows that overhang the padding.
bool is_regular(const PoolGeometry& g) {
  for (size_t axis = 0; axis < 3; ++axis) {
    if (g.padding_after(axis) > g.padding[axis]) return false;
  }
  return !g.is_adaptive && g.divisor_override == 0;
}

onnx::Value axis_by_axis(onnx::Builder& builder, const PoolGeometry& g, onnx::Value x) {
  for (int64_t axis = 3 - g.rank; axis < 3; ++axis) {
    int64_t most = 2;
    for (int64_t position = 0; position < g.out[axis]; ++position)
      most = std::max(most, g.window(axis, position).count);
    const auto rule = [&](int64_t position, std::span<AxisMap::Term> terms) {
      const PoolGeometry::Window window = g.window(axis, position);
      // Spare terms share the last element's weight.
      for (int64_t i = 0; i < most; ++i) {
        const int64_t shares = i < window.count - 1 ? 1 : most - window.count + 1;
        terms[i] = {window.start + (std::min(i, window.count - 1) * g.dilation[axis]),
                    1 / static_cast<double>(shares * window.divisor)};
      }
    };
    const AxisMap map{axis + g.rank - 1, g.in[axis], g.out[axis], most, rule};
    x = map.to_onnx(builder, x, g.rank + 2, g.kind == PoolGeometry::Kind::Max);
  }
  return x;
}

}  // namespace

onnx::Value onnx_form(onnx::Builder& builder, const PoolGeometry& g, onnx::Value x) {
  for (size_t axis = 0; axis < 3; ++axis) {
    for (int64_t position = 0; position < g.out[axis]; ++position) {
      if (g.window(axis, position).count == 0) return {};
    }
  }
  if (!is_regular(g)) return axis_by_axis(builder, g, x);
  const bool is_max = g.kind == PoolGeometry::Kind::Max;
  if (g.kernel == g.in && g.padding == Triple{})
    return builder.node(is_max ? "GlobalMaxPool" : "GlobalAveragePool", {x});
  const Shape padding = last_axes(g.padding, g.rank);
  return builder.node(
      is_max ? "MaxPool" : "AveragePool", {x},
      {{"kernel_shape", last_axes(g.kernel, g.rank)},
       {"strides", last_axes(g.stride, g.rank)},
       {"pads", join(padding, padding)},
       is_max ? onnx::Attribute("dilations", last_axes(g.dilation, g.rank))
              : onnx::Attribute("count_include_pad", g.kind == PoolGeometry::Kind::AverageWithPadding)});
}

}  // namespace kiln::pooling
