#include <array>
#include <csetjmp>
#include <cstdio>
#include <cstdlib>
#include <span>

// jpeglib.h needs <cstdio> before it, and jerror.h needs jpeglib.h.
#include <jpeglib.h>
//
#include <jerror.h>

#include "image/codecs.h"

namespace kiln::image {
namespace {

// Each scan is a pass over the whole image. Real files have about ten.
constexpr int kMostScans = 500;

/// Turns libjpeg's errors, and its warnings of lost pixels, into exceptions.
class Errors : public jpeg_error_mgr {
 public:
  explicit Errors(std::string context) : jpeg_error_mgr(), context_(std::move(context)) {
    jpeg_std_error(this);
    error_exit = on_error;
    emit_message = on_message;
  }

  /// libjpeg leaves `calls` by longjmp, so they must hold nothing that has a destructor.
  template <class Calls>
  void guarded(const Calls& calls) {
    if (setjmp(escape_) != 0) fail("{}: {}", context_, message_.data());
    calls();
  }

 private:
  static void on_error(j_common_ptr codec) {
    auto* self = static_cast<Errors*>(codec->err);
    self->format_message(codec, self->message_.data());
    std::longjmp(self->escape_, 1);
  }

  // Cameras and editors write files with these quirks, and they decode whole.
  static void on_message(j_common_ptr codec, int level) {
    const int code = codec->err->msg_code;
    const bool harmless = code == JWRN_EXTRANEOUS_DATA || code == JWRN_JFIF_MAJOR || code == JWRN_ADOBE_XFORM ||
                          code == JWRN_NOT_SEQUENTIAL;
    if (level < 0 && !harmless) on_error(codec);
  }

  std::string context_;
  std::jmp_buf escape_{};
  std::array<char, JMSG_LENGTH_MAX> message_{};
};

/// Files hold the inks inverted, as Photoshop writes them.
Array cmyk_to_rgb(const Array& inks) {
  Array result = Array::empty({inks.shape[0], inks.shape[1], 3}, DType::UInt8);
  const auto* from = inks.read<uint8_t>();
  auto* to = result.write<uint8_t>();
  for (int64_t left = inks.numel() / 4; left > 0; --left, from += 4) {
    for (int channel = 0; channel < 3; ++channel) *to++ = static_cast<uint8_t>(((from[channel] * from[3]) + 127) / 255);
  }
  return result;
}

class JpegReader : Scoped {
 public:
  JpegReader() { codec_.err = &errors_; }
  ~JpegReader() { jpeg_destroy_decompress(&codec_); }

