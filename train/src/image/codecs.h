#pragma once

#include <kiln/image.h>

#include <optional>
#include <string>

#include "array.h"

/// Image files in memory.
namespace kiln::image {

enum class Format { Jpeg, Png };

std::string lower_case_extension(const std::string& path);
std::optional<Format> format_by_extension(const std::string& path);

/// A PNG file's bytes, for an image as `write_png` takes it. Errors name `op`.
std::string encode_png(std::string_view op, const Tensor& image);
std::string encode_jpeg(std::string_view op, const Tensor& image, int quality);

/// What the encoders start from: contiguous uint8 of shape [H, W, C].
Array interleaved_bytes(std::string_view op, const Tensor& image);

inline constexpr std::string_view kExifSignature("Exif\0\0", 6);

struct Decoded {
  Array pixels;      ///< Contiguous [H, W, C], with 1 to 4 channels. uint8, but int64 for 16 raw bits.
  std::string exif;  ///< If there is one, and its orientation was asked for.
};

// These throw an Error that gives the cause alone.

Decoded decode_png(std::string_view bytes, const ReadImageOptions& options);
Decoded decode_jpeg(std::string_view bytes, const ReadImageOptions& options);
void check_pixel_count(int64_t height, int64_t width, const ReadImageOptions& options);

/// Turns [C, H, W] the way that the orientation in `exif` says. Without a readable one, it stays as it is.
Array upright(const Array& pixels, std::string_view exif);

}  // namespace kiln::image
