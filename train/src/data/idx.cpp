#include <kiln/data/idx.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <cstring>
#include <system_error>

#include "tensor_impl.h"

namespace kiln::data {
namespace {

class IdxFile {
 public:
  explicit IdxFile(const std::string& path) : path_(path), file_(gzopen(path.c_str(), "rbe"), gzclose) {
    if (!file_) refuse(std::generic_category().message(errno));
  }

  [[noreturn]] void refuse(std::string_view cause) const { fail("read_idx: cannot read {}: {}", path_, cause); }

  void read(void* to, size_t bytes, std::string_view part) {
    if (bytes == 0) return;
    // The last byte alone: only a small read makes zlib look ahead, and so notice that the checksum is missing.
    size_t got = read_some(to, bytes - 1);
    got += read_some(static_cast<char*>(to) + got, 1);
    if (got != bytes) refuse(fmt::format("it is cut short, with {} of the {} bytes of its {}", got, bytes, part));
  }

  /// Reaching the end is also what makes zlib verify the checksum.
  void expect_end(const Shape& shape) {
    char extra = 0;
    if (read_some(&extra, 1) != 0) refuse(fmt::format("it holds more than the {} values of its header", shape));
    if (cut_short_) refuse("it is cut short, before the end of its gzip stream");
  }

 private:
  size_t read_some(void* to, size_t bytes) {
    const size_t got = gzfread(to, 1, bytes, file_.get());
    int code = Z_OK;
    const char* message = gzerror(file_.get(), &code);
    if (code != Z_OK && code != Z_BUF_ERROR) fail("read_idx: cannot read {}", message);  // zlib starts with the path.
    cut_short_ = cut_short_ || code == Z_BUF_ERROR;
    return got;
  }

  std::string path_;
  std::unique_ptr<gzFile_s, int (*)(gzFile)> file_;
  bool cut_short_ = false;  ///< zlib forgets it at the next read.
};

template <class T>
T from_big_endian(const std::byte* from) {
  std::array<std::byte, sizeof(T)> bytes{};
  std::memcpy(bytes.data(), from, sizeof(T));
  if constexpr (std::endian::native == std::endian::little) std::ranges::reverse(bytes);
  return std::bit_cast<T>(bytes);
}

template <class Stored, class T = Stored>
Array read_values(IdxFile& file, const Shape& shape, int64_t max_bytes) {
  double bytes = sizeof(T);
  for (const int64_t size : shape) bytes *= static_cast<double>(std::max<int64_t>(size, 1));
  if (bytes > static_cast<double>(max_bytes)) {
    file.refuse(fmt::format("its shape {} takes more than max_bytes, which is {}", shape, max_bytes));
  }
  Array array = Array::empty(shape, dtype_of<T>());
  const auto count = static_cast<size_t>(array.numel());
  std::byte* raw = array.write_bytes();
  file.read(raw, count * sizeof(Stored), "values");
  file.expect_end(shape);
  if constexpr (sizeof(Stored) > 1) {
    // From the back, because a value may grow.
    for (size_t i = count; i-- > 0;) {
      const T value = from_big_endian<Stored>(raw + (i * sizeof(Stored)));
      std::memcpy(raw + (i * sizeof(T)), &value, sizeof(T));
    }
  }
  return array;
}

}  // namespace

Tensor read_idx(const std::string& path, const IdxOptions& options) {
  IdxFile file(path);
  std::array<uint8_t, 4> magic{};
  file.read(magic.data(), magic.size(), "header");
  if (magic[0] != 0 || magic[1] != 0) file.refuse("it is not an IDX file, which starts with two zero bytes");
  const int rank = magic[3];
  if (rank > Shape::kMaxRank)
    file.refuse(fmt::format("it has {} dimensions, and the most is {}", rank, Shape::kMaxRank));

  Shape shape;
  for (int axis = 0; axis < rank; ++axis) {
    std::array<std::byte, 4> size{};
    file.read(size.data(), size.size(), "next dimension");
    shape.push_back(from_big_endian<uint32_t>(size.data()));
  }
  switch (magic[2]) {
    case 0x08:
      return wrap(read_values<uint8_t>(file, shape, options.max_bytes));
    case 0x09:
      return wrap(read_values<int8_t>(file, shape, options.max_bytes));
    case 0x0b:
      return wrap(read_values<int16_t, int64_t>(file, shape, options.max_bytes));
    case 0x0c:
      return wrap(read_values<int32_t, int64_t>(file, shape, options.max_bytes));
    case 0x0d:
      return wrap(read_values<float>(file, shape, options.max_bytes));
    case 0x0e:
      return wrap(read_values<double>(file, shape, options.max_bytes));
    default:
      file.refuse(fmt::format("{:#04x} is not one of IDX's element types", magic[2]));
  }
}

}  // namespace kiln::data
