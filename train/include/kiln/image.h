#pragma once

#include <kiln/tensor.h>

#include <string>
#include <string_view>

/// JPEG and PNG files, as tensors of shape [C, H, W].
namespace kiln {

/// The channels of a decoded image. Alpha is dropped, not blended, as in torchvision.
///
/// Raw is for masks and depth maps. It gives the numbers that a PNG file stores: a palette's indices, values of 1, 2 or
/// 4 bits unscaled, and values of 16 bits as int64. For a JPEG file it is Unchanged.
enum class ImageMode : uint8_t { Unchanged = 0, Gray = 1, GrayAlpha = 2, RGB = 3, RGBA = 4, Raw = 5 };

struct ReadImageOptions {
  /// Unchanged keeps grey and alpha, but still turns a palette or CMYK into RGB.
  ImageMode mode = ImageMode::Unchanged;
  /// Turns a photograph the way up that its camera noted.
  bool apply_exif_orientation = false;
  /// A larger image is refused, before anything is allocated for it.
  int64_t max_pixels = 250'000'000;
};

/// Gives uint8 whatever the file's depth, unless the mode is Raw. The contents decide the format, not the name. A
/// damaged file throws an Error with its path and the cause.
Tensor read_image(const std::string& path, const ReadImageOptions& options = {});
/// The same for a file's bytes.
Tensor decode_image(std::string_view bytes, const ReadImageOptions& options = {});

struct GridOptions {
  /// The images in each row.
  int64_t nrow = 8;
  int64_t padding = 2;
  /// Stretches the values to run from 0 to 1: those of all images together, or with `scale_each` those of each.
  bool normalize = false;
  bool scale_each = false;
  double pad_value = 0;
};

/// Lays out images of shape [N, C, H, W] as one. Grey becomes RGB. A single image, which may also be [C, H, W] or
/// [H, W], gets no border.
Tensor make_grid(const Tensor& images, const GridOptions& options = {});

// These take uint8, or floating-point values from 0 to 1. They replace the file all at once.

/// [H, W], or [C, H, W] with 1 to 4 channels: grey, grey and alpha, RGB or RGBA.
void write_png(const Tensor& image, const std::string& path);
/// Grey or RGB.
void write_jpeg(const Tensor& image, const std::string& path, int quality = 75);
/// Writes `make_grid(images, options)`, as PNG or JPEG by the path's extension.
void save_image(const Tensor& images, const std::string& path, const GridOptions& options = {});

}  // namespace kiln
