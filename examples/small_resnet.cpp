// A residual network on Fashion-MNIST. It shows augmentation, a schedule, and a run that can be stopped and resumed.

#include "models/small_resnet.h"

#include "support/fashion.h"
#include "support/training.h"

using namespace kiln;
using namespace examples;
namespace fs = std::filesystem;

namespace {

void train(const FashionFlags& flags, bool resume) {
  manual_seed(flags.seed);

  // The loader's thread shifts, mirrors and blots each image anew in every epoch, while the model trains.
  const data::Transform augment =
      transforms::Compose({transforms::RandomCrop(28, {.padding = 1}), transforms::RandomHorizontalFlip(),
                           transforms::RandomErasing({.p = 0.25, .scale = {0.02, 0.2}}), transforms::ToTensor()});
  data::DataLoader loader(data::Transformed(data::FashionMNIST(flags.data), augment),
                          {.batch_size = 128, .shuffle = true, .seed = flags.seed});
  data::DataLoader test_loader = fashion_test_loader(flags.data);

  nn::Sequential model = small_resnet();
  optim::SGD optimizer(model.parameters(), {.momentum = 0.9, .weight_decay = 5e-4, .nesterov = true});
  // The learning rate climbs to 0.15 in the first fifth of the steps, and then falls to nearly nothing.
  optim::OneCycleLR schedule(optimizer, 0.15, flags.epochs * loader.size(),
                             {.pct_start = 0.2, .anneal_strategy = "linear", .cycle_momentum = false});

  // With the loader's position in the checkpoint, a resumed run sees the same images as one that never stopped.
  Checkpoint checkpoint;
  checkpoint.track("model", model).track("optimizer", optimizer).track("schedule", schedule).track("loader", loader);
  checkpoint.expect("--epochs", std::to_string(flags.epochs)).expect("--seed", std::to_string(flags.seed));
  const fs::path checkpoint_path = flags.out / "checkpoint.safetensors";
  start_or_resume(checkpoint, checkpoint_path, resume);

  while (loader.epoch() < flags.epochs) {
    ProgressBar progress = epoch_progress(loader, flags.epochs);
    for (auto [images, labels] : loader) {
      optimizer.zero_grad();
      const Tensor loss = cross_entropy(model(images), labels, {.label_smoothing = 0.1});
      loss.backward();
      optimizer.step();
      schedule.step();
      if (loader.batch() % 100 == 0) checkpoint.save(checkpoint_path);
      progress.update({{"loss", loss.item()}});
    }
    checkpoint.save(checkpoint_path);
  }

  save_model(model, flags.out);
  std::printf("test accuracy %.4f\n", accuracy(model, test_loader));
}

}  // namespace

int main(int argc, char** argv) {
  CommandLine command_line("Trains a small residual network on Fashion-MNIST, with augmentation.");
  FashionFlags flags{.epochs = 16, .out = "runs/small_resnet"};
  flags.add_to(command_line);
  bool resume = false;
  command_line.add("--resume", resume, "Go on from the checkpoint in --out, if there is one");
  return command_line.run(argc, argv, [&] { train(flags, resume); });
}
