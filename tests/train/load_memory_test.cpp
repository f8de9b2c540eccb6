// After a load, the pool holds what is in use and little more.

#include <gtest/gtest.h>
#include <kiln/kiln.h>

#include "scratch_folder.h"

namespace kiln {
namespace {

constexpr size_t kMegabyte = 1 << 20;

class LoadMemory : public testing::Test {
 protected:
  /// 32 MB.
  static nn::Sequential network() {
    nn::Sequential layers;
    for (int i = 0; i < 8; ++i) layers.push_back(nn::Linear(1024, 1024));
    return layers;
  }

  ScratchFolder folder;
  std::string path = folder.path("file");
  nn::Sequential model = network();
};

TEST_F(LoadMemory, WeightsGoBackToTheSystemOnceCopied) {
  save(model.state_dict(), path);
  pool::release();
  model.load_state_dict(load(path));
  EXPECT_LT(pool::stats().idle_bytes, 5 * kMegabyte);
}

TEST_F(LoadMemory, HalfPrecisionIsWidenedInPieces) {
  constexpr size_t kCount = (8 * kMegabyte) + 3;
  const std::string header = R"({"x":{"dtype":"F16","shape":[)" + std::to_string(kCount) + R"(],"data_offsets":[0,)" +
                             std::to_string(2 * kCount) + "]}}";
  std::string values(2 * kCount, '\0');
  values[1] = values.back() = '\x3c';
  folder.write("file", static_cast<char>(header.size()) + std::string(7, '\0') + header + values);
  pool::release();
  const Tensor x = load(path).at("x");
  EXPECT_LT(pool::stats().idle_bytes, 2 * kMegabyte);
  EXPECT_EQ(x[0].item() + x[-1].item(), 2);
  EXPECT_EQ(sum(x).item(), 2);
}

TEST_F(LoadMemory, ACheckpointLeavesNoCopies) {
  Checkpoint checkpoint;
  checkpoint.track("model", model).save(path);
  checkpoint.load(path);
  EXPECT_LT(pool::stats().idle_bytes, kMegabyte);
}

TEST_F(LoadMemory, AnInt8ModelLeavesNoFloatWeights) {
  nn::quantize(model, {ones({1, 1024})});
  EXPECT_LT(pool::stats().idle_bytes, kMegabyte);
  save(model.state_dict(), path);
  nn::Sequential served = network();
  nn::load_quantized(served, load(path));
  EXPECT_LT(pool::stats().idle_bytes, 5 * kMegabyte);
}

TEST_F(LoadMemory, ASmallFileLeavesALoopItsIdleMemory) {
  save({{"sample", zeros({1 << 20})}}, path);
  zeros({16 << 20}).materialize();
  load(path);
  EXPECT_GE(pool::stats().idle_bytes, 64 * kMegabyte);
}

}  // namespace
}  // namespace kiln
