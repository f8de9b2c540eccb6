#pragma once

#include <kiln/data/transforms.h>
#include <kiln/error.h>
#include <kiln/nn.h>
#include <kiln/ops.h>

#include <filesystem>

namespace examples {

namespace nn = kiln::nn;

/// Has the names of torchvision's and timm's block.
struct BasicBlock : nn::Module {
  /// With more channels out than in, it halves the height and width.
  BasicBlock(int64_t in, int64_t out)
      : conv1(add("conv1", nn::Conv2d(in, out, 3, {.stride = out > in ? 2 : 1, .padding = 1, .bias = false}))),
        bn1(add("bn1", nn::BatchNorm2d(out))),
        conv2(add("conv2", nn::Conv2d(out, out, 3, {.padding = 1, .bias = false}))),
        bn2(add("bn2", nn::BatchNorm2d(out))),
        downsample(add("downsample", out > in ? nn::Sequential{nn::Conv2d(in, out, 1, {.stride = 2, .bias = false}),
                                                               nn::BatchNorm2d(out)}
                                              : nn::Sequential())) {}

  kiln::Tensor forward(kiln::Tensor x) override { return relu(bn2(conv2(relu(bn1(conv1(x))))) + downsample(x)); }

  nn::Conv2d& conv1;
  nn::BatchNorm2d& bn1;
  nn::Conv2d& conv2;
  nn::BatchNorm2d& bn2;
  nn::Sequential& downsample;
};

/// Loads the weights of torchvision's and timm's ResNet-18 as they are.
struct ResNet18 : nn::Module {
  explicit ResNet18(int64_t classes = 1000) : fc(add("fc", nn::Linear(512, classes))) {}

  kiln::Tensor forward(kiln::Tensor x) override {
    x = max_pool2d(relu(bn1(conv1(std::move(x)))), 3, {.stride = 2, .padding = 1});
    return fc(adaptive_avg_pool2d(layer4(layer3(layer2(layer1(std::move(x))))), 1).flatten(1));
  }

  nn::Conv2d& conv1 = add("conv1", nn::Conv2d(3, 64, 7, {.stride = 2, .padding = 3, .bias = false}));
  nn::BatchNorm2d& bn1 = add("bn1", nn::BatchNorm2d(64));
  nn::Sequential& layer1 = add("layer1", nn::Sequential{BasicBlock(64, 64), BasicBlock(64, 64)});
  nn::Sequential& layer2 = add("layer2", nn::Sequential{BasicBlock(64, 128), BasicBlock(128, 128)});
  nn::Sequential& layer3 = add("layer3", nn::Sequential{BasicBlock(128, 256), BasicBlock(256, 256)});
  nn::Sequential& layer4 = add("layer4", nn::Sequential{BasicBlock(256, 512), BasicBlock(512, 512)});
  nn::Linear& fc;
};

inline kiln::StateDict load_resnet18(const std::filesystem::path& path) {
  if (std::filesystem::exists(path)) return kiln::load(path);
  throw kiln::Error(path.string() + " does not exist; run scripts/resnet18.sh, or name a file with --weights");
}

/// From uint8 RGB to the values that models trained on ImageNet expect.
inline kiln::data::Transform imagenet_normalization() {
  using namespace kiln::transforms;
  return Compose({ToTensor(), Normalize({0.485, 0.456, 0.406}, {0.229, 0.224, 0.225})});
}

/// The outputs of the last layer in `weights`. If that is missing, loading them will say so.
inline int64_t classes_in(const kiln::StateDict& weights) {
  return weights.contains("fc.bias") ? weights.at("fc.bias").numel() : 1000;
}

/// From uint8 RGB of any size to [3, size, size], as timm prepares an image for resnet18.a1_in1k: the middle 95%.
inline kiln::data::Transform imagenet_preprocessing(int64_t size = 224) {
  using namespace kiln::transforms;
  return Compose({Resize(size * 100 / 95, {.interpolation = "bicubic"}), CenterCrop(size), imagenet_normalization()});
}

}  // namespace examples
