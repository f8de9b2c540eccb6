// Trains a U-Net to give each pixel a class, on a folder of images and a folder of their masks.

#include <format>

#include "models/unet.h"
#include "support/command_line.h"
#include "support/training.h"

using namespace kiln;
using namespace kiln::transforms;
using namespace examples;
namespace fs = std::filesystem;

namespace {

constexpr int64_t kIgnored = 255;

struct Flags {
  fs::path images = "runs/fashion_scenes/images";
  fs::path masks = "runs/fashion_scenes/masks";
  fs::path out = "runs/segmentation";
  int64_t classes = 11;
  int64_t size = 64;
  int64_t epochs = 5;
  double lr = 1e-2;
  uint64_t seed = 0;
};

/// The mask of images/NAME.jpg is masks/NAME.png.
class MaskedImages {
 public:
  explicit MaskedImages(const Flags& flags) : classes_(flags.classes) {
    for (const std::string& image : data::list_images(flags.images)) {
      const fs::path mask = flags.masks / fs::path(image).lexically_relative(flags.images).replace_extension(".png");
      if (!fs::exists(mask)) throw Error(std::format("{} has no mask: there is no {}", image, mask.string()));
      files_.emplace_back(image, mask);
    }
  }

  int64_t size() const { return std::ssize(files_); }

  data::Sample get(int64_t index) const {
    const auto& [image_path, mask_path] = files_[index];
    const Tensor image = read_image(image_path, {.mode = ImageMode::RGB});
    const Tensor mask = read_image(mask_path, {.mode = ImageMode::Raw}).to(DType::Int64);
    if (mask.shape() != Shape{1, image.size(1), image.size(2)}) {
      throw Error(std::format("{} must be a grey or palette image as large as {}, but their shapes are {} and {}",
                              mask_path, image_path, to_string(mask.shape()), to_string(image.shape())));
    }
    if (const auto label = amax(masked_fill(mask, mask == kIgnored, 0)).item<int64_t>(); label >= classes_) {
      throw Error(std::format("{} holds the label {}, but --classes is {}", mask_path, label, classes_));
    }
    return {image, mask[0]};
  }

 private:
  int64_t classes_;
  std::vector<std::pair<std::string, std::string>> files_;
};

/// Rows of images, their masks and the predictions. Class 0 is black, and ignored pixels are white.
void save_picture(const Tensor& images, const Tensor& masks, const Tensor& predicted, const fs::path& path) {
  const Tensor palette = rand({std::max(amax(cat({masks, predicted})).item<int64_t>(), kIgnored) + 1, 3});
  palette[0].fill_(0);
  palette[kIgnored].fill_(1);
  const auto coloured = [&](const Tensor& labels) { return embedding(labels, palette).permute({0, 3, 1, 2}); };
  save_image(cat({images, coloured(masks), coloured(predicted)}), path, {.nrow = images.size(0), .pad_value = 1});
}

/// Intersection over union, averaged over the classes that occur.
double mean_iou(UNet& model, data::DataLoader& loader, int64_t classes) {
  Tensor intersections = zeros({classes}, {.dtype = DType::Int64});
  Tensor areas = zeros_like(intersections);
  Tensor truths = zeros_like(intersections);
  for (auto [images, masks] : loader) {
    const Tensor truth = one_hot(masked_fill(masks, masks == kIgnored, classes), classes + 1).narrow(3, 0, classes);
    const Tensor predicted = one_hot(argmax(model(images), 1), classes) * (masks != kIgnored).unsqueeze(3);
    intersections += sum(truth * predicted, {0, 1, 2});
    truths += sum(truth, {0, 1, 2});
    areas += sum(truth + predicted, {0, 1, 2});
  }
  if (sum(truths > 0).item() < 2) {
    throw Error("the test masks hold fewer than two classes. 255 means no class, so save a binary mask as 0 and 1");
  }
  return sum(intersections / clamp(areas - intersections, 1)).item() / sum(areas > 0).item();
}

void train(const Flags& flags) {
  manual_seed(flags.seed);
  const MaskedImages dataset(flags);
  if (dataset.size() < 10) throw Error(flags.images.string() + " must hold at least 10 JPEG or PNG files");
  const std::vector<data::AnyDataset> parts = data::random_split(dataset, {0.9, 0.1});
  const JointTransform augment =
      Joint(Compose({Resize(flags.size), RandomCrop(flags.size, {.padding = 4}), RandomHorizontalFlip(), ToTensor()}),
            {.fill = kIgnored});
  const JointTransform prepare = Joint(Compose({Resize(flags.size), CenterCrop(flags.size), ToTensor()}));
  data::DataLoader loader(data::JointlyTransformed(parts[0], augment),
                          {.batch_size = 8, .shuffle = true, .drop_last = true});
  data::DataLoader test_loader(data::JointlyTransformed(parts[1], prepare), {.batch_size = 8});
  fs::create_directories(flags.out);

  UNet model(flags.classes);
  optim::AdamW optimizer(model.parameters());
  optim::OneCycleLR schedule(optimizer, flags.lr, flags.epochs * loader.size());
  while (loader.epoch() < flags.epochs) {
    ProgressBar progress = epoch_progress(loader, flags.epochs);
    for (auto [images, masks] : loader) {
      optimizer.zero_grad();
      const Tensor loss = cross_entropy(model(images), masks, {.ignore_index = kIgnored});
      loss.backward();
      optimizer.step();
      schedule.step();
      progress.update({{"loss", loss.item()}});
    }
  }
  save_model(model, flags.out);

  const NoGradGuard no_grad;
  model.eval();
  const auto [images, masks] = test_loader.peek();
  save_picture(images, masks, argmax(model(images), 1), flags.out / "predictions.png");
  std::printf("saved predictions.png beside it\ntest mean IoU %.4f\n", mean_iou(model, test_loader, flags.classes));
}

}  // namespace

int main(int argc, char** argv) {
  CommandLine command_line("Trains a U-Net on folders of images and masks, and tests it on a tenth of them.");
  Flags flags;
  command_line.add("--images", flags.images, "A folder of JPEG and PNG files, such as fashion_scenes writes");
  command_line.add("--masks", flags.masks,
                   "A folder with NAME.png for each image: its pixels' classes, or 255 for none");
  command_line.add("--out", flags.out, "The folder for model.safetensors and predictions.png");
  command_line.add("--classes", flags.classes, "The number of classes, with the background");
  command_line.add("--size", flags.size, "The side that images are resized and cropped to");
  command_line.add("--epochs", flags.epochs, "Passes over the training images");
  command_line.add("--lr", flags.lr, "The peak learning rate");
  command_line.add("--seed", flags.seed, "Decides the held-out images and all else that is random");
  return command_line.run(argc, argv, [&] { train(flags); });
}
