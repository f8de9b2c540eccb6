#include <kiln/image.h>

#include <algorithm>
#include <filesystem>

#include "array_math.h"
#include "file.h"
#include "image/codecs.h"
#include "tensor_arrays.h"

namespace kiln {
namespace image {

std::string lower_case_extension(const std::string& path) {
  std::string extension = std::filesystem::path(path).extension();
  for (char& letter : extension) {
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
  }
  return extension;
}

std::optional<Format> format_by_extension(const std::string& path) {
  const std::string extension = lower_case_extension(path);
  if (extension == ".png") return Format::Png;
  if (extension == ".jpg" || extension == ".jpeg" || extension == ".jpe" || extension == ".jfif") return Format::Jpeg;
  return std::nullopt;
}

Array interleaved_bytes(std::string_view op, const Tensor& image) {
  constexpr int64_t kLongestSide = 1'000'000;  // libpng's limit.
  const Array& given = array_of(op, image);
  const Array planes = given.rank() == 2 ? given.unsqueeze(0) : given;
  require(planes.rank() == 3 && planes.numel() > 0 && planes.shape[0] <= 4 &&
              std::ranges::max(planes.shape) <= kLongestSide,
          "{}: an image must have shape [H, W] or [C, H, W], with 1 to 4 channels and sides from 1 to {}, but has {}",
          op, kLongestSide, given.shape);
  if (planes.dtype == DType::UInt8) return to_contiguous(planes.permute({1, 2, 0}));
  require(is_floating_point(planes.dtype) || planes.dtype == DType::Bool,
          "{}: an image must be uint8, bool, or floating-point from 0 to 1, but is {}", op, planes.dtype);

  const Array values = to_contiguous(to_dtype(planes.permute({1, 2, 0}), DType::Float32));
  Array bytes = Array::empty(values.shape, DType::UInt8);
  std::transform(values.read<float>(), values.read<float>() + values.numel(), bytes.write<uint8_t>(), [](float value) {
    return static_cast<uint8_t>(value > 0 ? std::min((value * 255) + 0.5F, 255.0F) : 0);  // NaN is black.
  });
  return bytes;
}

}  // namespace image

namespace {

void write_file(const std::string& path, std::string_view bytes) {
  AtomicFile file(path);
  file.write(bytes);
  file.commit();
}

}  // namespace

void write_png(const Tensor& image, const std::string& path) {
  write_file(path, image::encode_png("write_png", image));
}

void write_jpeg(const Tensor& image, const std::string& path, int quality) {
  write_file(path, image::encode_jpeg("write_jpeg", image, quality));
}

void save_image(const Tensor& images, const std::string& path, const GridOptions& options) {
  const std::optional<image::Format> format = image::format_by_extension(path);
  require(format.has_value(), "save_image: the path must end in .png, .jpg or .jpeg, but is {}", path);
  const Tensor grid = make_grid(images, options);
  format == image::Format::Png ? write_png(grid, path) : write_jpeg(grid, path);
}

}  // namespace kiln
