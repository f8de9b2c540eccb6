// Prints the microseconds that a 4-64-64-2 network takes on one row, without a graph. Little of that is arithmetic.

#include <kiln/kiln.h>

#include <algorithm>
#include <chrono>
#include <cstdio>

using namespace kiln;

int main() {
  constexpr int kRounds = 101;
  constexpr int kCalls = 1000;
  nn::Sequential model{nn::Linear(4, 64), nn::Tanh(), nn::Linear(64, 64), nn::Tanh(), nn::Linear(64, 2)};
  const Tensor row = randn({1, 4});
  const NoGradGuard no_grad;

  std::vector<double> times;
  for (int round = 0; round < kRounds; ++round) {
    const auto start = std::chrono::steady_clock::now();
    for (int call = 0; call < kCalls; ++call) model(row).materialize();
    times.push_back(std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count() /
                    kCalls);
  }
  std::ranges::sort(times);
  std::printf("%.3f\n", times[times.size() / 2]);
}
