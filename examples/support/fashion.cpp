#include "support/fashion.h"

namespace examples {

using namespace kiln;

std::filesystem::path default_fashion_folder() {
  const std::filesystem::path own = KILN_DATA_DIR "/fashion-mnist";
  return std::filesystem::exists(own) ? own : "/usr/share/datasets/fashion-mnist";
}

void FashionFlags::add_to(CommandLine& command_line) {
  command_line.add("--epochs", epochs, "Passes over the training set");
  command_line.add("--seed", seed, "Decides the first weights, the order of the images and all else that is random");
  command_line.add("--data", data, "The folder of Fashion-MNIST's four IDX files, gzipped or not");
  command_line.add("--out", out, "The folder for model.safetensors and the other results");
}

data::DataLoader fashion_train_loader(const std::filesystem::path& folder, uint64_t seed, bool sharded) {
  return data::DataLoader(data::Transformed(data::FashionMNIST(folder), transforms::ToTensor()),
                          {.batch_size = 128, .shuffle = true, .seed = seed, .sharded = sharded});
}

data::DataLoader fashion_test_loader(const std::filesystem::path& folder, bool sharded) {
  return data::DataLoader(data::Transformed(data::FashionMNIST(folder, {.train = false}), transforms::ToTensor()),
                          {.batch_size = 128, .seed = 0, .sharded = sharded});
}

}  // namespace examples
