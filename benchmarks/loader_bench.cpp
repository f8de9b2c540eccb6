// Times epochs of fashion_mnist's network on one batch that is already in memory, and through the loader.

#include <kiln/kiln.h>

#include <algorithm>
#include <chrono>
#include <cstdio>

#include "models/convnet.h"
#include "support/fashion.h"

using namespace kiln;

namespace {

constexpr int64_t kBatchSize = 128;

double seconds_for(FunctionRef<void()> work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

void measure(const std::filesystem::path& folder, int64_t rounds, bool augment) {
  nn::Sequential model = examples::convnet();
  optim::SGD optimizer(model.parameters(), {.lr = 0.01, .momentum = 0.9});
  const auto step = [&](const Tensor& images, const Tensor& labels) {
    optimizer.zero_grad();
    cross_entropy(model(images), labels).backward();
    optimizer.step();
  };

  const data::TensorDataset dataset = data::FashionMNIST(folder);
  const data::Transform augmentation =
      transforms::Compose({transforms::RandomCrop(28, {.padding = 2}), transforms::RandomHorizontalFlip(),
                           transforms::RandomErasing(), transforms::ToTensor()});
  data::DataLoader loader(data::Transformed(dataset, augment ? augmentation : transforms::ToTensor()),
                          {.batch_size = kBatchSize, .shuffle = true});
  const Tensor fixed_images = dataset.inputs().slice(0, 0, kBatchSize) / 255;
  const Tensor fixed_labels = dataset.targets().slice(0, 0, kBatchSize);
  step(fixed_images, fixed_labels);

  std::vector<double> ratios;
  for (int64_t round = 0; round < rounds; ++round) {
    const double loaded = seconds_for([&] {
      for (auto [images, labels] : loader) step(images, labels);
    });
    const double bare = seconds_for([&] {
      for (int64_t i = 0; i < loader.size(); ++i) step(fixed_images, fixed_labels);
    });
    ratios.push_back(loaded / bare);
    std::printf("through the loader %.2f s, bare steps %.2f s, ratio %.3f\n", loaded, bare, ratios.back());
  }
  std::ranges::sort(ratios);
  std::printf("median ratio %.3f\n", (ratios[ratios.size() / 2] + ratios[(ratios.size() - 1) / 2]) / 2);
}

}  // namespace

int main(int argc, char** argv) {
  examples::CommandLine command_line("Compares an epoch through the loader with as many steps on one batch.");
  std::filesystem::path folder = examples::default_fashion_folder();
  int64_t rounds = 3;
  bool augment = false;
  command_line.add("--data", folder, "The folder of Fashion-MNIST's IDX files, gzipped or not");
  command_line.add("--rounds", rounds, "Pairs of epochs to time");
  command_line.add("--augment", augment, "Crop, flip and erase in the loader");
  return command_line.run(argc, argv, [&] { measure(folder, rounds, augment); });
}
