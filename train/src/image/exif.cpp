#include "image/codecs.h"
#include "image/resample.h"

namespace kiln::image {
namespace {

/// The size of a TIFF type, or 0 if it is no integer. The standard asks for SHORT, but LONG is common.
uint64_t integer_bytes(uint64_t type) {
  enum : uint64_t { kByte = 1, kShort = 3, kLong = 4, kSignedByte = 6, kSignedShort = 8, kSignedLong = 9 };
  if (type == kByte || type == kSignedByte) return 1;
  if (type == kShort || type == kSignedShort) return 2;
  return type == kLong || type == kSignedLong ? 4 : 0;
}

/// From 1 to 8 if it is valid.
uint64_t orientation_in(std::string_view exif) {
  constexpr uint64_t kOrientationTag = 0x112;
  constexpr uint64_t kEntryBytes = 12;
  // A JPEG file has this before the TIFF header, and some programs copy it into PNG files.
  if (exif.starts_with(kExifSignature)) exif.remove_prefix(kExifSignature.size());
  const bool big_endian = exif.starts_with("MM");
  const auto number = [&](uint64_t offset, uint64_t bytes) {
    uint64_t value = 0;
    if (offset + bytes > exif.size()) return value;
    for (uint64_t i = 0; i < bytes; ++i) {
      value = (value << 8) | static_cast<uint8_t>(exif[offset + (big_endian ? i : bytes - 1 - i)]);
    }
    return value;
  };
  const uint64_t directory = number(4, 4);
  for (uint64_t i = 0; i < number(directory, 2); ++i) {
    const uint64_t entry = directory + 2 + (i * kEntryBytes);
    if (number(entry, 2) == kOrientationTag) return number(entry + 8, integer_bytes(number(entry + 2, 2)));
  }
  return 0;
}

}  // namespace

Array upright(const Array& pixels, std::string_view exif) {
  const uint64_t orientation = orientation_in(exif);
  if (orientation < 2 || orientation > 8) return pixels;
  // Both fours run through no flip, horizontal, both and vertical. The second four transpose first.
  const uint64_t flips = (orientation - 1) % 4;
  return flip(orientation > 4 ? pixels.transpose(1, 2) : pixels, flips >= 2, flips == 1 || flips == 2);
}

}  // namespace kiln::image
