#include <gmock/gmock.h>
#include <kiln/ops.h>
#include <kiln/serialize.h>

#include <nlohmann/json.hpp>

#include "fashion_files.h"
#include "process.h"

namespace kiln {
namespace {

using ::testing::HasSubstr;

Outcome launch(int ranks, std::vector<std::string> words, const ProcessOptions& options = {}) {
  words[0] = KILN_BIN_DIR "/" + words[0];
  words.insert(words.begin(), {KILN_MPIEXEC, "-n", std::to_string(ranks)});
  return run_program(words, options);
}

TEST(Job, EndsWhenOneRankDoesAndLeavesAWholeCheckpoint) {
  const std::pair<std::string, std::string> ends[] = {
      {"throws", "a bad sample"}, {"killed", "Killed"}, {"returns", "rank 1 has the end of the program"}};
  for (const auto& [how, message] : ends) {
    const ScratchFolder folder;
    const Outcome outcome = launch(3, {"failing_job", how, folder.path("checkpoint")});
    EXPECT_NE(outcome.status, 0) << how;
    EXPECT_THAT(outcome.out + outcome.err, HasSubstr(message));
    EXPECT_GE(load(folder.path("checkpoint")).at("step.value").item(), 1);
  }
}

TEST(Job, AProgramThatNeverAsksForOneIgnoresItsLauncher) {
  for (const char* variable : {"SLURM_STEP_NUM_TASKS=4", "PMI_SIZE=4", "OMPI_COMM_WORLD_SIZE=4", "PMIX_RANK=1"}) {
    const Outcome outcome = run_program({"/usr/bin/env", variable, KILN_BIN_DIR "/joining_job", "alone"});
    EXPECT_EQ(outcome.out + outcome.err, "samples 70\n") << variable;
  }
}

TEST(Job, ChecksTheSplitsThatItsRanksMadeBeforeTheyJoined) {
  const Outcome same = launch(2, {"joining_job", "same_seed"});
  EXPECT_EQ(same.status, 0);
  EXPECT_EQ(same.out + same.err, "ranks 2\nranks 2\n");
  const Outcome different = launch(2, {"joining_job", "own_seeds"});
  EXPECT_NE(different.status, 0);
  EXPECT_THAT(different.err, HasSubstr("random_split gave the ranks different parts before they joined"));
}

TEST(Job, CountsTheRanksOfMpirunAndNotTheTasksOfSlurmAroundIt) {
  const std::string program = KILN_BIN_DIR "/joining_job";
  const Outcome outcome =
      run_program({KILN_MPIEXEC, "-pmi-port", "-n", "2", "env", "SLURM_STEP_NUM_TASKS=1", program, "same_seed"});
  EXPECT_EQ(outcome.out, "ranks 2\nranks 2\n") << outcome.err;
}

TEST(Job, KeepsToTheThreadLevelThatMpiGranted) {
  const Outcome funneled = launch(2, {"joining_job", "funneled"});
  EXPECT_NE(funneled.status, 0);
  EXPECT_THAT(funneled.err, HasSubstr("only the thread that started MPI may make collective calls"));
  const Outcome single = launch(2, {"joining_job", "single"});
  EXPECT_EQ(single.status, 0) << single.err;
  EXPECT_THAT(single.err, HasSubstr("MPI runs at MPI_THREAD_SINGLE"));
}

TEST(KilnBench, PrintsOneLineAndTrainsAsOneProcessDoes) {
  const ScratchFolder folder;
  const Outcome two = launch(2, {"kiln_bench", "lenet", "--steps", "1", "--save", folder.path("two")});
  ASSERT_EQ(two.status, 0) << two.err;
  EXPECT_EQ(nlohmann::json::parse(two.out).at("workload"), "lenet");
  run_program({"kiln_bench", "lenet", "--steps", "1", "--save", folder.path("one")});
  const StateDict expected = load(folder.path("one"));
  for (const auto& [name, value] : load(folder.path("two"))) {
    EXPECT_TRUE(allclose(value, expected.at(name), {.rtol = 0, .atol = 1e-6})) << name;
  }
}

TEST(FashionMnist, ResumesOnAnotherNumberOfRanks) {
  const ScratchFolder folder;
  write_fashion_files(folder);
  const std::vector<std::string> words{"fashion_mnist",    "--data",   folder.path(), "--out",
                                       folder.path("run"), "--epochs", "8",           "--resume"};
  const Outcome killed = run_program(words, {.kill_at = "epoch 3/8  2/3"});
  ASSERT_EQ(killed.status, -1) << killed.err;
  const Outcome resumed = launch(3, words);
  ASSERT_EQ(resumed.status, 0) << resumed.err;
  EXPECT_THAT(resumed.err, testing::Not(HasSubstr("epoch 2/8")));
  EXPECT_THAT(resumed.out, testing::MatchesRegex("saved [^\n]*\ntest accuracy (0\\.9[0-9]{3}|1\\.0000)\n"));
  EXPECT_EQ(load(folder.path("run/model.safetensors")).at("5.num_batches_tracked").item(), 24);
  EXPECT_EQ(launch(2, words).out, resumed.out);
}

}  // namespace
}  // namespace kiln
