#pragma once

#include <kiln/data.h>

#include "support/command_line.h"

/// What the examples that train on Fashion-MNIST share.
namespace examples {

/// Where `./run` puts the four files.
std::filesystem::path default_fashion_folder();

struct FashionFlags {
  int64_t epochs = 1;
  uint64_t seed = 0;
  std::filesystem::path data = default_fashion_folder();
  std::filesystem::path out;

  void add_to(CommandLine& command_line);
};

/// Shuffled batches of 128, with pixels from 0 to 1.
kiln::data::DataLoader fashion_train_loader(const std::filesystem::path& folder, uint64_t seed, bool sharded = false);
/// The same for the test images, in order.
kiln::data::DataLoader fashion_test_loader(const std::filesystem::path& folder, bool sharded = false);

}  // namespace examples
