#pragma once

#include <kiln/tensor.h>

#include <initializer_list>
#include <string>
#include <vector>

namespace kiln {

/// An argument that is one number or a list, like PyTorch's `scale_factor=2` and `scale_factor=(1, 1.5)`.
struct FloatOrList {
  FloatOrList() = default;
  FloatOrList(double value) : values{value} {}
  FloatOrList(std::initializer_list<double> list) : values(list) {}

  std::vector<double> values;
};

struct InterpolateOptions {
  // Give one of these two.
  IntOrList size;
  FloatOrList scale_factor;
  /// Or "nearest-exact", "linear", "bilinear", "trilinear", "bicubic", "lanczos" or "area".
  std::string mode = "nearest";
  bool align_corners = false;
  /// Takes the positions from the sizes, and not from `scale_factor` itself.
  bool recompute_scale_factor = false;
  /// Widens the filter where the image shrinks, as Pillow does. For "bilinear" and "bicubic". "lanczos" needs it.
  bool antialias = false;
};

/// Resamples the one to three spatial dimensions of [N, C, ...].
Tensor interpolate(const Tensor& input, const InterpolateOptions& options);

struct PadOptions {
  std::string mode = "constant";  ///< Or "reflect", "replicate" or "circular".
  double value = 0;
};

/// `amounts` holds pairs of before and after, from the last dimension backwards. A negative amount crops.
Tensor pad(const Tensor& input, const Shape& amounts, const PadOptions& options = {});

/// From [..., C * r * r, H, W] to [..., C, H * r, W * r], and back.
Tensor pixel_shuffle(const Tensor& input, int64_t upscale_factor);
Tensor pixel_unshuffle(const Tensor& input, int64_t downscale_factor);

struct GridSampleOptions {
  std::string mode = "bilinear";       ///< Or "nearest" or, in 2D, "bicubic".
  std::string padding_mode = "zeros";  ///< Or "border" or "reflection".
  bool align_corners = false;
};

/// Reads [N, C, H, W] at the points of `grid`, [N, rows, columns, 2]. A point is x and then y, each from -1 to 1 across
/// the image. Volumes have one more dimension, and z.
Tensor grid_sample(const Tensor& input, const Tensor& grid, const GridSampleOptions& options = {});

struct AffineGridOptions {
  bool align_corners = false;
};

/// The grid for a result of shape `size` from the matrices `theta`, which are [N, 2, 3] or, for volumes, [N, 3, 4].
Tensor affine_grid(const Tensor& theta, const Shape& size, const AffineGridOptions& options = {});

}  // namespace kiln
