#include "workloads.h"

#include <kiln/kiln.h>

#include "models/poisson.h"
#include "models/wgan.h"

namespace kiln::benchmarks {
namespace {

using nn::Sequential;

constexpr nn::InplaceOptions kInplace{.inplace = true};

Sequential mlp() {
  return Sequential{nn::Linear(784, 256), nn::ReLU(), nn::Linear(256, 128), nn::ReLU(), nn::Linear(128, 10)};
}

Sequential lenet() {
  return Sequential{nn::Conv2d(1, 6, 5, {.padding = 2}), nn::Tanh(), nn::AvgPool2d(2)} +
         Sequential{nn::Conv2d(6, 16, 5), nn::Tanh(), nn::AvgPool2d(2), nn::Flatten()} +
         Sequential{nn::Linear(400, 120), nn::Tanh(), nn::Linear(120, 84), nn::Tanh(), nn::Linear(84, 10)};
}

nn::Conv2d conv(int64_t in, int64_t out, int64_t kernel, int64_t stride = 1, int64_t groups = 1) {
  return {in, out, kernel, {.stride = stride, .padding = kernel / 2, .groups = groups, .bias = false}};
}

Sequential conv_bn(int64_t in, int64_t out, int64_t kernel, int64_t stride = 1, int64_t groups = 1) {
  return Sequential{conv(in, out, kernel, stride, groups), nn::BatchNorm2d(out)};
}

Sequential convnet() {
  return conv_bn(1, 32, 3) + Sequential{nn::ReLU(kInplace), nn::MaxPool2d(2)} +  //
         conv_bn(32, 64, 3) + Sequential{nn::ReLU(kInplace), nn::MaxPool2d(2)} +
         Sequential{nn::Flatten(), nn::Linear(3136, 128), nn::ReLU(kInplace), nn::Linear(128, 10)};
}

// The 2012 network with its two LRN layers and grouped convolutions, without dropout.
Sequential alexnet() {
  const auto norm = [] { return nn::LocalResponseNorm(5, {.alpha = 1e-4, .beta = 0.75, .k = 2}); };
  const auto pool = [] { return nn::MaxPool2d(3, {.stride = 2}); };
  return Sequential{nn::Conv2d(3, 96, 11, {.stride = 4}), nn::ReLU(kInplace), norm(), pool()} +
         Sequential{nn::Conv2d(96, 256, 5, {.padding = 2, .groups = 2}), nn::ReLU(kInplace), norm(), pool()} +
         Sequential{nn::Conv2d(256, 384, 3, {.padding = 1}), nn::ReLU(kInplace)} +
         Sequential{nn::Conv2d(384, 384, 3, {.padding = 1, .groups = 2}), nn::ReLU(kInplace)} +
         Sequential{nn::Conv2d(384, 256, 3, {.padding = 1, .groups = 2}), nn::ReLU(kInplace), pool(), nn::Flatten()} +
         Sequential{nn::Linear(9216, 4096), nn::ReLU(kInplace), nn::Linear(4096, 4096), nn::ReLU(kInplace),
                    nn::Linear(4096, 1000)};
}

struct BasicBlock : nn::Module {
  nn::Conv2d& conv1;
  nn::BatchNorm2d& bn1;
  nn::Conv2d& conv2;
  nn::BatchNorm2d& bn2;
  Sequential& downsample;

  BasicBlock(int64_t in, int64_t out, int64_t stride)
      : conv1(add("conv1", conv(in, out, 3, stride))),
        bn1(add("bn1", nn::BatchNorm2d(out))),
        conv2(add("conv2", conv(out, out, 3))),
        bn2(add("bn2", nn::BatchNorm2d(out))),
        downsample(add("downsample", stride > 1 ? conv_bn(in, out, 1, stride) : Sequential())) {}

  Tensor forward(Tensor x) override {
    Tensor y = bn2(conv2(relu_(bn1(conv1(x)))));
    y += downsample(std::move(x));
    return relu_(std::move(y));
  }
};

struct ResNet18 : nn::Module {
  static Sequential stage(int64_t in, int64_t out) {
    return Sequential{BasicBlock(in, out, out / in), BasicBlock(out, out, 1)};
  }

  nn::Conv2d& conv1 = add("conv1", conv(3, 64, 7, 2));
  nn::BatchNorm2d& bn1 = add("bn1", nn::BatchNorm2d(64));
  Sequential& layer1 = add("layer1", stage(64, 64));
  Sequential& layer2 = add("layer2", stage(64, 128));
  Sequential& layer3 = add("layer3", stage(128, 256));
  Sequential& layer4 = add("layer4", stage(256, 512));
  nn::Linear& fc = add("fc", nn::Linear(512, 1000));

  Tensor forward(Tensor x) override {
    x = max_pool2d(relu_(bn1(conv1(std::move(x)))), 3, {.stride = 2, .padding = 1});
    x = layer4(layer3(layer2(layer1(std::move(x)))));
    return fc(adaptive_avg_pool2d(std::move(x), 1).flatten(1));
  }
};

Sequential conv_bn_relu6(int64_t in, int64_t out, int64_t kernel, int64_t stride = 1, int64_t groups = 1) {
  return conv_bn(in, out, kernel, stride, groups) + Sequential{nn::ReLU6(kInplace)};
}

struct InvertedResidual : nn::Module {
  Sequential& conv = add("conv", Sequential());
  bool skip;

