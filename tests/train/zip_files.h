#pragma once

#include <zlib.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

/// ZIP archives, whose records can be made to lie.
namespace kiln {

inline std::string little_endian(uint64_t value, int bytes) {
  std::string text;
  for (int i = 0; i < bytes; ++i) text += static_cast<char>(value >> (8 * i));
  return text;
}

struct ZipMember {
  std::string name;
  std::string contents;
  int method = 0;  ///< 8 deflates.
  int flags = 0;
  std::optional<uint64_t> claimed_size;
  int copies = 1;  ///< Further ones share its bytes.

  std::string packed() const {
    if (method != 8) return contents;
    uLongf size = compressBound(contents.size());
    std::string stream(size, '\0');
    compress(reinterpret_cast<Bytef*>(stream.data()), &size, reinterpret_cast<const Bytef*>(contents.data()),
             contents.size());
    return stream.substr(2, size - 6);  // Without zlib's header and checksum.
  }
};

/// With every size in a ZIP64 field, as for an archive beyond 4 GiB.
inline std::string zip64_file(const std::vector<ZipMember>& members) {
  const auto le = little_endian;
  std::string body;
  std::string directory;
  int count = 0;
  for (const ZipMember& member : members) {
    const std::string packed = member.packed();
    const uint64_t crc = crc32(0, reinterpret_cast<const Bytef*>(member.contents.data()), member.contents.size());
    const std::string extra =
        le(1, 2) + le(16, 2) + le(member.claimed_size.value_or(member.contents.size()), 8) + le(packed.size(), 8);
    const auto fields = [&](const std::string& name) {
      return le(45, 2) + le(member.flags, 2) + le(member.method, 2) + le(0x210000, 4) + le(crc, 4) + le(UINT64_MAX, 8) +
             le(name.size(), 2) + le(extra.size(), 2);
    };
    for (int copy = 0; copy < member.copies; ++copy, ++count) {
      const std::string name = std::string(copy, '_') + member.name;
      for (const std::string& part :
           {"PK\1\2" + le(45, 2), fields(name), std::string(10, '\0'), le(body.size(), 4), name, extra}) {
        directory += part;
      }
    }
    for (const std::string& part : {"PK\3\4" + fields(member.name), member.name, extra, packed}) body += part;
  }
  const std::string end = "PK\6\6" + le(44, 8) + le(45, 2) + le(45, 2) + le(0, 8) + le(count, 8) + le(count, 8) +
                          le(directory.size(), 8) + le(body.size(), 8);
  const std::string locator = "PK\6\7" + le(0, 4) + le(body.size() + directory.size(), 8) + le(1, 4);
  return body + directory + end + locator + "PK\5\6" + le(0, 4) + std::string(12, '\xff') + le(0, 2);
}

}  // namespace kiln
