#pragma once

#include <gtest/gtest.h>
#include <kiln/shape.h>
#include <zlib.h>

#include <string>

namespace kiln {

inline std::string idx_header(char type, const Shape& shape) {
  std::string bytes{0, 0, type, static_cast<char>(shape.size())};
  for (const int64_t size : shape) {
    for (int shift = 24; shift >= 0; shift -= 8) bytes += static_cast<char>(size >> shift);
  }
  return bytes;
}

/// Returns the path.
inline std::string write_gzipped(const std::string& path, const std::string& bytes) {
  gzFile file = gzopen(path.c_str(), "wb");
  EXPECT_EQ(gzfwrite(bytes.data(), 1, bytes.size(), file), bytes.size());
  EXPECT_EQ(gzclose(file), Z_OK);
  return path;
}

}  // namespace kiln
