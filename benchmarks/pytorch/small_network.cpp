// The twin of ../small_network.cpp, in libtorch's fastest mode.

#include <torch/torch.h>

#include <algorithm>
#include <chrono>
#include <cstdio>

using namespace torch;

int main() {
  constexpr int kRounds = 101;
  constexpr int kCalls = 1000;
  set_num_threads(1);
  nn::Sequential model{nn::Linear(4, 64), nn::Tanh(), nn::Linear(64, 64), nn::Tanh(), nn::Linear(64, 2)};
  const InferenceMode inference;
  const Tensor row = torch::randn({1, 4});

  std::vector<double> times;
  for (int round = 0; round < kRounds; ++round) {
    const auto start = std::chrono::steady_clock::now();
    for (int call = 0; call < kCalls; ++call) model->forward(row);
    times.push_back(std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count() /
                    kCalls);
  }
  std::sort(times.begin(), times.end());
  std::printf("%.3f\n", times[times.size() / 2]);
}
