// The files of torch.save. exported/write_files.py writes the real ones.

#include <gmock/gmock.h>
#include <kiln/nn/linear.h>
#include <kiln/ops.h>

#include "../train/zip_files.h"
#include "expect_error.h"
#include "expect_tensor.h"
#include "scratch_folder.h"

namespace kiln {
namespace {

using namespace std::string_literals;
using testing::Pair;

std::string file(const std::string& name) { return KILN_TESTS_DIR "/nn/exported/" + name; }

TEST(TorchFiles, GiveTensorsNumbersAndStringsByDottedNames) {
  for (const char* name : {"checkpoint.pt", "protocol4.pt"}) {
    const StateDict state = load(file(name));
    EXPECT_EQ(state.size(), 23);
    EXPECT_EQ(state.at("model.weight").shape(), Shape({1, 2}));
    EXPECT_VALUES(state.at("optimizer.state.0.exp_avg"), 0.1, 0.1);
    EXPECT_VALUES(state.at("views.1"), 1, 9, 2, 10, 3, 11);
    EXPECT_VALUES(state.at("views.2"), 1, 1, 1, 1);
    EXPECT_EQ(state.at("views.3").shape(), Shape({0, 3}));
    state.at("views.0") += 1;
    EXPECT_VALUES(state.at("views.4"), 6);
    for (const auto& [key, tensor] : state) {
      if (!key.starts_with("types.")) continue;
      EXPECT_VALUES(tensor, 0, 1, 1) << key;
    }
    EXPECT_THAT(
        load_metadata(file(name)),
        testing::IsSupersetOf({Pair("epoch", "3"), Pair("name", "süß"), Pair("optimizer.param_groups.0.lr", "0.25"),
                               Pair("milestones.30", "1"), Pair("size.1", "4"), Pair("dtype", "torch.float16")}));
  }
}

class MadeUpTorchFile : public testing::Test {
 protected:
  static std::string text(const std::string& value) { return 'X' + little_endian(value.size(), 4) + value; }
  static std::string number(int32_t value) { return 'J' + little_endian(value, 4); }

  /// A vector over two floats that were on a GPU.
  static std::string tensor_at(int32_t offset, int32_t size, int32_t stride) {
    return "ctorch._utils\n_rebuild_tensor_v2\n((" + text("storage") + "ctorch\nFloatStorage\n" + text("0") +
           text("cuda:0") + number(2) + "tQ" + number(offset) + number(size) + '\x85' + number(stride) + "\x85\x89}tR";
  }

  StateDict load_pickle(const std::string& body, const std::vector<ZipMember>& more = {}) const {
    std::vector<ZipMember> members{{"a/data.pkl", "\x80\2" + body + '.'}, {"a/data/0", "\0\0\x80\x3f\0\0\0\x40"s}};
    members.insert(members.end(), more.begin(), more.end());
    return load(folder.write("file.pth", zip64_file(members)));
  }

  ScratchFolder folder;
};

TEST_F(MadeUpTorchFile, MayBeZip64AndFromAGpu) {
  EXPECT_VALUES(load_pickle('}' + text("w") + tensor_at(0, 2, 1) + 's').at("w"), 1, 2);
}

TEST_F(MadeUpTorchFile, RunsNothing) {
  EXPECT_ERROR("\"os.system\"", load_pickle("cos\nsystem\n" + text("touch " + folder.path("ran")) + "\x85R"));
  EXPECT_FALSE(folder.names().contains("ran"));
  EXPECT_ERROR("save model.state_dict()", load(file("whole_model.pt")));
}

TEST_F(MadeUpTorchFile, StaysInsideItsStorage) {
  for (const auto& [offset, size, stride] :
       {std::array{1, 2, 1}, {-1, 1, 1}, {0, 3, 1}, {1, 2, -1}, {0, 2, INT32_MAX}}) {
    EXPECT_ERROR("lies outside", load_pickle(tensor_at(offset, size, stride)));
  }
}

TEST_F(MadeUpTorchFile, IsRefusedPastALimit) {
  EXPECT_ERROR("32 levels", load_pickle("]q\0h\0a"s));  // A list that holds itself.
  std::string doubling = "N";
  for (int level = 0; level < 30; ++level) doubling += "q\0h\0\x86"s;
  EXPECT_ERROR("more than the limit", load_pickle(doubling));
  EXPECT_ERROR("more than the limit", load_pickle(std::string(2'000'001, 'N')));
  EXPECT_ERROR("it unpacks to", load_pickle("N", {{"a/data/1", std::string(1 << 20, 'x'), 8, 0, 1 << 20},
                                                  {"a/data/2", std::string(200 << 20, '\0'), 8}}));
}

TEST_F(MadeUpTorchFile, IsRefusedIfDamagedOrAmbiguous) {
  const std::string whole =
      "}(" + text("a.b") + tensor_at(0, 1, 1) + text("a") + '}' + text("b") + tensor_at(1, 1, 1) + "su";
  EXPECT_ERROR("two tensors named \"a.b\"", load_pickle(whole));
  const std::string one = tensor_at(0, 2, 1);
  for (size_t place = 0; place < one.size(); ++place) EXPECT_THROW(load_pickle(one.substr(place + 1)), Error) << place;
  EXPECT_ERROR("big-endian", load_pickle("N", {{"a/byteorder", "big"}}));
}

}  // namespace
}  // namespace kiln
