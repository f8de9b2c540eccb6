// Trains a small convolutional network on Fashion-MNIST. Killed at any moment and started again with --resume, it ends
// with the same weights, bit for bit.

#include <kiln/kiln.h>

#include <CLI/CLI.hpp>
#include <cstdio>
#include <filesystem>

#include "models/convnet.h"

using namespace kiln;
namespace fs = std::filesystem;

namespace {

constexpr int64_t kBatchSize = 128;
constexpr double kPeakLearningRate = 0.05;

struct Flags {
  int epochs = 2;
  uint64_t seed = 0;
  fs::path data =
      fs::exists(KILN_DATA_DIR "/fashion-mnist") ? KILN_DATA_DIR "/fashion-mnist" : "/usr/share/datasets/fashion-mnist";
  fs::path out = "runs/fashion_mnist";
  bool resume = false;
  int checkpoint_every = 100;
};

double accuracy(nn::Module& model, data::DataLoader& loader) {
  const NoGradGuard no_grad;
  model.eval();
  double correct = 0;
  for (auto [images, labels] : loader) correct += sum(argmax(model(images / 255), 1) == labels).item<double>();
  return correct / static_cast<double>(loader.dataset_size());
}

void train(const Flags& flags) {
  manual_seed(flags.seed);
  data::DataLoader loader(data::FashionMNIST(flags.data), {.batch_size = kBatchSize, .shuffle = true});
  data::DataLoader test_loader(data::FashionMNIST(flags.data, {.train = false}), {.batch_size = kBatchSize});
  nn::Sequential model = examples::convnet();
  optim::SGD optimizer(model.parameters(), {.momentum = 0.9});
  optim::OneCycleLR schedule(optimizer, kPeakLearningRate, flags.epochs * loader.size());

  Checkpoint checkpoint;
  checkpoint.track("model", model).track("optimizer", optimizer).track("schedule", schedule).track("loader", loader);
  checkpoint.expect("--epochs", std::to_string(flags.epochs)).expect("--seed", std::to_string(flags.seed));
  fs::create_directories(flags.out);
  const fs::path checkpoint_path = flags.out / "checkpoint.safetensors";
  if (flags.resume && fs::exists(checkpoint_path)) checkpoint.load(checkpoint_path);
  checkpoint.save(checkpoint_path);

  while (loader.epoch() < flags.epochs) {
    const std::string title = "epoch " + std::to_string(loader.epoch() + 1) + "/" + std::to_string(flags.epochs);
    ProgressBar progress(title, loader.size(), {.initial = loader.batch()});
    for (auto [images, labels] : loader) {
      optimizer.zero_grad();
      const Tensor loss = cross_entropy(model(images / 255), labels);
      loss.backward();
      optimizer.step();
      schedule.step();
      if (loader.batch() % flags.checkpoint_every == 0) checkpoint.save(checkpoint_path);
      progress.update({{"loss", loss.item()}});
    }
    checkpoint.save(checkpoint_path);
  }

  const fs::path model_path = flags.out / "model.safetensors";
  save(model.state_dict(), model_path);
  std::printf("saved %s\n", model_path.c_str());
  std::printf("test accuracy %.4f\n", accuracy(model, test_loader));
}

}  // namespace

int main(int argc, char** argv) {
  CLI::App app("Trains a small convolutional network on Fashion-MNIST.");
  try {
    Flags flags;
    app.option_defaults()->always_capture_default();
    app.add_option("--epochs", flags.epochs, "Passes over the training set")->check(CLI::Range(1, 1'000'000));
    app.add_option("--seed", flags.seed, "Decides the first weights and the order of the images");
    app.add_option("--data", flags.data, "The folder of the four IDX files, gzipped or not");
    app.add_option("--out", flags.out, "The folder for model.safetensors and the checkpoint");
    app.add_flag("--resume", flags.resume, "Go on from the checkpoint in --out, if there is one");
    app.add_option("--checkpoint-every", flags.checkpoint_every, "Steps between the checkpoints within an epoch")
        ->check(CLI::Range(1, 1'000'000));
    app.parse(argc, argv);
    train(flags);
    return 0;
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 1;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "fashion_mnist: %s\n", error.what());
    return 1;
  }
}
