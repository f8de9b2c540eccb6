// A physics-informed network. It sees no solution, only the equation, whose derivatives come from autograd. It shows
// `create_graph` and L-BFGS.

#include "models/poisson.h"
#include "support/command_line.h"
#include "support/training.h"

using namespace kiln;
using namespace examples;

namespace {

struct Flags {
  int64_t steps = 1000;
  int64_t iterations = 1000;
  int64_t points = 1024;
  uint64_t seed = 0;
  std::filesystem::path out = "runs/physics";
};

/// Red where the values are 1, white at 0 and blue at -1.
Tensor colours(const Tensor& values) {
  const Tensor v = clamp(values, -1, 1);
  return stack({clamp(1 + v, 0, 1), 1 - abs(v), clamp(1 - v, 0, 1)});
}

void report(nn::Module& model, const std::filesystem::path& out) {
  constexpr int64_t kSide = 160;
  const NoGradGuard no_grad;
  const Tensor line = linspace(0, 1, kSide);
  const Tensor grid =
      stack({line.expand({kSide, kSide}), line.unsqueeze(1).expand({kSide, kSide})}, 2).reshape({-1, 2});
  const Tensor exact = poisson::solution(grid).reshape({kSide, kSide});
  const Tensor found = poisson::predict(model, grid).reshape({kSide, kSide});
  save_image(stack({colours(exact), colours(found), colours(1e4 * (found - exact))}), out / "solution.png");
  std::printf("saved solution.png beside it: the exact solution, the network's, and 10,000 times their difference\n");
  std::printf("relative error %.2e\n", (norm(found - exact) / norm(exact)).item());
}

void train(const Flags& flags) {
  manual_seed(flags.seed);
  std::filesystem::create_directories(flags.out);
  nn::Sequential model = poisson::network();
  const Tensor points = rand({flags.points, 2});
  const Tensor f = poisson::source(points);
  const auto closure = [&] {
    model.zero_grad();
    Tensor loss = poisson::loss(model, points, f);
    loss.backward();
    return loss;
  };

  optim::Adam adam(model.parameters(), {.lr = 2e-3});
  ProgressBar progress("Adam", flags.steps);
  for (int64_t step = 0; step < flags.steps; ++step) progress.update({{"loss", adam.step(closure).item()}});

  optim::LBFGS lbfgs(model.parameters(),
                     {.max_iter = flags.iterations, .history_size = 50, .line_search_fn = "strong_wolfe"});
  lbfgs.step(closure);
  std::printf("loss after L-BFGS %.2e\n", closure().item());

  save_model(model, flags.out);
  report(model, flags.out);
}

}  // namespace

int main(int argc, char** argv) {
  CommandLine command_line(
      "Solves Poisson's equation on a square with a network, and compares with the exact solution.");
  Flags flags;
  command_line.add("--steps", flags.steps, "Steps of Adam");
  command_line.add("--iterations", flags.iterations, "Iterations of L-BFGS after those");
  command_line.add("--points", flags.points, "Random points at which the equation must hold");
  command_line.add("--seed", flags.seed, "For the weights and the points");
  command_line.add("--out", flags.out, "The folder for the model and the picture");
  return command_line.run(argc, argv, [&] { train(flags); });
}
