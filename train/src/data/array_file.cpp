#include "data/array_file.h"

#include <zlib.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <filesystem>

#include "deflate.h"
#include "half.h"

namespace kiln::data {
namespace {

// From the back, because a value may grow.
template <class Stored, class Convert>
void convert_in_place(std::byte* values, size_t count, Convert convert) {
  for (size_t i = count; i-- > 0;) {
    Stored stored{};
    std::memcpy(&stored, values + (i * sizeof(Stored)), sizeof(Stored));
    const auto value = convert(stored);
    std::memcpy(values + (i * sizeof(value)), &value, sizeof(value));
  }
}

template <class Stored>
bool to_int64(std::byte* values, size_t count) {
  bool fit = true;
  convert_in_place<Stored>(values, count, [&](Stored value) {
    fit = fit && std::in_range<int64_t>(value);
    return static_cast<int64_t>(value);
  });
  return fit;
}

bool to_float(std::byte* values, size_t count) {
  convert_in_place<uint16_t>(values, count, from_float16);
  return true;
}

bool to_bool(std::byte* values, size_t count) {
  convert_in_place<uint8_t>(values, count, [](uint8_t byte) { return byte != 0; });
  return true;
}

constexpr std::array<Encoding, 12> kEncodings{{
    {"b1", 1, DType::Bool, to_bool},
    {"i1", 1, DType::Int8},
    {"u1", 1, DType::UInt8},
    {"i2", 2, DType::Int64, to_int64<int16_t>},
    {"u2", 2, DType::Int64, to_int64<uint16_t>},
    {"i4", 4, DType::Int64, to_int64<int32_t>},
    {"u4", 4, DType::Int64, to_int64<uint32_t>},
    {"i8", 8, DType::Int64},
    {"u8", 8, DType::Int64, to_int64<uint64_t>},
    {"f2", 2, DType::Float32, to_float},
    {"f4", 4, DType::Float32},
    {"f8", 8, DType::Float64},
}};

}  // namespace

const Encoding* find_encoding(std::string_view name) {
  const auto* found = std::ranges::find(kEncodings, name, &Encoding::name);
  return found == kEncodings.end() ? nullptr : found;
}

const Encoding& native_encoding(DType dtype) {
  return *std::ranges::find_if(kEncodings, [=](const Encoding& encoding) {
    return encoding.dtype == dtype && encoding.bytes == size_of(dtype);
  });
}

double bytes_needed(const Shape& shape, const Encoding& encoding) {
  auto needed = static_cast<double>(size_of(encoding.dtype));
  for (const int64_t size : shape) needed *= static_cast<double>(std::max<int64_t>(size, 1));
  return needed;
}

ArrayFile::ArrayFile(std::string_view reader, const ZipReader& archive, const ZipReader::Member& member)
    : reader_(reader),
      path_(fmt::format("{:?} in {}", member.name, archive.path())),
      file_(nullptr, gzclose),
      member_(archive.open(member)) {}

ArrayFile::ArrayFile(std::string_view reader, const std::string& path)
    : reader_(reader), path_(path), file_(gzopen(path.c_str(), "rbe"), gzclose) {
  if (!file_) refuse(std::generic_category().message(errno));
}

void ArrayFile::refuse(std::string_view cause) const { fail("{}: cannot read {}: {}", reader_, path_, cause); }

void ArrayFile::refuse_short(size_t got, size_t bytes, std::string_view part) const {
  refuse(fmt::format("it is cut short, with {} of the {} bytes of its {}", got, bytes, part));
}

size_t ArrayFile::read_some(void* to, size_t bytes) {
  if (member_) return member_->read(to, bytes);
  const size_t got = gzfread(to, 1, bytes, file_.get());
  int code = Z_OK;
  const char* message = gzerror(file_.get(), &code);
  if (code != Z_OK && code != Z_BUF_ERROR) fail("{}: cannot read {}", reader_, message);  // zlib starts with the path.
  cut_short_ = cut_short_ || code == Z_BUF_ERROR;
  return got;
}

void ArrayFile::read_all(void* to, size_t bytes, std::string_view part) {
  if (bytes == 0) return;
  // The last byte alone: only a small read makes zlib look ahead, and so notice that the checksum is missing.
  size_t got = read_some(to, bytes - 1);
  got += read_some(static_cast<char*>(to) + got, 1);
  if (got != bytes) refuse_short(got, bytes, part);
}

std::string ArrayFile::read(size_t bytes, std::string_view part) {
  std::string text(bytes, '\0');
  read_all(text.data(), bytes, part);
  return text;
}

uint64_t ArrayFile::read_unsigned(size_t bytes, std::endian order, std::string_view part) {
  std::string digits = read(bytes, part);
  if (order == std::endian::little) std::ranges::reverse(digits);
  uint64_t value = 0;
  for (const char digit : digits) value = (value << 8) | static_cast<uint8_t>(digit);
  return value;
}

void ArrayFile::check_room(size_t bytes) const {
  if (member_) {
    if (member_->left() < bytes) refuse_short(member_->left(), bytes, "values");
    return;
  }
  std::error_code is_a_pipe;
  const uint64_t size = std::filesystem::file_size(path_, is_a_pipe);
  if (is_a_pipe) return;
  if (gzdirect(file_.get()) != 0) {
    const uint64_t left = size - static_cast<uint64_t>(gztell(file_.get()));
    if (left < bytes) refuse_short(left, bytes, "values");
  } else if (bytes / kMostDeflateRatio > size) {
    refuse(fmt::format("it is cut short: {} bytes of gzip cannot hold the {} bytes of its values", size, bytes));
  }
}

Array ArrayFile::read_values(const Shape& shape, const Encoding& encoding, std::endian order,
                             const ReadOptions& options) {
  if (bytes_needed(shape, encoding) > std::min(static_cast<double>(options.max_bytes), 0x1p62)) {
    refuse(fmt::format("its shape {} takes more than max_bytes, which is {}", shape, options.max_bytes));
  }
  const auto count = static_cast<size_t>(shape.numel());
  check_room(count * encoding.bytes);

  Array array = Array::empty(shape, encoding.dtype);
  std::byte* values = array.write_bytes();
  read_all(values, count * encoding.bytes, "values");
  // Reaching the end is also what verifies the checksum.
  char extra = 0;
  if (read_some(&extra, 1) != 0) refuse(fmt::format("it holds more than the {} values of its header", shape));
  if (cut_short_) refuse("it is cut short, before the end of its gzip stream");

  if (order != std::endian::native && encoding.bytes > 1) {
    for (size_t i = 0; i < count; ++i) std::reverse(values + (i * encoding.bytes), values + ((i + 1) * encoding.bytes));
  }
  if (encoding.widen != nullptr && !encoding.widen(values, count)) refuse("it holds a value too large for int64");
  return array;
}

}  // namespace kiln::data
