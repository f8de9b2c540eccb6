// Trains a small network to tell points on two concentric rings apart.

#include <kiln/kiln.h>

#include <iostream>

using namespace kiln;

int main() {
  manual_seed(0);
  const Tensor labels = randint(2, {512});
  const Tensor directions = randn({512, 2});
  const Tensor radii = 1 + labels.unsqueeze(1) + 0.1 * randn({512, 1});
  const Tensor points = radii * directions / norm(directions, 2, 1, {.keepdim = true});

  nn::Sequential model{nn::Linear(2, 32), nn::ReLU(), nn::Linear(32, 2)};
  optim::SGD optimizer(model.parameters(), {.lr = 0.1, .momentum = 0.9});

  for (int step = 0; step <= 100; ++step) {
    optimizer.zero_grad();
    const Tensor loss = cross_entropy(model(points), labels);
    loss.backward();
    optimizer.step();
    if (step % 20 == 0) std::cout << "loss " << loss.item() << '\n';
  }
}
