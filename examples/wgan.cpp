// A Wasserstein GAN on Fashion-MNIST. Its critic's loss holds a gradient, so training it takes second derivatives.

#include "models/wgan.h"

#include "support/fashion.h"
#include "support/training.h"

using namespace kiln;
using namespace examples;

namespace {

constexpr int64_t kCriticSteps = 2;  // For each of the generator's.

void train(const FashionFlags& flags) {
  manual_seed(flags.seed);
  data::DataLoader loader = fashion_train_loader(flags.data, flags.seed);
  std::filesystem::create_directories(flags.out);

  nn::Sequential generator = wgan::generator();
  nn::Sequential critic = wgan::critic();
  const optim::AdamOptions options{.lr = 1e-3, .betas = {0.5, 0.9}};
  optim::Adam generator_optimizer(generator.parameters(), options);
  optim::Adam critic_optimizer(critic.parameters(), options);
  const auto draw = [&](int64_t count) { return generator(randn({count, wgan::kNoise})); };

  double distance = 0;
  while (loader.epoch() < flags.epochs) {
    ProgressBar progress = epoch_progress(loader, flags.epochs);
    for (auto [images, labels] : loader) {
      const bool trains_generator = loader.batch() % kCriticSteps == 0;
      const Tensor drawn = draw(images.size(0));
      critic_optimizer.zero_grad();
      const Tensor loss = wgan::critic_loss(critic, images, drawn.detach());
      loss.backward();
      critic_optimizer.step();
      distance += 0.05 * (-loss.item() - distance);

      if (trains_generator) {
        critic.requires_grad_(false);
        generator_optimizer.zero_grad();
        (-mean(critic(drawn))).backward();
        generator_optimizer.step();
        critic.requires_grad_(true);
      }
      progress.update({{"distance", distance}});
    }
  }

  save_model(generator, flags.out);
  const NoGradGuard no_grad;
  generator.eval();
  save_image(draw(64), flags.out / "samples.png", {.nrow = 16});
  std::printf("saved samples.png beside it\n");
  std::printf("the critic's estimate of the distance %.3f\n", distance);
}

}  // namespace

int main(int argc, char** argv) {
  CommandLine command_line("Trains a Wasserstein GAN with a gradient penalty on Fashion-MNIST, and draws new images.");
  FashionFlags flags{.epochs = 3, .out = "runs/wgan"};
  flags.add_to(command_line);
  return command_line.run(argc, argv, [&] { train(flags); });
}
