// examples/quickstart in libtorch, for benchmarks/compile_time.py.

#include <torch/torch.h>

#include <iostream>

using namespace torch;

int main() {
  manual_seed(0);
  const Tensor labels = torch::randint(2, {512}, kLong);
  const Tensor directions = torch::randn({512, 2});
  const Tensor radii = 1 + labels.unsqueeze(1) + 0.1 * torch::randn({512, 1});
  const Tensor points = radii * directions / norm(directions, 2, {1}, true);

  nn::Sequential model{nn::Linear(2, 32), nn::ReLU(), nn::Linear(32, 2)};
  optim::SGD optimizer(model->parameters(), optim::SGDOptions(0.1).momentum(0.9));

  for (int step = 0; step <= 100; ++step) {
    optimizer.zero_grad();
    const Tensor loss = nn::functional::cross_entropy(model->forward(points), labels);
    loss.backward();
    optimizer.step();
    if (step % 20 == 0) std::cout << "loss " << loss.item<float>() << '\n';
  }
}
