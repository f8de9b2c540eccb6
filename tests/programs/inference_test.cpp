// What an inference workload runs once it is warm, in oneDNN's own words.

#include <gmock/gmock.h>

#include <algorithm>

#include "process.h"

namespace kiln {
namespace {

using Lines = std::vector<std::string>;

Lines primitives_run(const std::string& workload, int steps) {
  setenv("ONEDNN_VERBOSE", "1", 1);
  const Outcome outcome = run_program({"kiln_bench", workload, "--steps", std::to_string(steps)});
  unsetenv("ONEDNN_VERBOSE");
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  Lines lines;
  std::istringstream text(outcome.out);
  for (std::string line; std::getline(text, line);) {
    if (line.find(",exec,cpu,") != std::string::npos) lines.push_back(line);
  }
  return lines;
}

/// Those of all calls after the first.
struct Warm {
  explicit Warm(const std::string& workload) : lines(primitives_run(workload, 1)) {
    const auto each = std::ssize(primitives_run(workload, 2)) - std::ssize(lines);
    lines.erase(lines.begin(), lines.end() - (kCalls * each));
  }

  int64_t per_call(const std::string& word) const {
    const auto count = std::ranges::count_if(lines, [&](const auto& line) { return line.find(word) != line.npos; });
    EXPECT_EQ(count % kCalls, 0) << word;
    return count / kCalls;
  }

  static constexpr int64_t kCalls = 3;  // Of the three to warm up and the one that is timed.
  Lines lines;
};

TEST(Inference, DenseGeluRunsEightMatrixPrimitivesAndNothingElse) {
  const Warm warm("dense_gelu_infer");
  EXPECT_EQ(warm.per_call(",exec,"), 8);
  EXPECT_EQ(warm.per_call(",matmul,") + warm.per_call(",inner_product,"), 8);
  EXPECT_EQ(warm.per_call("eltwise_gelu_erf"), 4);
}

TEST(Inference, ResNetRunsNoReorderAndNoBatchNorm) {
  const Warm warm("resnet18_infer");
  EXPECT_GT(warm.per_call("forward_inference"), 0);
  EXPECT_EQ(warm.per_call("forward_training"), 0);
  EXPECT_EQ(warm.per_call(",reorder,"), 0);
  EXPECT_EQ(warm.per_call(",batch_normalization,"), 0);
}

}  // namespace
}  // namespace kiln