  Decoded read(std::string_view bytes, const ReadImageOptions& options) {
    errors_.guarded([&] {
      jpeg_create_decompress(&codec_);
      jpeg_mem_src(&codec_, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
      if (options.apply_exif_orientation) jpeg_save_markers(&codec_, JPEG_APP0 + 1, 0xffff);
      jpeg_read_header(&codec_, TRUE);
    });
    check_pixel_count(codec_.image_height, codec_.image_width, options);
    require(codec_.data_precision == 8 && codec_.num_components <= 4 && codec_.num_components != 2,
            "it is a JPEG file with {} channels of {} bits, and not 1, 3 or 4 channels of 8", codec_.num_components,
            codec_.data_precision);
    check_room(bytes.size());
    Decoded result{.exif = exif()};
    start();

    const Array pixels =
        Array::empty({codec_.output_height, codec_.output_width, codec_.output_components}, DType::UInt8);
    auto* first = pixels.write<uint8_t>();
    errors_.guarded([&] {
      while (codec_.output_scanline < codec_.output_height) {
        JSAMPROW row = first + (codec_.output_scanline * pixels.strides[0]);
        jpeg_read_scanlines(&codec_, &row, 1);
      }
    });
    result.pixels = codec_.out_color_space == JCS_CMYK ? cmyk_to_rgb(pixels) : pixels;
    return result;
  }

 private:
  /// Huffman coding spends at least a bit on each block. Arithmetic coding may spend less.
  void check_room(size_t file_bytes) const {
    uint64_t blocks = 0;
    for (const jpeg_component_info& channel : std::span(codec_.comp_info, codec_.num_components)) {
      blocks += uint64_t{channel.width_in_blocks} * channel.height_in_blocks;
    }
    require(codec_.arith_code != FALSE || blocks / 8 <= file_bytes,
            "it is cut short: {} bytes cannot hold {}x{} pixels", file_bytes, codec_.image_width, codec_.image_height);
  }

  /// Reads the scans of a progressive file one by one, in order to count them.
  void start() {
    errors_.guarded([&] {
      codec_.buffered_image = jpeg_has_multiple_scans(&codec_);
      jpeg_start_decompress(&codec_);
      if (codec_.buffered_image == FALSE) return;
      while (jpeg_consume_input(&codec_) != JPEG_REACHED_EOI) {
        if (codec_.input_scan_number > kMostScans) return;
      }
      jpeg_start_output(&codec_, codec_.input_scan_number);
    });
    require(codec_.input_scan_number <= kMostScans, "it is a JPEG file of more than {} scans", kMostScans);
  }

  std::string exif() const {
    for (const auto* marker = codec_.marker_list; marker != nullptr; marker = marker->next) {
      const std::string_view text(reinterpret_cast<const char*>(marker->data), marker->data_length);
      if (text.starts_with(kExifSignature)) return std::string(text);
    }
    return {};
  }

  Errors errors_{"it is a damaged JPEG file"};
  jpeg_decompress_struct codec_{};
};

class JpegWriter : Scoped {
 public:
  explicit JpegWriter(std::string context) : errors_(std::move(context)) { codec_.err = &errors_; }
  ~JpegWriter() {
    jpeg_destroy_compress(&codec_);
    std::free(bytes_);
  }

  std::string write(const Array& pixels, int quality) {
    auto* first = const_cast<uint8_t*>(pixels.read<uint8_t>());
    errors_.guarded([&] {
      jpeg_create_compress(&codec_);
      jpeg_mem_dest(&codec_, &bytes_, &size_);
      codec_.image_height = static_cast<JDIMENSION>(pixels.shape[0]);
      codec_.image_width = static_cast<JDIMENSION>(pixels.shape[1]);
      codec_.input_components = static_cast<int>(pixels.shape[2]);
      codec_.in_color_space = pixels.shape[2] == 1 ? JCS_GRAYSCALE : JCS_RGB;
      jpeg_set_defaults(&codec_);
      jpeg_set_quality(&codec_, quality, TRUE);
      jpeg_start_compress(&codec_, TRUE);
      while (codec_.next_scanline < codec_.image_height) {
        JSAMPROW row = first + (codec_.next_scanline * pixels.shape[1] * pixels.shape[2]);
        jpeg_write_scanlines(&codec_, &row, 1);
      }
      jpeg_finish_compress(&codec_);
    });
    return {reinterpret_cast<const char*>(bytes_), size_};
  }

 private:
  Errors errors_;
  jpeg_compress_struct codec_{};
  unsigned char* bytes_ = nullptr;
  unsigned long size_ = 0;
};

}  // namespace

Decoded decode_jpeg(std::string_view bytes, const ReadImageOptions& options) {
  return JpegReader().read(bytes, options);
}

std::string encode_jpeg(std::string_view op, const Tensor& image, int quality) {
  require(quality >= 1 && quality <= 100, "{}: quality must be from 1 to 100, but is {}", op, quality);
  const Array pixels = interleaved_bytes(op, image);
  require(pixels.shape[2] == 1 || pixels.shape[2] == 3, "{}: JPEG holds 1 or 3 channels, but the image has shape {}",
          op, image.shape());
  return JpegWriter(fmt::format("{}: cannot encode an image of shape {} as JPEG", op, image.shape()))
      .write(pixels, quality);
}

}  // namespace kiln::image
