// Fine-tunes a model that was written in Python, on a folder of images or on tokens. export_model.py writes such
// models.

#include <chrono>

#include "models/resnet18.h"
#include "support/command_line.h"
#include "support/training.h"

using namespace kiln;
using namespace examples;
namespace fs = std::filesystem;

namespace {

struct Flags {
  fs::path model = "runs/exported/model.pt2";
  fs::path images;
  fs::path tokens;
  fs::path out = "runs/fine_tune_exported";
  int64_t steps = 100;
  int64_t batch = 8;
  int64_t size = 224;
  int64_t length = 128;
  double lr = 5e-5;
  uint64_t seed = 0;
  bool record = false;
};

data::AnyDataset samples(const Flags& flags) {
  if (flags.images.empty() == flags.tokens.empty()) throw Error("give either --images or --tokens");
  if (!flags.images.empty()) {
    const data::ImageFolder folder(flags.images, {.image = {.mode = ImageMode::RGB, .apply_exif_orientation = true}});
    return data::Transformed(folder, imagenet_preprocessing(flags.size));
  }
  const Tensor tokens = data::read_npy(flags.tokens).flatten();
  if (tokens.numel() <= flags.length) throw Error(flags.tokens.string() + " must hold more tokens than --length");
  const Tensor windows = tokens.unfold(0, flags.length + 1, flags.length);
  return data::TensorDataset(windows.slice(1, 0, -1), windows.slice(1, 1));
}

void train(const Flags& flags) {
  manual_seed(flags.seed);
  const data::AnyDataset dataset = samples(flags);
  data::DataLoader loader(
      dataset,
      {.batch_size = std::min(flags.batch, dataset.size()), .shuffle = true, .drop_last = true, .seed = flags.seed});
  auto model = nn::load_exported(flags.model);
  optim::AdamW optimizer(model.parameters(), {.lr = flags.lr});
  fs::create_directories(flags.out);

  std::chrono::duration<double> seconds{};
  for (int64_t step = 1; step <= flags.steps;) {
    for (auto [inputs, targets] : loader) {
      if (flags.record)
        save({{"inputs", inputs}, {"targets", targets}}, flags.out / ("batch" + std::to_string(step) + ".safetensors"));
      const auto start = std::chrono::steady_clock::now();
      optimizer.zero_grad();
      const Tensor loss = cross_entropy(model(inputs).flatten(0, -2), targets.flatten());
      loss.backward();
      optimizer.step();
      seconds += std::chrono::steady_clock::now() - start;
      std::printf("step %ld loss %.4f\n", step, loss.item());
      if (++step > flags.steps) break;
    }
  }
  std::printf("%.2f s a step\n", seconds.count() / static_cast<double>(flags.steps));
  save_model(model, flags.out);
}

}  // namespace

int main(int argc, char** argv) {
  CommandLine command_line("Fine-tunes an exported model that gives logits, with AdamW.");
  Flags flags;
  command_line.add("--model", flags.model, "A file from torch.export.save");
  command_line.add("--images", flags.images, "A folder with a subfolder of JPEG and PNG files for each class");
  command_line.add("--tokens", flags.tokens, "In place of images, a .npy file of the tokens of a text");
  command_line.add("--out", flags.out, "The folder for model.safetensors");
  command_line.add("--steps", flags.steps, "Training steps");
  command_line.add("--batch", flags.batch, "The samples in a batch");
  command_line.add("--size", flags.size, "The side that images are resized to");
  command_line.add("--length", flags.length, "The tokens in a sample");
  command_line.add("--lr", flags.lr, "The learning rate");
  command_line.add("--seed", flags.seed, "For the order of the samples, and for dropout");
  command_line.add("--record", flags.record, "Also save each batch, for benchmarks/pytorch/fine_tune.py");
  return command_line.run(argc, argv, [&] { train(flags); });
}
