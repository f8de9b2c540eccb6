#include <gmock/gmock.h>
#include <kiln/kiln.h>

#include <nlohmann/json.hpp>
#include <set>

#include "process.h"
#include "workloads.h"

namespace kiln {
namespace {

using benchmarks::workloads;
using ::testing::HasSubstr;

nlohmann::json bench(std::vector<std::string> words) {
  words.insert(words.begin(), "kiln_bench");
  const Outcome outcome = run_program(words);
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_EQ(std::ranges::count(outcome.out, '\n'), 1);
  return nlohmann::json::parse(outcome.out);
}

TEST(KilnBench, PrintsOneLineOfJson) {
  const nlohmann::json report = bench({"lenet", "--steps", "2"});
  EXPECT_EQ(report.size(), 5);
  EXPECT_EQ(report.at("workload"), "lenet");
  for (const char* name : {"step_ms", "first_step_ms", "peak_rss_mb"}) EXPECT_GT(report.at(name), 0) << name;
  for (const char* name : {"hits", "misses", "evictions", "largest"}) {
    EXPECT_TRUE(report.at("cache").at(name).is_number_integer()) << name;
  }
}

TEST(KilnBench, MoreStepsCreateNoMorePrimitives) {
  setenv("KILN_NUM_THREADS", "1", 1);  // Threads that ask for one new primitive together each count a miss.
  const nlohmann::json few = bench({"lenet", "--steps", "1"});
  const nlohmann::json more = bench({"lenet", "--seconds", "0"});
  unsetenv("KILN_NUM_THREADS");
  EXPECT_EQ(more.at("cache").at("misses"), few.at("cache").at("misses"));
}

TEST(KilnBench, RunsOneDnnsPrimitivesOnRequest) {
  setenv("KILN_KERNELS", "onednn", 1);
  setenv("ONEDNN_VERBOSE", "1", 1);
  const Outcome outcome = run_program({"kiln_bench", "lenet", "--steps", "1"});
  unsetenv("KILN_KERNELS");
  unsetenv("ONEDNN_VERBOSE");
  for (const std::string primitive : {"convolution", "pooling", "eltwise"}) {
    for (const char* direction : {"forward_training", "backward_data"}) {
      EXPECT_THAT(outcome.out, testing::ContainsRegex("exec,cpu," + primitive + ",[^,]*," + direction));
    }
  }
}

TEST(KilnBench, RefusesAnUnknownOrContradictoryChoiceOfKernels) {
  setenv("KILN_KERNELS", "fast", 1);
  EXPECT_THAT(run_program({"kiln_bench", "mlp"}).err, HasSubstr("KILN_KERNELS must be auto, onednn or reference"));
  setenv("KILN_KERNELS", "onednn", 1);
  setenv("KILN_ONEDNN_ENABLED", "0", 1);
  EXPECT_THAT(run_program({"kiln_bench", "mlp"}).err, HasSubstr("contradicts KILN_ONEDNN_ENABLED=0"));
  unsetenv("KILN_KERNELS");
  unsetenv("KILN_ONEDNN_ENABLED");
}

TEST(KilnBench, StartsFromAFileAndSavesTheResult) {
  const ScratchFolder folder;
  const auto model = workloads().at("mlp").build();
  const Tensor input = randn({64, 784});
  const Tensor target = randint(10, {64});
  StateDict start{{"batch.input", input}, {"batch.target", target}};
  start.merge(model->state_dict());
  save(start, folder.path("start"));

  const nlohmann::json losses =
      bench({"mlp", "--start", folder.path("start"), "--save", folder.path("end")}).at("losses");
  ASSERT_EQ(losses.size(), 3);
  optim::SGD optimizer(model->parameters(), {.lr = 0.01, .momentum = 0.9});
  for (const double printed : losses) {
    optimizer.zero_grad();
    const Tensor loss = cross_entropy((*model)(input), target);
    EXPECT_FLOAT_EQ(static_cast<float>(printed), loss.item());
    loss.backward();
    optimizer.step();
  }
  const StateDict end = load(folder.path("end"));
  for (const auto& [name, value] : model->state_dict()) EXPECT_TRUE(allclose(end.at(name), value)) << name;

  EXPECT_EQ(bench({"mlp", "--start", folder.path("start"), "--steps", "1"}).at("losses").size(), 1);
  EXPECT_THAT(run_program({"kiln_bench", "lenet", "--start", folder.path("start")}).err, HasSubstr("wrong shape"));
  EXPECT_THAT(run_program({"kiln_bench", "mlp", "--start", folder.path("end")}).err, HasSubstr("lacks batch.input"));
}

TEST(KilnBench, RefusesWrongFlags) {
  const std::vector<std::string> cases[] = {{"kiln_bench"},
                                            {"kiln_bench", "vgg"},
                                            {"kiln_bench", "mlp", "--steps", "0"},
                                            {"kiln_bench", "mlp", "--seconds", "nan"},
                                            {"kiln_bench", "mlp", "--steps", "1", "--seconds", "1"},
                                            {"kiln_bench", "unet_variable", "--start", "file"}};
  for (const auto& words : cases) {
    const Outcome outcome = run_program(words);
    EXPECT_EQ(outcome.status, 1) << words.back();
    EXPECT_EQ(outcome.out, "");
    EXPECT_NE(outcome.err, "");
  }
}

TEST(Workloads, HaveTheSizesOfPyTorchs) {
  // The number of entries in each model's state_dict(), and of values in its parameters().
  const std::map<std::string, std::pair<size_t, int64_t>> expected{{"mlp", {6, 235146}},
                                                                   {"lenet", {10, 61706}},
                                                                   {"convnet", {16, 421738}},
                                                                   {"alexnet", {16, 60965224}},
                                                                   {"resnet18", {122, 11689512}},
                                                                   {"mobilenet_v2", {314, 3504872}},
                                                                   {"unet", {66, 117412}},
                                                                   {"unet_variable", {66, 117412}},
                                                                   {"resnet18_infer", {122, 11689512}},
                                                                   {"dense_gelu_infer", {16, 8398848}},
                                                                   {"physics", {8, 8577}},
                                                                   {"wgan_critic", {6, 36513}}};
  ASSERT_EQ(workloads().size(), expected.size());
  for (const auto& [name, workload] : workloads()) {
    const auto model = workload.build();
    int64_t values = 0;
    for (const Tensor& parameter : model->parameters()) values += parameter.numel();
    EXPECT_EQ(std::pair(model->state_dict().size(), values), expected.at(name)) << name;

    const NoGradGuard no_grad;
    Shape shape = workload.shape;
    shape[0] = 1;
    const Tensor output = (*model)(zeros(shape));
    EXPECT_EQ(output.size(1), workload.classes) << name;
    EXPECT_EQ(output.dim(), workload.per_pixel ? 4 : 2) << name;
  }

  std::set<std::string> sizes;
  for (int64_t step = 0; step < 1250; ++step) sizes.insert(to_string(benchmarks::variable_size(step)));
  EXPECT_EQ(sizes.size(), 625);
  EXPECT_EQ(benchmarks::variable_size(26), Shape({60, 80}));
}

}  // namespace
}  // namespace kiln
