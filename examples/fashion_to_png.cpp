// Writes some of Fashion-MNIST as PNG files, with a subfolder for each class: a folder to try fine_tune on.

#include <kiln/image.h>

#include <array>

#include "support/fashion.h"

using namespace kiln;
using namespace examples;
namespace fs = std::filesystem;

int main(int argc, char** argv) {
  CommandLine command_line("Writes the first images of Fashion-MNIST as PNG files, with a subfolder for each class.");
  fs::path source = default_fashion_folder();
  fs::path out = "runs/fashion_png";
  int64_t count = 2500;
  command_line.add("--data", source, "The folder of Fashion-MNIST's IDX files, gzipped or not");
  command_line.add("--out", out, "The folder to fill");
  command_line.add("--count", count, "The most images to write");

  return command_line.run(argc, argv, [&] {
    constexpr std::array kClasses{"t-shirt", "trouser", "pullover", "dress", "coat",
                                  "sandal",  "shirt",   "sneaker",  "bag",   "ankle boot"};
    const data::TensorDataset dataset = data::FashionMNIST(source);
    for (int64_t i = 0; i < std::min(count, dataset.size()); ++i) {
      const auto [image, label] = dataset.get(i);
      const fs::path folder = out / kClasses.at(label.item<int64_t>());
      fs::create_directories(folder);
      write_png(image, folder / (std::to_string(i) + ".png"));
    }
  });
}
