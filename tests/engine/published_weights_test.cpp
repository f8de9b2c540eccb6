// safetensors files as other programs write them.

#include <fmt/format.h>
#include <kiln/ops.h>
#include <kiln/serialize.h>

#include <cmath>

#include "expect_error.h"
#include "expect_tensor.h"
#include "scratch_folder.h"

namespace kiln {
namespace {

using namespace std::string_literals;
using ::testing::ElementsAre;
using ::testing::Key;

class PublishedWeights : public testing::Test {
 protected:
  std::string write(const std::string& header, const std::string& data = "") const {
    return folder.write("file", static_cast<char>(header.size()) + std::string(7, '\0') + header + data);
  }

  std::string write_vector(const std::string& dtype, size_t count, const std::string& data,
                           const std::string& margin = "") const {
    return write(
        fmt::format(
            R"({0}{{"__metadata__":{{"format":"pt"}},"x":{{"dtype":"{1}","shape":[{2}],"data_offsets":[0,{3}]}}}}{0})",
            margin, dtype, count, data.size()),
        data);
  }

  std::string write_index(const std::string& text) const { return folder.write("model.safetensors.index.json", text); }

  ScratchFolder folder;
};

TEST_F(PublishedWeights, AHeaderMayHaveWhiteSpaceAroundIt) {
  for (const char* margin : {" ", "\r\n\t", "                                        "}) {
    EXPECT_VALUES(load(write_vector("U8", 2, "\1\2", margin)).at("x"), 1, 2);
  }
  EXPECT_ERROR("its header is not a JSON object", load(write(" []")));
  EXPECT_ERROR("its header is not valid JSON", load(write("  ")));
}

TEST_F(PublishedWeights, U64BecomesInt64IfItFits) {
  const std::string ones(7, '\xff');
  EXPECT_THAT(load(write_vector("U64", 2, "\5\0\0\0\0\0\0\0"s + ones + '\x7f')).at("x").to_vector<int64_t>(),
              ElementsAre(5, INT64_MAX));
  EXPECT_ERROR("\"x\" from " + folder.path("file") + ": 18446744073709551615 is too large for int64",
               load(write_vector("U64", 1, ones + '\xff')));
}

TEST_F(PublishedWeights, Float8BecomesFloat32) {
  EXPECT_VALUES(load(write_vector("F8_E4M3", 7, "\x38\xc2\x7e\x78\x01\x7f\xff")).at("x"), 1, -2.5, 448, 256, 0x1p-9,
                NAN, NAN);
  EXPECT_VALUES(load(write_vector("F8_E5M2", 6, "\x3c\xc1\x7b\x01\xfc\x7e")).at("x"), 1, -2.5, 57344, 0x1p-16,
                -INFINITY, NAN);
}

TEST_F(PublishedWeights, MetadataNeedsNoKnownType) {
  const Metadata expected{{"format", "pt"}};
  EXPECT_EQ(load_metadata(write_vector("F8_E4M3", 2, "12")), expected);
  for (const std::string dtype : {"F4", "F8_E8M0", "C64"}) {
    const std::string path = write_vector(dtype, 2, "1");
    EXPECT_EQ(load_metadata(path), expected);
    EXPECT_ERROR("\"x\" has the dtype " + dtype + ", which is not supported", load(path));
  }
  EXPECT_ERROR("must be a start and an end",
               load_metadata(write(R"({"x":{"dtype":"F4","shape":[],"data_offsets":[1]}})")));
}

TEST_F(PublishedWeights, AnIndexLoadsAllShards) {
  folder.write("parts/placeholder", "");
  save({{"a", tensor({1.0})}, {"tied", tensor({2.0})}}, folder.path("one"));
  save({{"tied", tensor({3.0})}, {"unlisted", tensor({4.0})}}, folder.path("parts/two"));
  const std::string text = R"({"metadata": {"total_size": 16, "by": "me", "more": {"a": [1]}},)"
                           "\r\n"
                           R"("weight_map": {"a": "one", "tied": "./parts/two"}})";
  // A download cache links each name to a file elsewhere.
  std::filesystem::create_symlink(folder.write("blobs/1", text), folder.path("link.json"));
  for (const std::string& path : {write_index("\xef\xbb\xbf" + text), folder.path("link.json")}) {
    const StateDict state = load(path);
    ASSERT_THAT(state, ElementsAre(Key("a"), Key("tied"), Key("unlisted")));
    EXPECT_VALUES(cat({state.at("a"), state.at("tied"), state.at("unlisted")}), 1, 3, 4);
    EXPECT_EQ(load_metadata(path), Metadata({{"by", "me"}, {"more", R"({"a":[1]})"}, {"total_size", "16"}}));
  }
  save({{"a", tensor({5.0})}}, folder.path("weights.json"));
  EXPECT_VALUES(load(folder.path("weights.json")).at("a"), 5);
}

TEST_F(PublishedWeights, NamesWhatIsWrongWithAnIndex) {
  save({{"a", ones({1})}, {"c", ones({1})}}, folder.path("one"));
  save({{"b", ones({1})}, {"c", ones({1})}}, folder.path("two"));
  const auto mapping = [](const std::string& entries) { return R"({"weight_map": {)" + entries + "}}"; };
  const std::pair<std::string, std::string> cases[] = {
      {"", "it is not valid JSON"},
      {"\xff\xfe{\0}\0"s, "it is not valid JSON near byte 1"},
      {"[]", "it is not a JSON object"},
      {"version https://git-lfs.github.com/spec/v1\n", "it is a Git LFS pointer"},
      {R"({"model_type": "bert"})", "it has no weight_map"},
      {R"({"metadata": 1, "weight_map": {}})", "its metadata must be a JSON object"},
      {std::string(100'000, '['), "it is nested deeper than the limit of 16"},
      {mapping(R"("a": "one", "a": "two")"), "it has the key \"a\" twice"},
      {mapping(R"("a": 1)"), "must give a file name for \"a\", but gives number"},
      {mapping(R"("a": "")"), "not a path within its folder"},
      {mapping(R"("a": "parts/../../one")"), "not a path within its folder"},
      {mapping(R"("a": ")" + folder.path("one") + '"'), "not a path within its folder"},
      {mapping(R"("a": "three")"), "/three: No such file"},
      {mapping(R"("a": "model.safetensors.index.json")"), "cannot load"},
      {mapping(R"("b": "one")"), "it puts \"b\" in one, which does not hold it"},
      {mapping(R"("a": "one", "b": "two")"), "it does not list \"c\", which both one and two hold"}};
  for (const auto& [text, cause] : cases) EXPECT_ERROR(cause, load(write_index(text)));
}

}  // namespace
}  // namespace kiln
