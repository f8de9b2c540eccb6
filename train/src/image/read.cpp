#include <kiln/image.h>

#include <algorithm>

#include "file.h"
#include "image/codecs.h"
#include "tensor_arrays.h"

namespace kiln {
namespace image {
namespace {

constexpr size_t kSignatureBytes = 32;
constexpr uint64_t kMostFileBytes = uint64_t{2} << 30;

Format format_by_contents(std::string_view bytes) {
  if (bytes.starts_with("\xff\xd8")) return Format::Jpeg;
  if (bytes.starts_with("\x89PNG")) return Format::Png;
  require(!bytes.empty(), "it is empty");

  // What is often saved under the name of a JPEG or PNG file.
  struct Lookalike {
    size_t offset;
    std::string_view signature;
    std::string_view name;
  };
  constexpr Lookalike kLookalikes[] = {
      {8, "WEBP", "a WebP image"},    {4, "ftypavif", "an AVIF image"},
      {4, "ftyphei", "a HEIC image"}, {0, "GIF8", "a GIF image"},
      {0, "BM", "a BMP image"},       {0, "II*", "a TIFF image"},
      {0, "<", "a web page"},         {0, "version https://git-lfs", "a Git LFS pointer"}};
  for (const auto& [offset, signature, name] : kLookalikes) {
    require(!bytes.substr(std::min(offset, bytes.size())).starts_with(signature), "it is {}, not a JPEG or PNG file",
            name);
  }
  fail("it is not a JPEG or PNG file");
}

/// Both are [H, W, C]. An even number of channels ends with alpha.
Array with_channels(const Array& pixels, ImageMode mode) {
  const int64_t present = pixels.shape[2];
  const auto wanted = static_cast<int64_t>(mode);
  if (mode == ImageMode::Unchanged || mode == ImageMode::Raw || wanted == present) return pixels;
  Array result = Array::empty({pixels.shape[0], pixels.shape[1], wanted}, DType::UInt8);
  const auto* from = pixels.read<uint8_t>();
  auto* to = result.write<uint8_t>();
  for (int64_t left = pixels.numel() / present; left > 0; --left, from += present, to += wanted) {
    if (present < 3) {
      std::fill_n(to, wanted < 3 ? 1 : 3, from[0]);
    } else if (wanted < 3) {
      to[0] = static_cast<uint8_t>(((299 * from[0]) + (587 * from[1]) + (114 * from[2]) + 500) / 1000);  // BT.601
    } else {
      std::copy_n(from, 3, to);
    }
    if (wanted % 2 == 0) to[wanted - 1] = present % 2 == 0 ? from[present - 1] : 255;
  }
  return result;
}

Tensor decode(std::string_view bytes, const ReadImageOptions& options) {
  const auto [pixels, exif] = (format_by_contents(bytes) == Format::Png ? decode_png : decode_jpeg)(bytes, options);
  return wrap(upright(with_channels(pixels, options.mode).permute({2, 0, 1}), exif));
}

}  // namespace

void check_pixel_count(int64_t height, int64_t width, const ReadImageOptions& options) {
  require(height * width <= options.max_pixels, "its {}x{} pixels are more than max_pixels, which is {}", width, height,
          options.max_pixels);
}

}  // namespace image

Tensor decode_image(std::string_view bytes, const ReadImageOptions& options) {
  try {
    return image::decode(bytes, options);
  } catch (const Error& error) {
    fail("decode_image: cannot read the image: {}", error.what());
  }
}

Tensor read_image(const std::string& path, const ReadImageOptions& options) {
  const InputFile file(path);
  try {
    image::format_by_contents(file.read(0, std::min<size_t>(file.size(), image::kSignatureBytes)));
    require(file.size() <= image::kMostFileBytes, "it has {} bytes, but the limit is {}", file.size(),
            image::kMostFileBytes);
    return image::decode(file.read(0, file.size()), options);
  } catch (const Error& error) {
    fail("read_image: cannot read {}: {}", path, error.what());
  }
}

}  // namespace kiln
