// Trains on images of many sizes under several cache limits, and prints the memory and hit rate of each.

#include <kiln/kiln.h>
#include <malloc.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <fstream>

#include "support/command_line.h"

using namespace kiln;

namespace {

struct Flags {
  int64_t sizes = 100;
  int64_t passes = 3;
  std::vector<int64_t> limits{0, 16, 128, cache::kDefaultLimit, cache::kUnbounded};
  std::vector<int64_t> shape_limits{1, 16};
};

constexpr int64_t kClasses = 4;

/// Labels each pixel of an image whose height and width 4 divides.
nn::Sequential segmenter() {
  const nn::ConvOptions halving{.stride = 2, .padding = 1};
  return nn::Sequential{nn::Conv2d(3, 16, 3, {.padding = 1}),
                        nn::ReLU(),
                        nn::Conv2d(16, 32, 3, halving),
                        nn::ReLU(),
                        nn::Conv2d(32, 32, 3, halving),
                        nn::ReLU(),
                        nn::ConvTranspose2d(32, 16, 4, {.stride = 4}),
                        nn::ReLU(),
                        nn::Conv2d(16, kClasses, 1)};
}

double resident_mb() {
  malloc_trim(0);  // Or the heap that one limit freed would count towards the next.
  double pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * static_cast<double>(sysconf(_SC_PAGESIZE)) / (1 << 20);
}

void train_pass(nn::Module& model, optim::SGD& optimizer, int64_t sizes) {
  for (int64_t i = 0; i < sizes; ++i) {
    const int64_t height = 16 + (4 * (i / 10));
    const int64_t width = 16 + (4 * (i % 10));
    optimizer.zero_grad();
    cross_entropy(model(randn({1, 3, height, width})), randint(kClasses, {1, height, width})).backward();
    optimizer.step();
  }
}

void print_row(const std::string& name, int64_t entry_limit, int64_t shape_limit, const Flags& flags) {
  cache::set_limit(entry_limit);
  cache::clear();
  pool::release();
  manual_seed(0);
  nn::Sequential model = segmenter();
  model.set_shape_limit(shape_limit);
  optim::SGD optimizer(model.parameters(), {.lr = 0.01});
  for (int64_t pass = 1; pass < flags.passes; ++pass) train_pass(model, optimizer, flags.sizes);

  cache::reset_stats();
  const auto start = std::chrono::steady_clock::now();
  train_pass(model, optimizer, flags.sizes);
  const std::chrono::duration<double, std::milli> took = std::chrono::steady_clock::now() - start;
  const cache::Stats stats = cache::total();
  std::printf("%-14s%8.1f%%%9ld%9ld%13.0f%9.2f\n", name.c_str(), 100 * stats.hit_rate(), stats.entries, stats.largest,
              resident_mb(), took.count() / static_cast<double>(flags.sizes));
  std::fflush(stdout);
}

}  // namespace

int main(int argc, char** argv) {
  examples::CommandLine command_line(
      "Trains on images of many sizes under several cache limits. Each row describes the last pass.");
  Flags flags;
  command_line.add("--sizes", flags.sizes, "How many sizes the images have");
  command_line.add("--passes", flags.passes, "Passes through the sizes");
  command_line.add("--limits", flags.limits, "Entries in each cache, or -1", -1);
  command_line.add("--shape-limits", flags.shape_limits, "Input shapes kept", 1);

  return command_line.run(argc, argv, [&] {
    std::printf("%-14s%9s%9s%9s%13s%9s\n", "limit", "hit rate", "entries", "largest", "resident MB", "step ms");
    for (const int64_t limit : flags.limits) {
      const std::string name = limit == cache::kUnbounded ? "unbounded" : std::to_string(limit) + " entries";
      print_row(name, limit, cache::kUnbounded, flags);
    }
    for (const int64_t shapes : flags.shape_limits) {
      print_row(std::to_string(shapes) + " shapes", cache::kDefaultLimit, shapes, flags);
    }
  });
}
