#include "convolution/geometry.h"

namespace kiln {
namespace {

/// Fills in everything but the padding and the output's size.
ConvGeometry checked_geometry(const char* op, int64_t rank, bool transposed, const Shape& x, const Shape& weight,
                              const Shape& stride, const Shape& dilation, int64_t groups) {
  require(weight.size() == rank + 2, "{}: weight must have {} dimensions, but has shape {}", op, rank + 2, weight);
  require(groups >= 1 && groups <= kLargestOption && weight[0] % groups == 0,
          "{}: groups must be positive and divide the first size of weight, but is {} for shape {}", op, groups,
          weight);
  const int64_t in_channels = transposed ? weight[0] : weight[1] * groups;
  require(x[1] == in_channels,
          "{}: weight of shape {} with groups = {} needs {} input channels, but the input has {} (shape {})", op,
          weight, groups, in_channels, x[1], x);
  return {.rank = rank,
          .transposed = transposed,
          .batch = x[0],
          .groups = groups,
          .in_channels = in_channels,
          .out_channels = transposed ? weight[1] * groups : weight[0],
          .in = per_axis(op, "the input's spatial size", x.slice(2, rank + 2), rank, x[0] == 0 ? 0 : 1, 1),
          .kernel = per_axis(op, "the kernel size", weight.slice(2, rank + 2), rank, 1, 1),
          .stride = per_axis(op, "stride", stride, rank, 1, 1),
          .dilation = per_axis(op, "dilation", dilation, rank, 1, 1)};
}

}  // namespace

ConvGeometry convolution_geometry(const char* op, int64_t rank, const Shape& x, const Shape& weight,
                                  const ConvOptions& options) {
  ConvGeometry g = checked_geometry(op, rank, false, x, weight, options.stride, options.dilation, options.groups);
  g.padding = per_axis(op, "padding", options.padding.amounts(), rank, 0, 0);
  for (size_t axis = 0; axis < 3; ++axis) {
    if (options.padding.is_same()) {
      require(g.stride[axis] == 1, R"({}: padding "same" needs a stride of 1, but it is {})", op, options.stride);
      g.padding[axis] = (g.reach(axis) - 1) / 2;
      g.out[axis] = g.in[axis];
      continue;
    }
    const int64_t room = g.in[axis] + (2 * g.padding[axis]) - g.reach(axis);
    require(room >= 0, "{}: a kernel of size {} with dilation {} does not fit in an input of size {} with padding {}",
            op, last_axes(g.kernel, rank), options.dilation, last_axes(g.in, rank), options.padding.amounts());
    g.out[axis] = (room / g.stride[axis]) + 1;
  }
  return g;
}

ConvGeometry deconvolution_geometry(const char* op, int64_t rank, const Shape& x, const Shape& weight,
                                    const ConvTransposeOptions& options) {
  ConvGeometry g = checked_geometry(op, rank, true, x, weight, options.stride, options.dilation, options.groups);
  g.padding = per_axis(op, "padding", options.padding, rank, 0, 0);
  const Triple extra = per_axis(op, "output_padding", options.output_padding, rank, 0, 0);
  for (size_t axis = 0; axis < 3; ++axis) {
    require(extra[axis] < std::max(g.stride[axis], g.dilation[axis]),
            "{}: output_padding must be smaller than stride or dilation, but they are {}, {} and {}", op,
            options.output_padding, options.stride, options.dilation);
    g.out[axis] = ((g.in[axis] - 1) * g.stride[axis]) + g.reach(axis) + extra[axis] - (2 * g.padding[axis]);
    require(g.out[axis] > 0, "{}: padding {} leaves no output from an input of size {} and a kernel of size {}", op,
            options.padding, last_axes(g.in, rank), last_axes(g.kernel, rank));
    // The kernels want every whole stride of the output to have its input.
    g.in[axis] += std::max<int64_t>(-g.padding_after(axis), 0) / g.stride[axis];
  }
  return g;
}

}  // namespace kiln
