#include "safetensors.h"

#include <kiln/serialize.h>

#include <cmath>

#include "arrays.h"
#include "expect_error.h"
#include "layout.h"
#include "packed.h"
#include "scratch_folder.h"

namespace kiln {
namespace {

using namespace std::string_literals;

template <class T>
std::string bytes_of(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

std::string file_of(const std::string& header, const std::string& data = "") {
  return bytes_of<uint64_t>({header.size()}) + header + data;
}

std::string entry(const std::string& name, const std::string& dtype, const std::string& shape,
                  const std::string& offsets) {
  return fmt::format(R"("{}":{{"data_offsets":{},"dtype":"{}","shape":{}}})", name, offsets, dtype, shape);
}

/// A file with the one tensor "x".
std::string single(const std::string& dtype, const std::string& shape, const std::string& offsets,
                   const std::string& data = "") {
  return file_of("{" + entry("x", dtype, shape, offsets) + "}", data);
}

TEST(Safetensors, RoundTripsEveryTypeAndLayout) {
  const ScratchFolder folder;
  safetensors::Arrays arrays{{"scalar", filled({}, -INFINITY)},
                             {"empty", Array::empty({2, 0})},
                             {"", counting({3, 4}).slice(1, 1, 2, 2)},
                             {"repeats \"é\"\n", counting({2}).expand({3, 2})},
                             {"packed", counting({2, 3})}};
  PackedOutput(arrays["packed"], Layout::permuted({2, 3}, {1, 0}), PackedOutput::Mode::Update).finish();
  for (const DType dtype : {DType::Float32, DType::Float64, DType::Int64, DType::UInt8, DType::Int8, DType::Bool}) {
    arrays[std::string(to_string(dtype))] = counting({3, 5}, dtype).transpose(0, 1);
  }
  const Metadata metadata{{"epoch", "3"}, {"note", "{\"naïve\"}\n"}};
  safetensors::write(arrays, folder.path("a"), metadata);
  save(load(folder.path("a")), folder.path("b"), load_metadata(folder.path("a")));

  const safetensors::Arrays loaded = safetensors::read(folder.path("b"));
  EXPECT_EQ(load_metadata(folder.path("b")), metadata);
  ASSERT_EQ(loaded.size(), arrays.size());
  for (const auto& [name, array] : arrays) {
    EXPECT_EQ(loaded.at(name).shape, array.shape) << name;
    EXPECT_EQ(loaded.at(name).dtype, array.dtype) << name;
    EXPECT_EQ(values_of(loaded.at(name)), values_of(array)) << name;
  }
  save({}, folder.path("a"));
  EXPECT_TRUE(load(folder.path("a")).empty());
}

TEST(Safetensors, WritesAlignedPlainBytes) {
  const ScratchFolder folder;
  safetensors::write({{"a", counting({3}, DType::UInt8)}, {"b", counting({2, 2}).transpose(0, 1)}}, folder.path("f"));
  std::string header = "{" + entry("a", "U8", "[3]", "[16,19]") + "," + entry("b", "F32", "[2,2]", "[0,16]") + "}";
  header.resize(112, ' ');
  EXPECT_EQ(folder.read("f"), file_of(header, bytes_of<float>({0, 2, 1, 3}) + "\0\1\2"s));
}

TEST(Safetensors, WidensNarrowTypes) {
  const ScratchFolder folder;
  const std::vector<std::tuple<std::string, std::string, DType, Values>> cases{
      {"F16",
       bytes_of<uint16_t>({0x3c00, 0xc100, 0x7bff, 0x0400, 0x8001, 0xfc00}),
       DType::Float32,
       {1, -2.5, 65504, 0x1p-14, -0x1p-24, -HUGE_VAL}},
      {"F16", bytes_of<uint16_t>({0x7e00}), DType::Float32, {std::nan("")}},
      {"BF16", bytes_of<uint16_t>({0x3f80, 0xc020, 0x7f80}), DType::Float32, {1, -2.5, HUGE_VAL}},
      {"I32", bytes_of<int32_t>({INT32_MIN, 5}), DType::Int64, {INT32_MIN, 5}},
      {"U32", bytes_of<uint32_t>({UINT32_MAX}), DType::Int64, {UINT32_MAX}},
      {"I16", bytes_of<int16_t>({-7}), DType::Int64, {-7}},
      {"U16", bytes_of<uint16_t>({65535}), DType::Int64, {65535}},
      {"BOOL", "\0\1\7"s, DType::Bool, {0, 1, 1}}};
  for (const auto& [name, data, dtype, expected] : cases) {
    const std::string file =
        single(name, fmt::format("[{}]", expected.size()), fmt::format("[0,{}]", data.size()), data);
    const Array array = safetensors::read(folder.write("f", file)).at("x");
    EXPECT_EQ(array.dtype, dtype) << name;
    EXPECT_THAT(values_of(array), testing::Pointwise(testing::NanSensitiveDoubleEq(), expected)) << name;
  }
}

TEST(Safetensors, AHeaderLengthMayLookLikeAnotherFormat) {
  const ScratchFolder folder;
  for (const size_t length : {size_t{'<'}, size_t{0x0280}, size_t{0x8b1f}}) {
    std::string header = R"({"__metadata__":null})";
    header.resize(length, ' ');
    EXPECT_TRUE(load(folder.write("f", file_of(header))).empty());
  }
}

TEST(Safetensors, NamesWhatIsWrongWithAFile) {
  const ScratchFolder folder;
  const auto pair = [](const std::string& name, const std::string& offsets) {
    return file_of("{" + entry("x", "U8", "[2]", "[0,2]") + "," + entry(name, "U8", "[2]", offsets) + "}", "12345");
  };
  const std::vector<std::pair<std::string, std::string>> cases{
      {"", "it is empty or truncated"},
      {"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "it is a Git LFS pointer"},
      {"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20", "it is a pickle such as PyTorch's"},
      {"\x1f\x8b\x08\x08 and so on", "it is compressed with gzip"},
      {"<!DOCTYPE html>", "it is a web page"},
      {"some other text", "it is not a safetensors file"},
      {file_of("[]"), "it is not a safetensors file"},
      {bytes_of<uint64_t>({UINT64_MAX}) + "{}", "its header claims 18446744073709551615 bytes, but the limit is"},
      {bytes_of<uint64_t>({3}) + "{}", "it is truncated: its header ends at byte 11"},
      {bytes_of<uint64_t>({0}) + "{}", "its header is not valid JSON"},
      {file_of("{\"\xff\":1}"), "its header is not valid JSON"},
      {file_of("{} x"), "its header is not valid JSON"},
      {file_of("{\"x\":" + std::string(1'000'000, '[')), "its header is nested deeper than the limit of 3"},
      {file_of(R"({"__metadata__":{"a":1}})"), "its __metadata__ must map names to strings"},
      {file_of(R"({"x":3})"), "\"x\" has no dtype"},
      {file_of(R"({"x":{"dtype":"F32"}})"), "the shape of \"x\" must be a list"},
      {single("F32", "[-1]", "[0,0]"), "the shape of \"x\" must be a list"},
      {single("F32", "[1.5]", "[0,0]"), "the shape of \"x\" must be a list"},
      {single("F32", "[1,1,1,1,1,1,1,1,1]", "[0,4]"), "the shape of \"x\" has 9 numbers, but the limit is 8"},
      {single("F32", "[4294967296,4294967296]", "[0,0]"), "\"x\": the shape [4294967296, 4294967296] has more than"},
      {single("F32", "[2]", "[0,4]", "1234"), "\"x\" is F32 of shape [2], which takes 8 bytes"},
      {single("F32", "[1]", "[4,0]", "1234"), "\"x\" is F32 of shape [1], which takes 4 bytes"},
      {single("F32", "[0]", "[]"), "\"x\" is F32 of shape [0], which takes 0 bytes"},
      {single("F32", "[1]", "[18446744073709551614,2]"), "the data_offsets of \"x\" must be a list"},
      {single("U8", "[1000000000000]", "[0,1000000000000]"), "it is truncated: its tensors end at byte"},
      {pair("x", "[2,4]"), "its header has the key \"x\" twice"},
      {pair("y", "[1,3]"), R"(the data of "x" and "y" overlap)"},
      {pair("y", "[3,5]"), "the 1 bytes before \"y\" belong to no tensor"},
      {pair("y", "[2,4]"), "its last 1 bytes belong to no tensor"}};
  for (const auto& [contents, cause] : cases) {
    const std::string path = folder.write("f", contents);
    const std::string message = fmt::format("cannot load {}: {}", path, cause);
    EXPECT_ERROR(message, load(path));
    EXPECT_ERROR(message, load_metadata(path));
  }
  const std::string zip = folder.write("f", "PK\3\4\0\0\10\10\0\0\0\0"s);
  EXPECT_ERROR(zip + ": it is a zip archive that is cut short", load(zip));
  EXPECT_ERROR(zip + ": it is a zip archive that is cut short", load_metadata(zip));
}

TEST(Safetensors, EveryTruncationSaysSo) {
  const ScratchFolder folder;
  const std::string whole = single("F32", "[2]", "[0,8]", "12345678");
  for (size_t size = 0; size < whole.size(); ++size) {
    EXPECT_ERROR("truncated", load(folder.write("f", whole.substr(0, size))));
  }
}

TEST(Safetensors, ARefusedSaveKeepsTheOldFile) {
  const ScratchFolder folder;
  const std::string path = folder.write("f", "old");
  EXPECT_ERROR("the tensor \"x\" is undefined", save({{"x", Tensor()}}, path));
  EXPECT_ERROR("reserves the name", safetensors::write({{"__metadata__", counting({1})}}, path));
  EXPECT_ERROR("must be valid UTF-8", save({}, path, {{"name", "caf\xe9"}}));
  EXPECT_EQ(folder.read("f"), "old");
}

}  // namespace
}  // namespace kiln
