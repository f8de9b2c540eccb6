#pragma once

#include <zlib.h>

#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

// jpeglib.h needs <cstdio> before it.
#include <jpeglib.h>

/// Image files of the kinds that Kiln reads but does not write.
namespace kiln {

inline std::string bytes_of(const std::vector<int>& values) { return {values.begin(), values.end()}; }

inline std::string big_endian(uint32_t value) {
  std::string bytes;
  for (int shift = 24; shift >= 0; shift -= 8) bytes += static_cast<char>(value >> shift);
  return bytes;
}

inline std::string png_chunk(const std::string& type, const std::string& contents) {
  const std::string checked = type + contents;
  return big_endian(contents.size()) + checked +
         big_endian(crc32(0, reinterpret_cast<const Bytef*>(checked.data()), checked.size()));
}

struct PngFile {
  enum Colour : uint8_t { Gray = 0, RGB = 2, Palette = 3, GrayAlpha = 4, RGBA = 6 };

  uint32_t width = 2;
  uint32_t height = 1;
  Colour colour = Gray;
  int depth = 8;
  bool interlaced = false;
  std::string chunks;  ///< Between the header and the pixels.
  std::vector<std::vector<int>> rows;

  std::string bytes() const {
    std::string raw;
    for (const std::vector<int>& row : rows) raw += '\0' + bytes_of(row);
    uLongf size = compressBound(raw.size());
    std::string packed(size, '\0');
    compress(reinterpret_cast<Bytef*>(packed.data()), &size, reinterpret_cast<const Bytef*>(raw.data()), raw.size());
    const std::string header = big_endian(width) + big_endian(height) + bytes_of({depth, colour, 0, 0, interlaced});
    return "\x89PNG\r\n\x1a\n" + png_chunk("IHDR", header) + chunks + png_chunk("IDAT", packed.substr(0, size)) +
           png_chunk("IEND", "");
  }
};

/// 16 rows of 32 pixels, whose left half has one colour and whose right half has another.
struct JpegFile {
  std::vector<int> left = {200, 30, 60};  ///< Grey, RGB or inverted CMYK.
  std::vector<int> right = left;
  J_COLOR_SPACE stored = JCS_UNKNOWN;  ///< By default, libjpeg's choice.
  bool progressive = false;

  std::string bytes() const {
    jpeg_error_mgr errors{};
    jpeg_compress_struct codec{.err = jpeg_std_error(&errors)};
    jpeg_create_compress(&codec);
    unsigned char* memory = nullptr;
    unsigned long size = 0;
    jpeg_mem_dest(&codec, &memory, &size);
    codec.image_height = 16;
    codec.image_width = 32;
    codec.input_components = static_cast<int>(left.size());
    codec.in_color_space = left.size() == 4 ? JCS_CMYK : JCS_RGB;
    if (left.size() == 1) codec.in_color_space = JCS_GRAYSCALE;
    jpeg_set_defaults(&codec);
    jpeg_set_quality(&codec, 100, TRUE);
    if (stored != JCS_UNKNOWN) jpeg_set_colorspace(&codec, stored);
    if (progressive) jpeg_simple_progression(&codec);
    jpeg_start_compress(&codec, TRUE);
    std::string line;
    for (int x = 0; x < 32; ++x) line += bytes_of(x < 16 ? left : right);
    auto* row = reinterpret_cast<JSAMPROW>(line.data());
    while (codec.next_scanline < codec.image_height) jpeg_write_scanlines(&codec, &row, 1);
    jpeg_finish_compress(&codec);
    jpeg_destroy_compress(&codec);
    std::string file(reinterpret_cast<const char*>(memory), size);
    std::free(memory);
    return file;
  }
};

}  // namespace kiln
