#include <png.h>

#include <array>
#include <cstring>

#include "deflate.h"
#include "image/codecs.h"

namespace kiln::image {
namespace {

/// The big-endian values of [H, W, 2 * C] bytes.
Array joined_pairs(const Array& bytes) {
  Array values = Array::empty({bytes.shape[0], bytes.shape[1], bytes.shape[2] / 2}, DType::Int64);
  const auto* from = bytes.read<uint8_t>();
  auto* to = values.write<int64_t>();
  for (int64_t left = values.numel(); left > 0; --left, from += 2) *to++ = (from[0] << 8) | from[1];
  return values;
}

class PngReader : Scoped {
 public:
  explicit PngReader(std::string_view bytes)
      : rest_(bytes),
        png_(png_create_read_struct(PNG_LIBPNG_VER_STRING, this, on_error, [](png_structp, png_const_charp) {})),
        info_(png_create_info_struct(png_)) {}
  ~PngReader() { png_destroy_read_struct(&png_, &info_, nullptr); }

  Decoded read(const ReadImageOptions& options) {
    require(info_ != nullptr, "there is no memory for a PNG decoder");
    const uint64_t file_bytes = rest_.size();
    guarded([&] {
      png_set_read_fn(png_, this, on_read);
      // Text and colour profiles are skipped unread, however large they claim to be.
      png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
      // Kept as it is, since libpng would drop one that starts with a signature.
      if (options.apply_exif_orientation) png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_ALWAYS, kExifChunk, 1);
      png_set_user_limits(png_, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
      png_read_info(png_, info_);
    });
    const int64_t height = png_get_image_height(png_, info_);
    const int64_t width = png_get_image_width(png_, info_);
    check_pixel_count(height, width, options);
    require(png_get_rowbytes(png_, info_) <= file_bytes * kMostDeflateRatio / height,
            "it is cut short: {} bytes cannot hold {}x{} pixels", file_bytes, width, height);

    int passes = 0;
    guarded([&] {
      if (options.mode == ImageMode::Raw) {
        png_set_packing(png_);
      } else {
        png_set_expand(png_);
        png_set_scale_16(png_);
      }
      passes = png_set_interlace_handling(png_);
      png_read_update_info(png_, info_);
    });
    const bool is_wide = png_get_bit_depth(png_, info_) == 16;
    Array pixels = Array::empty({height, width, png_get_channels(png_, info_) * (is_wide ? 2 : 1)}, DType::UInt8);
    auto* first = pixels.write<uint8_t>();
    guarded([&] {
      for (int64_t row = 0; row < passes * height; ++row) {
        png_read_row(png_, first + (row % height * pixels.strides[0]), nullptr);
      }
      png_read_end(png_, options.apply_exif_orientation ? info_ : nullptr);
    });
    return {is_wide ? joined_pairs(pixels) : pixels, exif()};
  }

 private:
  static constexpr png_byte kExifChunk[] = "eXIf";

  /// It may lie before the pixels or after them. No other chunk is kept.
  std::string exif() const {
    png_unknown_chunkp chunks = nullptr;
    if (png_get_unknown_chunks(png_, info_, &chunks) == 0) return {};
    return {chunks->data, chunks->data + chunks->size};
  }

  /// libpng leaves `calls` by longjmp, so they must hold nothing that has a destructor.
  template <class Calls>
  void guarded(const Calls& calls) {
    if (setjmp(png_jmpbuf(png_)) != 0) fail("it is a damaged PNG file: {}", message_.data());
    calls();
  }

  static void on_error(png_structp png, png_const_charp message) {
    auto& kept = static_cast<PngReader*>(png_get_error_ptr(png))->message_;
    kept[std::string_view(message).copy(kept.data(), kept.size() - 1)] = '\0';
    png_longjmp(png, 1);
  }

  static void on_read(png_structp png, png_bytep to, size_t bytes) {
    std::string_view& rest = static_cast<PngReader*>(png_get_io_ptr(png))->rest_;
    if (bytes > rest.size()) png_error(png, "it is cut short");
    std::memcpy(to, rest.data(), bytes);
    rest.remove_prefix(bytes);
  }

  std::string_view rest_;
  std::array<char, 256> message_{};
  png_structp png_;
  png_infop info_;
};

}  // namespace

Decoded decode_png(std::string_view bytes, const ReadImageOptions& options) { return PngReader(bytes).read(options); }

std::string encode_png(std::string_view op, const Tensor& image) {
  constexpr std::array<png_uint_32, 4> kFormats{PNG_FORMAT_GRAY, PNG_FORMAT_GA, PNG_FORMAT_RGB, PNG_FORMAT_RGBA};
  const Array pixels = interleaved_bytes(op, image);
  png_image png{.version = PNG_IMAGE_VERSION,
                .width = static_cast<png_uint_32>(pixels.shape[1]),
                .height = static_cast<png_uint_32>(pixels.shape[0]),
                .format = kFormats[pixels.shape[2] - 1]};
  const auto raw = static_cast<size_t>(pixels.numel() + pixels.shape[0]);
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX_(png, PNG_ZLIB_MAX_SIZE(raw));
  std::string bytes(size, '\0');
  if (png_image_write_to_memory(&png, bytes.data(), &size, 0, pixels.read_bytes(), 0, nullptr) == 0) {
    fail("{}: cannot encode an image of shape {} as PNG: {}", op, image.shape(), png.message);
  }
  bytes.resize(size);
  return bytes;
}

}  // namespace kiln::image
