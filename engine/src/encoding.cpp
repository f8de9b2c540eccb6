#include "encoding.h"

#include <algorithm>
#include <bit>

#include "half.h"
#include "parallel.h"

namespace kiln {
namespace {

static_assert(std::endian::native == std::endian::little, "files hold little-endian numbers");

template <class Stored>
int64_t to_int64(Stored value) {
  if constexpr (std::is_same_v<Stored, uint64_t>)
    require(std::in_range<int64_t>(value), "{} is too large for int64", value);
  return static_cast<int64_t>(value);
}

bool to_bool(uint8_t byte) { return byte != 0; }

template <class Stored, auto Convert>
void decode(const Buffer& stored, int64_t count, void* result) {
  auto* values = static_cast<decltype(Convert(Stored()))*>(result);
  parallel_for(count, kGrain, [&](int64_t begin, int64_t end) {
    std::transform(stored.data<Stored>() + begin, stored.data<Stored>() + end, values + begin, Convert);
  });
}

// The first for each DType is the one that is written, and the first of each name the one that is read.
constexpr std::array<Encoding, 16> kEncodings{{
    {"F64", 8, DType::Float64},
    {"F32", 4, DType::Float32},
    {"F16", 2, DType::Float32, decode<uint16_t, from_float16>},
    {"BF16", 2, DType::Float32, decode<uint16_t, from_bfloat16>},
    {"BF16", 2, DType::BFloat16},
    {"F8_E4M3", 1, DType::Float32, decode<uint8_t, from_float8_e4m3>},
    {"F8_E5M2", 1, DType::Float32, decode<uint8_t, from_float8_e5m2>},
    {"I64", 8, DType::Int64},
    {"U64", 8, DType::Int64, decode<uint64_t, to_int64<uint64_t>>},
    {"I32", 4, DType::Int64, decode<int32_t, to_int64<int32_t>>},
    {"U32", 4, DType::Int64, decode<uint32_t, to_int64<uint32_t>>},
    {"I16", 2, DType::Int64, decode<int16_t, to_int64<int16_t>>},
    {"U16", 2, DType::Int64, decode<uint16_t, to_int64<uint16_t>>},
    {"I8", 1, DType::Int8},
    {"U8", 1, DType::UInt8},
    {"BOOL", 1, DType::Bool, decode<uint8_t, to_bool>},
}};

}  // namespace

const Encoding* Encoding::named(std::string_view name) {
  const auto* found = std::ranges::find(kEncodings, name, &Encoding::name);
  return found == kEncodings.end() ? nullptr : found;
}

const Encoding& Encoding::of(DType dtype) { return *std::ranges::find(kEncodings, dtype, &Encoding::dtype); }

void Encoding::read_values(const Array& array, FunctionRef<void(void*, size_t)> read) const {
  std::byte* values = array.write_bytes();
  if (decode == nullptr) return read(values, array.numel() * bytes);
  constexpr int64_t kPiece = int64_t{1} << 19;
  const Buffer stored(std::min(kPiece, array.numel()) * bytes);
  for (int64_t first = 0; first < array.numel(); first += kPiece) {
    const int64_t count = std::min(kPiece, array.numel() - first);
    read(stored.data(), count * bytes);
    decode(stored, count, values + (first * size_of(dtype)));
  }
}

}  // namespace kiln
