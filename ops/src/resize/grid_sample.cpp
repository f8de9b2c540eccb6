#include <kiln/ops/arithmetic.h>
#include <kiln/ops/creation.h>
#include <kiln/ops/join.h>
#include <kiln/ops/matmul.h>
#include <kiln/ops/reduction.h>
#include <kiln/ops/resize.h>

#include <algorithm>

#include "array_math.h"
#include "kernels/in_float32.h"
#include "operator.h"
#include "resize/grid_kernels.h"

namespace kiln {
namespace {

using namespace autograd;
using grid::Pass;

constexpr const char* kOp = "grid_sample";

/// Samples an image at a grid or, transposed, adds samples into an image. It is linear in those, its first input. Its
/// derivative along the grid is the same with the slopes of the weights, so every order runs on the same kernels.
struct GridSample final : Operator {
  GridSample(const grid::Sampling& sampling, const Shape& of_image, const Shape& of_samples)
      : Operator(kOp), s(sampling), image(of_image), samples(of_samples) {}

  Array forward(Forward& call) override {
    const Array x = laid_out(call.input(0));
    if (call.needs(1)) call.save_input(0, x);
    call.save_input(1, call.input(1));
    return map(is_transposed, x, as_points(call.input(1)));
  }

  void backward(Backward& pass) const override {
    if (is_transposed) return vjp(pass);
    const Array dy = laid_out(pass.grad());
    const Array points = as_points(pass.input(1));
    if (pass.needs(0)) pass.set(0, map(true, dy, points));
    if (!pass.needs(1)) return;
    const Array slopes = Array::like(points);
    dy.numel() == 0 || s.taps == 1 ? fill(slopes, 0) : grid::run(s, Pass::Points, points, pass.input(0), dy, slopes);
    pass.set(1, slopes.reshape(pass.input(1).shape));
  }

  void vjp(Backward& pass) const override {
    const Tensor upstream = pass.tracked_grad();
    const Tensor points = pass.tracked_input(1);
    GridSample other = *this;
    other.is_transposed = !is_transposed;
    if (pass.needs(0)) pass.set(0, call(other, upstream, points));
    if (!pass.needs(1)) return;
    const Tensor x = pass.tracked_input(0);
    Tensors slopes;
    for (int64_t axis = 0; axis < s.rank; ++axis) {
      GridSample raised(s, image, samples);
      ++raised.s.orders[axis];
      slopes.push_back(sum(call(raised, is_transposed ? upstream : x, points) * (is_transposed ? x : upstream), 1));
    }
    pass.set(1, stack(slopes, -1));
  }

  onnx::Value to_onnx(onnx::Call& c) const override {
    return c.node("GridSample", c.inputs(),
                  {{"mode", std::array{"nearest", "linear", "cubic"}[s.taps / 2]},
                   {"padding_mode", std::array{"zeros", "border", "reflection"}[static_cast<size_t>(s.outside)]},
                   {"align_corners", s.align_corners}});
  }

  Array map(bool to_image, const Array& x, const Array& points) const {
    const Shape& shape = to_image ? image : samples;
    Array y = s.is_channels_last() ? Array::channels_last(shape, x.dtype) : Array::empty(shape, x.dtype);
    require_room(y.storage->bytes());
    if (to_image) fill(y, 0);
    if (samples.numel() == 0) return y;
    to_image ? grid::run(s, Pass::Image, points, y, x) : grid::run(s, Pass::Samples, points, x, y);
    return y;
  }

  Array laid_out(const Array& x) const { return s.is_channels_last() ? to_channels_last(x) : to_contiguous(x); }
  Array as_points(const Array& given) const { return given.reshape({image[0], s.points, s.rank}); }

