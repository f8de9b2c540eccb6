#pragma once

#include <kiln/data/dataset.h>

#include <string>
#include <utility>
#include <vector>

/// Preparing and augmenting images, with torchvision's names and defaults. Each function returns a Transform of a
/// tensor of shape [..., H, W]. A size is a side or {height, width}. Random ones draw from `default_generator()`, once
/// for the whole tensor. None records a gradient.
namespace kiln::transforms {

using data::JointTransform;
using data::Transform;

/// Applies the steps in order.
Transform Compose(std::vector<Transform> steps);

/// uint8 from 0 to 255 becomes float32 from 0 to 1. Floating-point values stay as they are.
Transform ToTensor();
/// (x - mean) / std on floating-point images, with one value for each channel or one for all.
Transform Normalize(const std::vector<double>& mean, const std::vector<double>& std);

struct ResizeOptions {
  /// Or "bicubic", both antialiased. Or "nearest", or "nearest-exact", which goes by the pixels' centres as Pillow
  /// does.
  std::string interpolation = "bilinear";
};

/// One number is the new length of the shorter side, and keeps the proportions.
Transform Resize(const IntOrList& size, const ResizeOptions& options = {});

/// An image that is too small is padded with zeros.
Transform CenterCrop(const IntOrList& size);

struct RandomCropOptions {
  /// Added to each side first.
  int64_t padding = 0;
  bool pad_if_needed = false;
  double fill = 0;
  std::string padding_mode = "constant";  ///< Or "edge" or "reflect".
};

Transform RandomCrop(const IntOrList& size, const RandomCropOptions& options = {});

struct RandomResizedCropOptions {
  /// The least and the most of the crop's share of the area, and of its width over its height.
  std::pair<double, double> scale = {0.08, 1};
  std::pair<double, double> ratio = {3.0 / 4, 4.0 / 3};
  std::string interpolation = "bilinear";
};

Transform RandomResizedCrop(const IntOrList& size, const RandomResizedCropOptions& options = {});

Transform RandomHorizontalFlip(double p = 0.5);
Transform RandomVerticalFlip(double p = 0.5);

struct RandomErasingOptions {
  double p = 0.5;
  /// The least and the most of the rectangle's share of the area, and of its height over its width.
  std::pair<double, double> scale = {0.02, 0.33};
  std::pair<double, double> ratio = {0.3, 3.3};
  double value = 0;
};

/// Fills a random rectangle with one value.
Transform RandomErasing(const RandomErasingOptions& options = {});

struct JointOptions {
  /// The label of pixels that padding adds to the mask, such as the loss's `ignore_index`.
  double fill = 0;
};

/// Makes the same crops, flips and resizes of an image and of its mask, which is [..., H, W] too. The mask takes the
/// nearest label, and the steps that change values leave it alone. A function of your own must be marked `ImageOnly`.
JointTransform Joint(Transform transform, const JointOptions& options = {});
/// Declares that `transform` leaves each pixel in its place, so that a mask need not follow.
Transform ImageOnly(Transform transform);

}  // namespace kiln::transforms
