#include <kiln/data.h>
#include <kiln/ops.h>
#include <sys/resource.h>

#include <csignal>

#include "expect_error.h"
#include "expect_tensor.h"
#include "scratch_folder.h"
#include "zip_files.h"

namespace kiln {
namespace {

using namespace std::string_literals;
using ::testing::ElementsAre;
using ::testing::Key;

std::string npy(const std::string& type, const std::string& shape, const std::string& values) {
  const std::string header = "{'descr': '" + type + "', 'fortran_order': False, 'shape': " + shape + ", }";
  return "\x93NUMPY\1\0\x76\0"s + header + std::string(117 - header.size(), ' ') + '\n' + values;
}

// NumPy 2.5 wrote the file: savez_compressed(path, arange(3, dtype=">i2"), größe=arange(6.0).reshape(2, 3).T,
// flag=True, classes=["ant", "bee"]).
TEST(Npz, ReadsWhatNumPyWrote) {
  const std::string path = KILN_TESTS_DIR "/train/numpy.npz";
  const StateDict arrays = data::read_npz(path, {.names = {"arr_0", "größe", "flag"}});
  EXPECT_VALUES(arrays.at("arr_0"), 0, 1, 2);
  EXPECT_VALUES(arrays.at("größe"), 0, 3, 1, 4, 2, 5);
  EXPECT_EQ(arrays.at("flag").dtype(), DType::Bool);
  EXPECT_ERROR("\"classes.npy\" in " + path + ": its type \"<U3\" is not", data::read_npz(path));
  EXPECT_ERROR(R"(no array "x", but has ["arr_0", "classes", "flag", "größe"])", data::read_npz(path, {{"x"}}));
}

TEST(Npz, ReadsZip64AndLeavesOutWhatIsNoArray) {
  const ScratchFolder folder;
  const std::string values = npy("|u1", "(2,)", "\1\2");
  const StateDict arrays = data::read_npz(folder.write(
      "a.npz",
      zip64_file({{"a.npy", values}, {"b/"}, {"b/c.npy", values, 8}, {"__MACOSX/._a.npy", "x"}, {"notes.txt"}})));
  ASSERT_THAT(arrays, ElementsAre(Key("a"), Key("b/c")));
  EXPECT_VALUES(arrays.at("a"), 1, 2);
  EXPECT_VALUES(arrays.at("b/c"), 1, 2);
}

TEST(Npy, IsWrittenAsNumPyWritesIt) {
  const ScratchFolder folder;
  const std::pair<Tensor, std::string> cases[] = {
      {arange(4).reshape({2, 2}).to(DType::UInt8).t(), npy("|u1", "(2, 2)", "\0\2\1\3"s)},
      {full({1}, 1.5), npy("<f4", "(1,)", "\0\0\xc0\x3f"s)},
      {full({}, -1), npy("<i8", "()", std::string(8, '\xff'))},
      {zeros({0, 3}).to(DType::Bool), npy("|b1", "(0, 3)", "")}};
  for (const auto& [tensor, bytes] : cases) {
    data::write_npy(tensor, folder.path("a.npy"));
    EXPECT_EQ(folder.read("a.npy"), bytes);
  }
  EXPECT_ERROR("write_npy", data::write_npy({}, folder.path("a.npy")));
}

TEST(Npz, KeepsEveryTypeAndShape) {
  const ScratchFolder folder;
  StateDict saved{{"", ones({})}, {"a/ü.npy", zeros({2, 0})}, {"large", randn({300, 70}).t().requires_grad_()}};
  for (const DType dtype : {DType::Bool, DType::Int8, DType::UInt8, DType::Int64, DType::Float32, DType::Float64}) {
    saved[std::string(to_string(dtype))] = arange(5000).to(dtype).slice(0, 1);
  }
  for (const bool compressed : {false, true}) {
    data::write_npz(saved, folder.path(compressed ? "small" : "large"), {compressed});
    const StateDict loaded = data::read_npz(folder.path(compressed ? "small" : "large"));
    ASSERT_EQ(loaded.size(), saved.size());
    for (const auto& [name, tensor] : saved) {
      EXPECT_EQ(loaded.at(name).dtype(), tensor.dtype());
      EXPECT_TRUE(equal(loaded.at(name), tensor)) << name;
    }
  }
  EXPECT_LT(folder.read("small").size(), folder.read("large").size() * 2 / 3);
  data::write_npz({}, folder.path("small"));
  EXPECT_TRUE(data::read_npz(folder.path("small")).empty());
}

TEST(Npz, AFailedWriteLeavesTheOldFile) {
  const ScratchFolder folder;
  const std::string path = folder.write("a", "old");
  EXPECT_ERROR("\"b\" is undefined", data::write_npz({{"a", ones({1})}, {"b", {}}}, path));
  EXPECT_ERROR("no NUL", data::write_npz({{"a\0b"s, ones({1})}}, path));
  EXPECT_ERROR("at most 65535 bytes", data::write_npz({{std::string(70000, 'a'), ones({1})}}, path));
  EXPECT_ERROR("cannot write \"\\xff.npy\"", data::write_npz({{"\xff", ones({1})}}, path));

  // A limit on file size stands in for a full disk.
  rlimit before{};
  getrlimit(RLIMIT_FSIZE, &before);
  const rlimit small{4096, before.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  EXPECT_ERROR(path + ": File too large", data::write_npz({{"a", ones({9999})}}, path));
  EXPECT_ERROR(path + ": File too large", data::write_npy(ones({9999}), path));
  setrlimit(RLIMIT_FSIZE, &before);
  std::signal(SIGXFSZ, handler);
  EXPECT_EQ(folder.read("a"), "old");
  EXPECT_THAT(folder.names(), ElementsAre("a"));
}

TEST(Npz, NamesThePathAndTheFault) {
  const ScratchFolder folder;
  const std::string good = npy("|u1", "(4,)", "abcd");
  const std::string zeros = npy("|u1", "(100000,)", std::string(100000, '\0'));
  std::string flipped = zip64_file({{"a.npy", good}});
  flipped[flipped.find("abcd")] ^= 1;
  const std::pair<std::string, std::string> cases[] = {
      {"", "it is empty"},
      {good, "it is not a zip archive"},
      {flipped, "it is damaged (CRC error)"},
      {zip64_file({{"data.pkl", good}}), "it is a zip archive without .npy files"},
      {zip64_file({{"a.npy", good}, {"a.npy", good}}), "it has two members named \"a.npy\""},
      {zip64_file({{"a.npy", good, 12}}), "\"a.npy\" is packed with method 12"},
      {zip64_file({{.name = "a.npy", .contents = good, .flags = 1}}), "No password provided"},
      {zip64_file({{"a.npy", good + "e", 8}}), "it holds more than the [4] values"},
      {zip64_file({{"a.npy", npy("|u1", "(4000000000,)", "ab"), 8}}), "it is cut short, with 2 of the 4000000000"},
      {zip64_file({{.name = "a.npy", .contents = good + "e", .method = 8, .claimed_size = 132}}), "it is"},
      {zip64_file({{.name = "a.npy", .contents = good, .method = 8, .claimed_size = 133}}), "it is"},
      {zip64_file({{.name = "a.npy", .contents = good, .claimed_size = 1L << 40}}), "the 132 packed bytes of"},
      {zip64_file({{.name = "a.npy", .contents = zeros, .method = 8, .copies = 50}}), "its members claim more"}};
  for (const auto& [bytes, message] : cases) {
    EXPECT_ERROR(folder.path("bad: ") + message, data::read_npz(folder.write("bad", bytes)));
  }
  const std::string whole = zip64_file({{"a.npy", good, 8}});
  for (size_t length = 2; length < whole.size(); ++length) {
    EXPECT_ERROR("cut short or damaged", data::read_npz(folder.write("cut", whole.substr(0, length)))) << length;
  }
  EXPECT_ERROR(folder.path("absent: No such file"), data::read_npz(folder.path("absent")));
}

TEST(Npz, LimitsAllArraysTogether) {
  const ScratchFolder folder;
  const std::string widened = npy("<i2", "(2,)", "abcd");
  const std::string path = folder.write("a", zip64_file({{"a.npy", widened}, {"b.npy", widened}}));
  EXPECT_EQ(data::read_npz(path, {.max_bytes = 32}).size(), 2);
  EXPECT_ERROR("its arrays take 32 bytes, and max_bytes is 31", data::read_npz(path, {.max_bytes = 31}));
  EXPECT_EQ(data::read_npz(path, {.names = {"b"}, .max_bytes = 16}).size(), 1);
}

}  // namespace
}  // namespace kiln
