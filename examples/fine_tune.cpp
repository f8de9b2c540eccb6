// Fine-tunes a ResNet-18 that was trained on ImageNet, on a folder of images with a subfolder for each class.

#include <fstream>

#include "models/resnet18.h"
#include "support/command_line.h"
#include "support/training.h"

using namespace kiln;
using namespace examples;
namespace fs = std::filesystem;

namespace {

struct Flags {
  fs::path images;
  fs::path weights = KILN_DATA_DIR "/resnet18.safetensors";
  fs::path out = "runs/fine_tune";
  int64_t epochs = 3;
  int64_t size = 224;
  double lr = 1e-3;
  uint64_t seed = 0;
  bool freeze = false;
};

void save_classes(const std::vector<std::string>& names, const fs::path& path) {
  std::ofstream file(path);
  for (const std::string& name : names) file << name << '\n';
  if (!file.flush()) throw Error("cannot write " + path.string());
}

// The untuned logits for a few images, to compare with another framework's. Loading also checks every name and shape.
void save_logits(const StateDict& pretrained, const data::AnyDataset& dataset, const fs::path& path) {
  const NoGradGuard no_grad;
  ResNet18 model(classes_in(pretrained));
  model.load_state_dict(pretrained);
  model.eval();
  const Tensor images = data::DataLoader(dataset, {.batch_size = 16, .seed = 0}).peek().input;
  save({{"images", images}, {"logits", model(images)}}, path);
}

void train(const Flags& flags) {
  const StateDict pretrained = load_resnet18(flags.weights);
  manual_seed(flags.seed);

  // A fifth of the images is held out. Only the others are augmented.
  const data::ImageFolder folder(flags.images, {.image = {.mode = ImageMode::RGB, .apply_exif_orientation = true}});
  if (folder.size() < 5 || folder.classes().size() < 2) {
    throw Error(flags.images.string() + " must hold at least 5 images, in a subfolder for each of 2 or more classes");
  }
  std::printf("%ld images in %zu classes\n", folder.size(), folder.classes().size());
  const std::vector<data::AnyDataset> parts = data::random_split(folder, {0.8, 0.2});
  const data::Transform augment = transforms::Compose({transforms::RandomResizedCrop(flags.size, {.scale = {0.6, 1}}),
                                                       transforms::RandomHorizontalFlip(), imagenet_normalization()});
  const data::AnyDataset held_out = data::Transformed(parts[1], imagenet_preprocessing(flags.size));
  // Batch norm learns badly from a short last batch.
  data::DataLoader loader(
      data::Transformed(parts[0], augment),
      {.batch_size = std::min<int64_t>(32, parts[0].size()), .shuffle = true, .drop_last = true, .seed = flags.seed});
  data::DataLoader test_loader(held_out, {.batch_size = 32, .seed = 0});
  fs::create_directories(flags.out);
  save_logits(pretrained, held_out, flags.out / "before.safetensors");

  // The last layer has another shape now, so it alone keeps its random weights.
  ResNet18 model(std::ssize(folder.classes()));
  model.load_state_dict(pretrained, {.strict = false});
  model.requires_grad_(!flags.freeze);
  model.fc.requires_grad_();

  optim::AdamW optimizer(model.parameters());
  optim::OneCycleLR schedule(optimizer, flags.lr, flags.epochs * loader.size());
  while (loader.epoch() < flags.epochs) train_epoch(model, loader, optimizer, schedule, flags.epochs);

  save_model(model, flags.out);
  save_classes(folder.classes(), flags.out / "classes.txt");
  std::printf("test accuracy %.4f\n", accuracy(model, test_loader));
}

}  // namespace

int main(int argc, char** argv) {
  CommandLine command_line("Fine-tunes a pretrained ResNet-18 on a folder of images, and tests it on a fifth of them.");
  Flags flags;
  command_line.add("--images", flags.images, "A folder with a subfolder of JPEG and PNG files for each class", true);
  command_line.add("--weights", flags.weights, "A ResNet-18 for ImageNet, as timm or torchvision names its tensors");
  command_line.add("--out", flags.out, "The folder for model.safetensors, classes.txt and before.safetensors");
  command_line.add("--epochs", flags.epochs, "Passes over the training images");
  command_line.add("--size", flags.size, "The side that images are resized to");
  command_line.add("--lr", flags.lr, "The peak learning rate");
  command_line.add("--seed", flags.seed, "Decides the held-out images and all else that is random");
  command_line.add("--freeze", flags.freeze, "Train only the last layer; batch norm still adapts its statistics");
  return command_line.run(argc, argv, [&] { train(flags); });
}