  grid::Sampling s;
  Shape image;
  Shape samples;
  bool is_transposed = false;
};

/// The place of `value` among three names.
int64_t choice(const char* option, const std::string& value, const std::array<std::string_view, 3>& names) {
  const int64_t place = std::ranges::find(names, value) - names.begin();
  require(place < 3, R"(grid_sample: {} must be "{}", "{}" or "{}", but is "{}")", option, names[0], names[1], names[2],
          value);
  return place;
}

}  // namespace

Tensor grid_sample(const Tensor& input, const Tensor& grid, const GridSampleOptions& options) {
  const Array& x = array_of(kOp, input);
  const Array& points = array_of(kOp, grid);
  require_floating(kOp, x);
  require_type_of(kOp, x, "grid", points);
  const int64_t rank = x.rank() - 2;
  require(rank == 2 || rank == 3, "grid_sample: the input must have 4 or 5 dimensions, but has shape {}", x.shape);
  require(points.rank() == x.rank() && points.shape[0] == x.shape[0] && points.shape.back() == rank,
          "grid_sample: for an input of shape {}, grid must have {} dimensions, of which the first is {} and the last "
          "{}, but has shape {}",
          x.shape, x.rank(), x.shape[0], rank, points.shape);
  const Shape out = points.shape.slice(1, rank + 1);
  grid::Sampling s{.rank = rank,
                   .taps = int64_t{1} << choice("mode", options.mode, {"nearest", "bilinear", "bicubic"}),
                   .outside = static_cast<grid::Outside>(
                       choice("padding_mode", options.padding_mode, {"zeros", "border", "reflection"})),
                   .align_corners = options.align_corners,
                   .sizes = per_axis(kOp, "the input's spatial size", x.shape.slice(2, x.rank()), rank, 1, 1),
                   .channels = x.shape[1],
                   .points = out.numel()};
  std::ranges::reverse(s.sizes);
  require(s.taps < 4 || rank == 2, R"(grid_sample: mode "bicubic" needs 4 dimensions, but the input has shape {})",
          x.shape);
  require(volume(s.sizes) <= kLargestOption, "grid_sample: an image may have at most {} pixels, but the shape is {}",
          kLargestOption, x.shape);
  const Shape samples = join(x.shape.slice(0, 2), out);
  check_shape(kOp, samples);
  return call(GridSample(s, x.shape, samples), input, grid);
}

Tensor affine_grid(const Tensor& theta, const Shape& size, const AffineGridOptions& options) {
  if (is_bfloat16(theta)) return in_float32(affine_grid, theta, size, options);
  const Array& matrices = array_of("affine_grid", theta);
  require_floating("affine_grid", matrices);
  const int64_t rank = size.size() - 2;
  require((rank == 2 || rank == 3) && std::ranges::min(size) > 0,
          "affine_grid: size must be 4 or 5 positive numbers, but is {}", size);
  const Shape wanted{size[0], rank, rank + 1};
  require(matrices.shape == wanted, "affine_grid: for size {}, theta must have shape {}, but has {}", size, wanted,
          matrices.shape);
  const Shape spatial = size.slice(2, size.size());
  check_shape("affine_grid", join({size[0], rank + 1}, spatial));
  const TensorOptions type{.dtype = theta.dtype()};
  Tensors rows;
  for (int64_t axis = 0; axis < rank; ++axis) {
    const int64_t steps = spatial[rank - 1 - axis];
    const double end = steps == 1 ? 0 : (options.align_corners ? 1 : 1 - (1 / static_cast<double>(steps)));
    rows.push_back(linspace(-end, end, steps, type).reshape(join({steps}, Shape::filled(axis, 1))).expand(spatial));
  }
  rows.push_back(ones({}, type).expand(spatial));
  // Each coordinate is a plane of its own, which makes this one product with long rows.
  const AutocastGuard positions_need_all_bits(false);
  const Tensor planes = matmul(theta.flatten(0, 1), stack(rows).flatten(1)).reshape(join({size[0], rank}, spatial));
  return planes.permute(rank == 2 ? Shape{0, 2, 3, 1} : Shape{0, 2, 3, 4, 1});
}

}  // namespace kiln
