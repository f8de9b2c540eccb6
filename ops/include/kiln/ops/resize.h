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
  /// Or "nearest-exact", "linear", "bilinear", "trilinear", "bicubic" or "area".
  std::string mode = "nearest";
  bool align_corners = false;
};

/// Resamples the one to three spatial dimensions of [N, C, ...].
Tensor interpolate(const Tensor& input, const InterpolateOptions& options);

struct PadOptions {
  std::string mode = "constant";  ///< Or "reflect", "replicate" or "circular".
  double value = 0;
};

/// `amounts` holds pairs of before and after, from the last dimension backwards. A negative amount crops.
Tensor pad(const Tensor& input, const Shape& amounts, const PadOptions& options = {});

}  // namespace kiln
