#include <gmock/gmock.h>
#include <kiln/serialize.h>

#include "fashion_files.h"
#include "process.h"

namespace kiln {
namespace {

using ::testing::ContainsRegex;
using ::testing::HasSubstr;
using ::testing::Not;

class FashionMnist : public ::testing::Test {
 protected:
  FashionMnist() { write_fashion_files(folder); }

  Outcome train(const std::string& out, std::vector<std::string> flags, const ProcessOptions& options = {}) const {
    flags.insert(flags.begin(), {"fashion_mnist", "--data", folder.path(), "--out", folder.path(out)});
    return run_program(flags, options);
  }

  void expect_failure(const std::vector<std::string>& flags, const std::string& message) const {
    const Outcome outcome = train("run", flags);
    EXPECT_EQ(outcome.status, 1) << message;
    EXPECT_THAT(outcome.err, HasSubstr(message));
  }

  ScratchFolder folder;
};

TEST_F(FashionMnist, LearnsAndEndsWithTheSameBytesAfterKills) {
  const Outcome whole = train("new/whole", {"--epochs", "8"});
  ASSERT_EQ(whole.status, 0) << whole.err;
  EXPECT_THAT(whole.out, ContainsRegex("\ntest accuracy (0\\.9[0-9]{3}|1\\.0000)\n$"));
  const StateDict state = load(folder.path("new/whole/model.safetensors"));
  EXPECT_EQ(state.size(), 16);
  EXPECT_EQ(state.at("5.num_batches_tracked").item<int64_t>(), 24);
  EXPECT_EQ(state.at("9.weight").shape(), Shape({128, 3136}));

  const std::vector<std::string> resume{"--epochs", "8", "--resume", "--checkpoint-every", "2"};
  const ProcessOptions kills[] = {{.kill_at = " 1/3"},                             // Before any step is saved.
                                  {.kill_at = " 2/3"},                             // After a checkpoint in an epoch.
                                  {.kill_at = " 3/3"},                             // About to write one.
                                  {.kill_at = " 1/3", .kill_after_writing = 100},  // In its header.
                                  {.kill_at = " 3/3", .kill_after_writing = 2'000'000}};  // In its tensors.
  for (const ProcessOptions& options : kills) {
    const Outcome killed = train("killed", resume, options);
    EXPECT_EQ(killed.status, -1) << options.kill_at << '\n' << killed.err;
  }
  train("killed", resume, {.kill_at = "epoch 8/8  3/3", .kill_after_writing = 1'000'000});
  for (int again = 0; again < 2; ++again) {
    const Outcome resumed = train("killed", resume);
    EXPECT_EQ(resumed.status, 0) << resumed.err;
    EXPECT_THAT(resumed.err, Not(HasSubstr("epoch 7/8")));
    EXPECT_TRUE(folder.read("killed/model.safetensors") == folder.read("new/whole/model.safetensors"));
  }
  EXPECT_TRUE(folder.read("killed/checkpoint.safetensors") == folder.read("new/whole/checkpoint.safetensors"));
  for (const auto& entry : std::filesystem::directory_iterator(folder.path("killed"))) {
    EXPECT_THAT(entry.path().filename().string(), Not(HasSubstr(".kiln-partial")));
  }
}

TEST_F(FashionMnist, LearnsAndResumesExactlyInBFloat16) {
  setenv("KILN_FORCE_BF16", "1", 1);
  const Outcome whole = train("whole", {"--epochs", "8", "--bf16"});
  const std::vector<std::string> resume{"--epochs", "8", "--bf16", "--resume", "--checkpoint-every", "2"};
  EXPECT_EQ(train("killed", resume, {.kill_at = "epoch 4/8  3/3"}).status, -1);
  EXPECT_EQ(train("killed", resume).status, 0);
  unsetenv("KILN_FORCE_BF16");
  EXPECT_THAT(whole.out, ContainsRegex("\ntest accuracy (0\\.9[0-9]{3}|1\\.0000)\n$"));
  EXPECT_TRUE(folder.read("killed/checkpoint.safetensors") == folder.read("whole/checkpoint.safetensors"));
  for (const auto& [name, tensor] :
       load(folder.path("whole/checkpoint.safetensors"), TensorFileOptions{.keep_bfloat16 = true})) {
    EXPECT_NE(tensor.dtype(), DType::BFloat16) << name;
  }
}

TEST_F(FashionMnist, DrawsABarOnATerminalWhateverTheLocale) {
  setenv("LC_ALL", "xx_XX.UTF-8", 1);
  const Outcome outcome = train("run", {"--epochs", "1"}, {.terminal = true});
  unsetenv("LC_ALL");
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.err, ContainsRegex("\repoch 1/1 \\[=+\\] 3/3  loss [0-9.]+"));
}

TEST_F(FashionMnist, ExplainsItsFailures) {
  ASSERT_EQ(train("run", {"--epochs", "1"}).status, 0);
  expect_failure({"--resume"}, "saved with --epochs 1, but this run has --epochs 2");
  expect_failure({"--epochs", "1", "--seed", "5", "--resume"}, "saved with --seed 0, but this run has --seed 5");
  expect_failure({"--epochs", "0"}, "--epochs");
  expect_failure({"--fast"}, "--fast");
  folder.write("t10k-labels-idx1-ubyte", idx_header(8, {50}) + std::string(50, 10));
  expect_failure({}, "a label outside 0 to 9");
  folder.write("t10k-labels-idx1-ubyte", idx_header(8, {1}) + '\1');
  expect_failure({}, "have shapes [50, 28, 28] and [1]");
  std::filesystem::remove(folder.path("train-labels-idx1-ubyte"));
  expect_failure({}, "neither train-labels-idx1-ubyte nor");
  EXPECT_THAT(run_program({"fashion_mnist", "--help"}).out, HasSubstr("--resume"));
}

TEST_F(FashionMnist, KeepsTheLastCheckpointWhenResumeIsForgotten) {
  ASSERT_EQ(train("run", {"--epochs", "1"}).status, 0);
  const std::string trained = folder.read("run/checkpoint.safetensors");
  EXPECT_THAT(train("run", {"--epochs", "1", "--seed", "1"}).err, HasSubstr("checkpoint.previous.safetensors"));
  EXPECT_TRUE(folder.read("run/checkpoint.previous.safetensors") == trained);
}

}  // namespace
}  // namespace kiln
