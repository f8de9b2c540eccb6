// Files that version 0.1.0 wrote give that version's results, but for rounding.

#include <gmock/gmock.h>

#include "runs.h"

namespace kiln::release {
namespace {

using ::testing::DoubleNear;
using ::testing::Pointwise;

std::string file(const std::string& name) { return KILN_RELEASE_FILES + name + ".safetensors"; }
Tensor result(const std::string& name) { return load(file("results")).at(name); }

void expect_result(const std::string& name, const std::vector<double>& values, double tolerance) {
  EXPECT_THAT(values, Pointwise(DoubleNear(tolerance), result(name).to_vector<double>())) << name;
}

void expect_whole(const StateDict& state, const StateDict& saved, double tolerance = 0) {
  EXPECT_EQ(state.size(), saved.size());
  for (const auto& [name, value] : saved) {
    EXPECT_EQ(state.at(name).dtype(), value.dtype()) << name;
    EXPECT_TRUE(allclose(state.at(name), value, {.rtol = 0, .atol = tolerance})) << name;
  }
}

TEST(ReleasedFiles, ACheckpointResumesInMidEpoch) {
  TrainingRun run(result("images"), result("labels"));
  run.checkpoint.load(file("checkpoint"));
  EXPECT_EQ(run.steps, 7);
  EXPECT_EQ(run.loader.epoch(), 1);
  EXPECT_EQ(run.loader.batch(), 2);
  EXPECT_EQ(default_generator().seed(), 1);
  std::vector<double> losses;
  std::vector<double> rates;
  run.train([&](const Tensor& loss) {
    losses.push_back(loss.item());
    rates.push_back(run.schedule.get_last_lr()[0]);
  });
  expect_result("losses", losses, 1e-4);
  expect_result("rates", rates, 1e-14);
  expect_whole(run.model.state_dict(), load(file("weights")), 1e-4);
}

TEST(ReleasedFiles, AOneCycleRunResumes) {
  CycleRun run;
  run.checkpoint.load(file("one_cycle"));
  run.train_until(10);
  expect_result("cycle", run.result(), 1e-6);
}

TEST(ReleasedFiles, WeightsLoad) {
  const NoGradGuard no_grad;
  nn::Sequential model = network();
  model.load_state_dict(load(file("weights")));
  model.eval();
  EXPECT_EQ(load_metadata(file("weights")), Metadata({{"steps", "15"}}));
  expect_whole(model.state_dict(), load(file("weights")));
  expect_result("weights", model(result("images")).to_vector<double>(), 1e-4);
}

TEST(ReleasedFiles, AnInt8ModelLoads) {
  nn::Sequential model = network();
  nn::load_quantized(model, load(file("int8")));
  expect_whole(model.state_dict(), load(file("int8")));
  // CPUs with and without VNNI differ in the last bit of each weight.
  const Tensor expected = result("int8");
  EXPECT_LT(norm(model(result("images")) - expected).item(), 0.02 * norm(expected).item());
}

TEST(ReleasedFiles, AnInt8LayerWhoseSumsPass32BitsGivesTheRightResult) {
  nn::Linear layer(67000, 1, {.bias = false});
  nn::load_quantized(layer, load(file("long_int8")));
  expect_whole(layer.state_dict(), load(file("long_int8")));
  EXPECT_NEAR(layer(ones({1, 67000})).item(), 67000, 7);
}

}  // namespace
}  // namespace kiln::release
