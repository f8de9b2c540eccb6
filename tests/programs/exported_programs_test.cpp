// The programs that take an exported model.

#include <gmock/gmock.h>
#include <kiln/kiln.h>

#include <nlohmann/json.hpp>

#include "process.h"
#include "scratch_folder.h"

namespace kiln {
namespace {

const std::string kFiles = KILN_TESTS_DIR "/nn/exported/";

TEST(ExportedPrograms, TheExampleLearnsAFolderOfImages) {
  const ScratchFolder folder;
  for (int i = 0; i < 8; ++i) {
    const std::string name = "images/" + std::to_string(i % 2) + "/" + std::to_string(i) + ".png";
    write_png(full({3, 8, 8}, (0.8 * (i % 2)) + (0.02 * i)), folder.write(name, ""));
  }
  const Outcome outcome =
      run_program({"fine_tune_exported", "--model", kFiles + "net_in_eval.pt2", "--images", folder.path("images"),
                   "--size", "6", "--steps", "30", "--lr", "0.02", "--out", folder.path("out")});
  EXPECT_THAT(outcome.out, testing::HasSubstr("step 30 loss 0.00")) << outcome.err;
  EXPECT_NO_THROW(nn::load_exported(kFiles + "net.pt2").load_state_dict(load(folder.path("out/model.safetensors"))));
  EXPECT_THAT(run_program({"fine_tune_exported"}).err, testing::HasSubstr("either --images or --tokens"));
}

TEST(ExportedPrograms, TheBenchmarkGivesPyTorchsLosses) {
  const Outcome outcome = run_program({"kiln_bench", "--program", kFiles + "loss.pt2", "--steps", "1"});
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  const auto report = nlohmann::json::parse(outcome.out);
  EXPECT_EQ(report["workload"], "loss");
  EXPECT_THAT(report["losses"].get<std::vector<float>>(),
              testing::Pointwise(testing::FloatNear(1e-5), load(kFiles + "loss.safetensors").at("losses").to_vector()));
}

TEST(ExportedPrograms, AutocastComesFromTheFlagOrTheEnvironmentAndSaysSoOnce) {
  const auto expected = load(kFiles + "loss.safetensors").at("losses").to_vector();
  for (const char* way : {"--bf16", "KILN_AUTOCAST=1"}) {
    std::vector<std::string> words{"/usr/bin/env",
                                   "KILN_FORCE_BF16=1",
                                   std::string(KILN_BIN_DIR) + "/kiln_bench",
                                   "--program",
                                   kFiles + "loss.pt2",
                                   "--steps",
                                   "1"};
    words.insert(way[0] == '-' ? words.end() : words.begin() + 1, way);
    const Outcome outcome = run_program(words);
    ASSERT_EQ(outcome.status, 0) << outcome.err;
    EXPECT_THAT(outcome.err, testing::MatchesRegex("[^\n]*autocast: all products are rounded[^\n]*\n"));
    const auto losses = nlohmann::json::parse(outcome.out)["losses"].get<std::vector<float>>();
    EXPECT_THAT(losses, testing::Pointwise(testing::FloatNear(2e-2), expected));
    EXPECT_NE(losses, expected);
  }
}

}  // namespace
}  // namespace kiln
