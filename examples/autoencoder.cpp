// An autoencoder on Fashion-MNIST. It shows deconvolution, training without labels, pictures, and TensorBoard.

#include "models/autoencoder.h"

#include "support/fashion.h"
#include "support/training.h"

using namespace kiln;
using namespace examples;

namespace {

void test(Autoencoder& model, data::DataLoader& loader, const std::filesystem::path& out, SummaryWriter& log) {
  const NoGradGuard no_grad;
  model.eval();
  double error = 0;
  for (auto [images, labels] : loader) {
    const Tensor drawn = sigmoid(model(images));
    error += mse_loss(drawn, images).item() * static_cast<double>(images.size(0));
    if (loader.batch() == 1) {
      save_image(images.slice(0, 0, 64), out / "inputs.png", {.nrow = 16});
      save_image(drawn.slice(0, 0, 64), out / "outputs.png", {.nrow = 16});
      log.add_images("outputs", drawn.slice(0, 0, 64), 0);
    }
  }
  std::printf("saved inputs.png and outputs.png beside it\n");
  std::printf("test mean squared error %.4f\n", error / static_cast<double>(loader.dataset_size()));
}

void train(const FashionFlags& flags) {
  manual_seed(flags.seed);
  data::DataLoader loader = fashion_train_loader(flags.data, flags.seed);
  data::DataLoader test_loader = fashion_test_loader(flags.data);
  std::filesystem::create_directories(flags.out);

  Autoencoder model;
  optim::Adam optimizer(model.parameters(), {.lr = 3e-3});
  SummaryWriter log(flags.out);  // For `tensorboard --logdir`.
  int64_t step = 0;
  while (loader.epoch() < flags.epochs) {
    ProgressBar progress = epoch_progress(loader, flags.epochs);
    for (auto [images, labels] : loader) {
      optimizer.zero_grad();
      const Tensor loss = binary_cross_entropy_with_logits(model(images), images);
      loss.backward();
      optimizer.step();
      log.add_scalar("loss", loss, step++);
      progress.update({{"loss", loss.item()}});
    }
  }
  save_model(model, flags.out);
  test(model, test_loader, flags.out, log);
}

}  // namespace

int main(int argc, char** argv) {
  CommandLine command_line("Trains an autoencoder on Fashion-MNIST, and draws test images from their codes.");
  FashionFlags flags{.epochs = 4, .out = "runs/autoencoder"};
  flags.add_to(command_line);
  return command_line.run(argc, argv, [&] { train(flags); });
}
