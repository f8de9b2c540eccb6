// Scatters Fashion-MNIST's garments over backgrounds, and writes each scene with its mask: folders to try segmentation
// on. A mask holds 0 for the background, 1 to 10 for the classes, and 255 for a garment's faint pixels.

#include <kiln/error.h>
#include <kiln/image.h>
#include <kiln/ops.h>
#include <kiln/random.h>

#include "support/fashion.h"

using namespace kiln;
using namespace examples;
namespace fs = std::filesystem;

namespace {

constexpr int64_t kSide = 64;
constexpr int64_t kGarmentSide = 28;

data::Sample scene(const data::TensorDataset& garments, int64_t first, int64_t count) {
  const Tensor image = transforms::Resize(kSide)(0.5 * rand({3, 6, 6}));
  const Tensor mask = zeros({kSide, kSide}, {.dtype = DType::UInt8});
  for (int64_t i = first; i < first + count; ++i) {
    const auto [garment, label] = garments.get(i % garments.size());
    const int64_t top = default_generator().below(kSide - kGarmentSide + 1);
    const int64_t left = default_generator().below(kSide - kGarmentSide + 1);
    const Tensor pixels = image.narrow(1, top, kGarmentSide).narrow(2, left, kGarmentSide);
    const Tensor labels = mask.narrow(0, top, kGarmentSide).narrow(1, left, kGarmentSide);
    const Tensor tint = 0.5 + (0.5 * rand({3, 1, 1}));
    pixels.copy_(where(garment > 8, tint * garment / 255, pixels));
    labels.copy_(masked_fill(masked_fill(labels, garment[0] > 8, 255), garment[0] > 32, label.item<int64_t>() + 1));
  }
  return {image, mask};
}

void write_scenes(const data::TensorDataset& garments, int64_t count, const fs::path& out) {
  fs::create_directories(out / "images");
  fs::create_directories(out / "masks");
  for (int64_t i = 0; i < count; ++i) {
    const auto [image, mask] = scene(garments, 3 * i, 3);
    write_jpeg(image, out / "images" / (std::to_string(i) + ".jpg"), 95);
    write_png(mask, out / "masks" / (std::to_string(i) + ".png"));
  }
}

}  // namespace

int main(int argc, char** argv) {
  CommandLine command_line("Writes scenes of three garments from Fashion-MNIST, each with a mask of their classes.");
  fs::path source = default_fashion_folder();
  fs::path out = "runs/fashion_scenes";
  int64_t count = 3000;
  command_line.add("--data", source, "The folder of Fashion-MNIST's IDX files, gzipped or not");
  command_line.add("--out", out, "The folder for images/ and masks/");
  command_line.add("--count", count, "The scenes to write");
  return command_line.run(argc, argv, [&] {
    const data::TensorDataset garments = data::FashionMNIST(source);
    if (garments.size() == 0) throw Error(source.string() + " holds no garments");
    write_scenes(garments, count, out);
  });
}
