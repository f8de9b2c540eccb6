#include <kiln/data.h>
#include <kiln/ops.h>

#include "expect_error.h"
#include "expect_tensor.h"
#include "idx_files.h"
#include "scratch_folder.h"

namespace kiln {
namespace {

using namespace std::string_literals;

TEST(Idx, ReadsEveryTypeGzippedOrNot) {
  struct Case {
    char type;
    std::string bytes;
    DType dtype;
    std::vector<double> values;
  };
  const Case cases[] = {{0x08, "\x01\xff", DType::UInt8, {1, 255}},
                        {0x09, "\x01\xff", DType::Int8, {1, -1}},
                        {0x0b, "\x01\x02\xff\xfe", DType::Int64, {258, -2}},
                        {0x0c, "\0\x01\0\0\xff\xff\xff\xfd"s, DType::Int64, {65536, -3}},
                        {0x0d, "\x3f\xc0\0\0\xc0\0\0\0"s, DType::Float32, {1.5, -2}},
                        {0x0e, "\x3f\xf8\0\0\0\0\0\0\xc0\0\0\0\0\0\0\0"s, DType::Float64, {1.5, -2}}};
  const ScratchFolder folder;
  for (const Case& expected : cases) {
    const std::string bytes = idx_header(expected.type, {2, 1}) + expected.bytes;
    // The name does not decide: browsers unpack downloads and keep the ".gz".
    for (const std::string& path : {folder.write("plain.gz", bytes), write_gzipped(folder.path("packed"), bytes)}) {
      const Tensor values = data::read_idx(path);
      EXPECT_EQ(values.shape(), Shape({2, 1}));
      EXPECT_EQ(values.dtype(), expected.dtype);
      EXPECT_EQ(values.to_vector<double>(), expected.values);
    }
  }
  EXPECT_EQ(data::read_idx(folder.write("none", idx_header(8, {0, 28}))).shape(), Shape({0, 28}));
}

TEST(Idx, NamesThePathAndTheFault) {
  const ScratchFolder folder;
  const std::string good = idx_header(8, {2, 3}) + "abcdef";
  const std::pair<std::string, std::string> cases[] = {
      {"", "it is cut short, with 0 of the 4 bytes of its header"},
      {good.substr(0, 10), "it is cut short"},
      {good.substr(0, 16), "it is cut short, with 4 of the 6 bytes of its values"},
      {good + "g", "it holds more than the [2, 3] values"},
      {"<html>", "it is not an IDX file"},
      {idx_header(7, {}), "0x07 is not one of IDX's element types"},
      {"\0\0\x08\x09"s, "it has 9 dimensions"},
      {idx_header(8, Shape::filled(3, 0xffffffff)), "its shape [4294967295, 4294967295, 4294967295] takes more"}};
  for (const auto& [bytes, message] : cases) {
    EXPECT_ERROR(folder.path("bad: ") + message, data::read_idx(folder.write("bad", bytes)));
    EXPECT_ERROR(folder.path("bad: ") + message, data::read_idx(write_gzipped(folder.path("bad"), bytes)));
  }
  EXPECT_ERROR("max_bytes, which is 5", data::read_idx(folder.write("good", good), {.max_bytes = 5}));
  EXPECT_ERROR(folder.path("absent: No such file"), data::read_idx(folder.path("absent")));
  EXPECT_ERROR(folder.path() + ": Is a directory", data::read_idx(folder.path()));

  write_gzipped(folder.path("good.gz"), good);
  std::string packed = folder.read("good.gz");
  for (size_t length = 1; length < packed.size(); ++length) {
    EXPECT_ERROR(folder.path("cut"), data::read_idx(folder.write("cut", packed.substr(0, length)))) << length;
  }
  packed[packed.size() - 6] ^= 1;
  EXPECT_ERROR(folder.path("flipped: incorrect data check"), data::read_idx(folder.write("flipped", packed)));
}

TEST(Idx, ChecksTheEndOfAFileThatIsLargerThanZlibsBuffer) {
  const ScratchFolder folder;
  const std::string bytes = idx_header(8, {100000}) + std::string(100000, 7);
  EXPECT_EQ(sum(data::read_idx(write_gzipped(folder.path("good"), bytes))).item<int64_t>(), 700000);
  const std::string packed = folder.read("good");
  for (size_t lost = 1; lost < 12; ++lost) {
    EXPECT_ERROR("cut short", data::read_idx(folder.write("cut", packed.substr(0, packed.size() - lost)))) << lost;
  }
}

TEST(Idx, RefusesAShapeThatTheFileCannotHold) {
  const ScratchFolder folder;
  const std::string header = idx_header(8, {60000, 60000});
  EXPECT_ERROR("with 0 of the 3600000000 bytes", data::read_idx(folder.write("plain", header)));
  EXPECT_ERROR("bytes of gzip cannot hold the 3600000000",
               data::read_idx(write_gzipped(folder.path("packed"), header)));
}

std::string npy(const std::string& header, const std::string& values, char version = 1) {
  std::string length{static_cast<char>(header.size()), static_cast<char>(header.size() >> 8)};
  if (version > 1) length += "\0\0"s;
  return "\x93NUMPY"s + version + '\0' + length + header + values;
}

std::string npy_header(const std::string& type, const std::string& shape = "(2,)") {
  return "{'descr': '" + type + "', 'fortran_order': False, 'shape': " + shape + ", }   \n";
}

TEST(Npy, ReadsEveryType) {
  struct Case {
    std::string type;
    std::string bytes;
    DType dtype;
    std::vector<double> values;
  };
  const Case cases[] = {{"|b1", "\0\x02"s, DType::Bool, {0, 1}},
                        {"|u1", "\x01\xff", DType::UInt8, {1, 255}},
                        {"|i1", "\x01\xff", DType::Int8, {1, -1}},
                        {"<i2", "\x02\x01\xfe\xff", DType::Int64, {258, -2}},
                        {">u2", "\x01\x02\xff\xfe", DType::Int64, {258, 65534}},
                        {"<i4", "\x01\0\0\0\xfd\xff\xff\xff"s, DType::Int64, {1, -3}},
                        {"<u4", "\x01\0\0\0\xff\xff\xff\xff"s, DType::Int64, {1, 4294967295}},
                        {"<i8", "\x01\0\0\0\0\0\0\0"s + std::string(8, '\xff'), DType::Int64, {1, -1}},
                        {">u8", std::string(15, '\0') + "\x05", DType::Int64, {0, 5}},
                        {"<f2", "\0\x3e\0\xc0"s, DType::Float32, {1.5, -2}},
                        {"<f4", "\0\0\xc0\x3f\0\0\0\xc0"s, DType::Float32, {1.5, -2}},
                        {">f8", "\x3f\xf8\0\0\0\0\0\0\xc0\0\0\0\0\0\0\0"s, DType::Float64, {1.5, -2}}};
  const ScratchFolder folder;
  for (const Case& expected : cases) {
    const std::string bytes = npy(npy_header(expected.type), expected.bytes);
    for (const std::string& path : {folder.write("plain", bytes), write_gzipped(folder.path("packed"), bytes)}) {
      const Tensor values = data::read_npy(path);
      EXPECT_EQ(values.dtype(), expected.dtype) << expected.type;
      EXPECT_EQ(values.to_vector<double>(), expected.values) << expected.type;
    }
  }
}

TEST(Npy, ReadsTheHeadersOfOtherWriters) {
  const ScratchFolder folder;
  const auto read = [&](const std::string& bytes) { return data::read_npy(folder.write("a.npy", bytes)); };
  const Tensor expected = arange(1, 7).reshape({2, 3});
  for (const char version : {'\1', '\2', '\3'}) {
    for (const std::string& header : {npy_header("|u1", "(2, 3)"), npy_header("u1", "(2L, 3L)"),
                                      R"({"shape":(2,3,),"fortran_order":False,"descr":"<u1"})"s,
                                      " {\r\n\t'descr' : '=u1' , 'fortran_order' : False , 'shape' : ( 2 , 3 ) }"s}) {
      EXPECT_TRUE(equal(read(npy(header, "\1\2\3\4\5\6", version)), expected)) << header;
    }
  }
  EXPECT_TRUE(equal(read(npy("{'descr': '|u1', 'fortran_order': True, 'shape': (2, 3)}", "\1\4\2\5\3\6")), expected));
  EXPECT_EQ(read(npy(npy_header("|u1", "()"), "\7")).shape(), Shape());
  EXPECT_EQ(read(npy(npy_header("<f4", "(0, 3)"), "")).shape(), Shape({0, 3}));
}

TEST(Npy, NamesThePathAndTheFault) {
  const ScratchFolder folder;
  const std::string good = npy(npy_header("|u1"), "ab");
  const std::pair<std::string, std::string> cases[] = {
      {"1,2,3\n4,5,6\n", "it is not an .npy file"},
      {"PK\3\4....", "it is a zip archive such as an .npz file"},
      {npy("", "", 4), "its format is version 4"},
      {"\x93NUMPY\2\0\xff\xff\xff\xff"s, "its header claims 4294967295 bytes, but the limit is 10000"},
      {good + "c", "it holds more than the [2] values"},
      {npy(npy_header("|O"), ""), "it holds pickled Python objects"},
      {npy(npy_header("<c8"), ""), "its type \"<c8\" is not"},
      {npy("{'descr': [('x', '<f4')]}", ""), "it holds records with named fields"},
      {npy("{'descr': '<f4'}", ""), "its header lacks"},
      {npy("{'shape': (), 'shape': ()}", ""), "its header has the unknown or repeated key \"shape\""},
      {npy("{'descr", ""), "its header is damaged: character 7 should be '"},
      {npy(npy_header("|u1", "(-1,)"), ""), "its header is damaged: character 51 should be a size"},
      {npy(npy_header("|u1", "(99999999999999999999,)"), ""), "its header is damaged"},
      {npy(npy_header("|u1", "(1,1,1,1,1,1,1,1,1)"), "a"), "it has more than 8 dimensions"},
      {npy(npy_header("|u1", "(4294967296, 4294967296, 0)"), ""), "its shape [4294967296, 4294967296, 0] takes more"},
      {npy(npy_header("<u8", "()"), std::string(8, '\xff')), "it holds a value too large for int64"}};
  for (const auto& [bytes, message] : cases) {
    EXPECT_ERROR(folder.path("bad: ") + message, data::read_npy(folder.write("bad", bytes)));
  }
  for (size_t length = 0; length < good.size(); ++length) {
    EXPECT_ERROR("cut short", data::read_npy(folder.write("cut", good.substr(0, length)))) << length;
  }
}

std::string cifar_record(const std::string& labels) {
  return labels + std::string(1024, 'r') + std::string(1024, 'g') + std::string(1023, 'b') + labels.back();
}

TEST(Cifar, ReadsBothDataSets) {
  const ScratchFolder folder;
  for (char i = 1; i <= 5; ++i) folder.write("data_batch_" + std::to_string(i) + ".bin", cifar_record({i}));
  folder.write("test_batch.bin", cifar_record("\x09") + cifar_record("\0"s));
  const data::TensorDataset train = data::CIFAR10(folder.path());
  ASSERT_EQ(train.inputs().shape(), Shape({5, 3, 32, 32}));
  EXPECT_EQ(train.targets().dtype(), DType::Int64);
  EXPECT_VALUES(train.targets(), 1, 2, 3, 4, 5);
  EXPECT_VALUES(train.get(3).input.select(1, 31).select(1, 31), 'r', 'g', 4);
  EXPECT_VALUES(data::CIFAR10(folder.path(), {.train = false}).targets(), 9, 0);

  folder.write("train.bin", cifar_record("\x13\x63") + cifar_record("\1\2"));
  EXPECT_VALUES(data::CIFAR100(folder.path()).targets(), 99, 2);
  EXPECT_VALUES(data::CIFAR100(folder.path()).get(1).input.select(1, 31).select(1, 31), 'r', 'g', 2);
  EXPECT_ERROR(folder.path("test.bin: No such file"), data::CIFAR100(folder.path(), {.train = false}));
}

TEST(Cifar, NamesThePathAndTheFault) {
  const ScratchFolder folder;
  const std::string good = cifar_record("\1");
  const std::pair<std::string, std::string> cases[] = {
      {"", "it is cut short or of another kind: its 0 bytes"},
      {cifar_record("\1\1"), "it is cut short or of another kind: its 3074 bytes are not one or more records of 3073"},
      {good + cifar_record("\x0a"), "image 1 has the label 10, outside 0 to 9"},
      {"\x1f\x8b\x08", "it is compressed with gzip"},
      {"\x80\x02}q", "it is a pickle"}};
  for (const auto& [bytes, message] : cases) {
    EXPECT_ERROR(folder.path("bad: ") + message, data::read_cifar10(folder.write("bad", bytes)));
  }
  EXPECT_ERROR("max_bytes, which is 3000", data::read_cifar10(folder.write("good", good), {.max_bytes = 3000}));
}

}  // namespace
}  // namespace kiln