  InvertedResidual(int64_t in, int64_t out, int64_t stride, int64_t expansion) : skip(stride == 1 && in == out) {
    const int64_t hidden = in * expansion;
    if (expansion > 1) conv.extend(conv_bn_relu6(in, hidden, 1));
    conv.extend(conv_bn_relu6(hidden, hidden, 3, stride, hidden) + conv_bn(hidden, out, 1));
  }

  Tensor forward(Tensor x) override { return skip ? x + conv(x) : conv(std::move(x)); }
};

Sequential mobilenet_v2() {
  constexpr int64_t kStages[][4] = {{1, 16, 1, 1}, {6, 24, 2, 2},  {6, 32, 3, 2}, {6, 64, 4, 2},
                                    {6, 96, 3, 1}, {6, 160, 3, 2}, {6, 320, 1, 1}};
  Sequential layers = conv_bn_relu6(3, 32, 3, 2);
  int64_t in = 32;
  for (const auto& [expansion, out, repeats, stride] : kStages) {
    for (int64_t i = 0; i < repeats; ++i) {
      layers.push_back(InvertedResidual(in, out, i == 0 ? stride : 1, expansion));
      in = out;
    }
  }
  return std::move(layers) + conv_bn_relu6(320, 1280, 1) +
         Sequential{nn::AdaptiveAvgPool2d(1), nn::Flatten(), nn::Linear(1280, 1000)};
}

// Two levels, with deconvolution on the way up. It takes any height and width that 4 divides.
struct UNet : nn::Module {
  static Sequential block(int64_t in, int64_t out) {
    return conv_bn(in, out, 3) + Sequential{nn::ReLU(kInplace)} + conv_bn(out, out, 3) + Sequential{nn::ReLU(kInplace)};
  }

  Sequential& down1 = add("down1", block(3, 16));
  Sequential& down2 = add("down2", block(16, 32));
  Sequential& middle = add("middle", block(32, 64));
  Sequential& merge2 = add("merge2", block(64, 32));
  Sequential& merge1 = add("merge1", block(32, 16));
  nn::ConvTranspose2d& up2 = add("up2", nn::ConvTranspose2d(64, 32, 2, {.stride = 2}));
  nn::ConvTranspose2d& up1 = add("up1", nn::ConvTranspose2d(32, 16, 2, {.stride = 2}));
  nn::Conv2d& head = add("head", nn::Conv2d(16, 4, 1));

  Tensor forward(Tensor x) override {
    const Tensor a = down1(std::move(x));
    const Tensor b = down2(max_pool2d(a, 2));
    Tensor y = middle(max_pool2d(b, 2));
    y = merge2(cat({b, up2(std::move(y))}, 1));
    return head(merge1(cat({a, up1(std::move(y))}, 1)));
  }
};

// Four transformer feed-forward blocks: bound by weight layout and fusion at 49 rows.
Sequential dense_gelu() {
  Sequential layers;
  for (int i = 0; i < 4; ++i) layers.extend(Sequential{nn::Linear(512, 2048), nn::GELU(), nn::Linear(2048, 512)});
  return layers;
}

template <Sequential (*Build)()>
std::unique_ptr<nn::Module> from() {
  return std::make_unique<Sequential>(Build());
}

template <class Model>
std::unique_ptr<nn::Module> from() {
  return std::make_unique<Model>();
}

}  // namespace

const std::map<std::string, Workload>& workloads() {
  static const std::map<std::string, Workload> all{
      {"mlp", {.build = from<mlp>, .shape = {64, 784}, .classes = 10}},
      {"lenet", {.build = from<lenet>, .shape = {64, 1, 28, 28}, .classes = 10}},
      {"convnet", {.build = from<convnet>, .shape = {128, 1, 28, 28}, .classes = 10}},
      {"alexnet", {.build = from<alexnet>, .shape = {16, 3, 227, 227}, .classes = 1000}},
      {"resnet18", {.build = from<ResNet18>, .shape = {16, 3, 224, 224}, .classes = 1000}},
      {"mobilenet_v2", {.build = from<mobilenet_v2>, .shape = {16, 3, 224, 224}, .classes = 1000}},
      {"unet", {.build = from<UNet>, .shape = {8, 3, 128, 128}, .classes = 4, .per_pixel = true}},
      {"unet_variable",
       {.build = from<UNet>, .shape = {1, 3, 128, 128}, .classes = 4, .per_pixel = true, .variable = true}},
      {"resnet18_infer", {.build = from<ResNet18>, .shape = {1, 3, 224, 224}, .classes = 1000, .train = false}},
      {"dense_gelu_infer", {.build = from<dense_gelu>, .shape = {49, 512}, .classes = 512, .train = false}},
      {"physics",
       {.build = from<examples::poisson::network>,
        .shape = {1024, 2},
        .classes = 1,
        .loss = examples::poisson::loss,
        .target = {1024, 1}}},
      {"wgan_critic",
       {.build = from<examples::wgan::critic>,
        .shape = {128, 1, 28, 28},
        .classes = 1,
        .loss = examples::wgan::critic_loss,
        .target = {128, 1, 28, 28}}},
  };
  return all;
}

Shape variable_size(int64_t step) {
  return {32 + (4 * (step * 7 % 25)), 32 + (4 * (((step / 25) + (step * 11)) % 25))};
}

}  // namespace kiln::benchmarks
