#pragma once

#include <kiln/data/formats.h>

#include <bit>
#include <memory>
#include <optional>
#include <string>

#include "archive.h"
#include "array.h"

struct gzFile_s;

namespace kiln::data {

/// How a file holds its numbers.
struct Encoding {
  std::string_view name;  ///< NumPy's, such as "f4".
  size_t bytes;
  DType dtype;
  /// Turns stored numbers into `dtype` in place. False if one does not fit. Null if they already are.
  bool (*widen)(std::byte* values, size_t count) = nullptr;
};

/// Null if there is none of that name.
const Encoding* find_encoding(std::string_view name);
/// The one that holds `dtype` as it is.
const Encoding& native_encoding(DType dtype);

/// What a tensor of this shape takes in memory. A size of 0 counts as 1, so that the others are bounded too.
double bytes_needed(const Shape& shape, const Encoding& encoding);

/// A header and then one array, read from front to back: a file, gzipped or not, or a member of an archive.
class ArrayFile {
 public:
  ArrayFile(std::string_view reader, const std::string& path);
  ArrayFile(std::string_view reader, const ZipReader& archive, const ZipReader::Member& member);

  [[noreturn]] void refuse(std::string_view cause) const;

  /// `part` names the bytes, for the message if the file ends early.
  std::string read(size_t bytes, std::string_view part);
  uint64_t read_unsigned(size_t bytes, std::endian order, std::string_view part);
  /// Reads the rest of the file, which must be just these values.
  Array read_values(const Shape& shape, const Encoding& encoding, std::endian order, const ReadOptions& options);

 private:
  size_t read_some(void* to, size_t bytes);
  void read_all(void* to, size_t bytes, std::string_view part);
  [[noreturn]] void refuse_short(size_t got, size_t bytes, std::string_view part) const;
  void check_room(size_t bytes) const;

  std::string_view reader_;
  std::string path_;
  std::unique_ptr<gzFile_s, int (*)(gzFile_s*)> file_;
  std::optional<ZipReader::Stream> member_;
  bool cut_short_ = false;  ///< zlib forgets it at the next read.
};

}  // namespace kiln::data
