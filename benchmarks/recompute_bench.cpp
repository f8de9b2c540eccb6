// What activation checkpointing saves and costs on a deep transformer.

#include <kiln/kiln.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <vector>

#include "support/command_line.h"

using namespace kiln;

namespace {

// The pool maps memory in the first two steps, and the page faults can cost more than the recomputation.
constexpr int kWarmUpSteps = 2;
constexpr int kTimedSteps = 5;

void measure(int64_t layers, bool checkpoints) {
  nn::ModuleList blocks;
  for (int64_t i = 0; i < layers; ++i) {
    blocks.push_back(nn::TransformerEncoderLayer(
        128, 4, {.dim_feedforward = 512, .activation = "gelu", .batch_first = true, .norm_first = true}));
  }
  const Tensor input = randn({16, 256, 128});
  std::vector<double> seconds;
  for (int step = 0; step < kWarmUpSteps + kTimedSteps; ++step) {
    blocks.zero_grad();
    const auto start = std::chrono::steady_clock::now();
    Tensor x = input;
    for (nn::Module& block : blocks) x = checkpoints ? autograd::checkpoint(block, std::move(x)) : block(std::move(x));
    mean(x).backward();
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    if (step >= kWarmUpSteps) seconds.push_back(elapsed.count());
  }
  std::ranges::sort(seconds);
  std::printf("%-22s%12.0f%12.0f\n", checkpoints ? "a checkpoint a layer" : "no checkpoints",
              static_cast<double>(pool::stats().peak_used_bytes) / (1 << 20), 1e3 * seconds[kTimedSteps / 2]);
}

}  // namespace

int main(int argc, char** argv) {
  examples::CommandLine command_line("Prints the peak memory and the median time of a transformer's two passes.");
  int64_t layers = 24;
  command_line.add("--layers", layers, "Of width 128, on 16 sequences of 256");
  return command_line.run(argc, argv, [&] {
    std::printf("%-22s%12s%12s\n", "", "peak MiB", "ms");
    // The peak never falls, so the smaller comes first.
    measure(layers, true);
    measure(layers, false);
  });
}
