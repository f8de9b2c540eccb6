#include <kiln/data.h>
#include <kiln/ops.h>
#include <kiln/random.h>

#include <kiln/image.h>
#include <set>

#include "expect_error.h"
#include "expect_tensor.h"

namespace kiln {
namespace {

using namespace transforms;
using ::testing::FloatNear;
using ::testing::Pointwise;
using Outcomes = std::set<std::vector<float>>;

Tensor counting(const Shape& shape) { return arange(1, shape.numel() + 1).reshape(shape).to(DType::UInt8); }

Outcomes outcomes(const Transform& transform, const Tensor& image) {
  manual_seed(0);
  const Tensor before = image.clone();
  Outcomes seen;
  for (int i = 0; i < 200; ++i) seen.insert(transform(image).to_vector());
  EXPECT_TRUE(equal(image, before));
  return seen;
}

TEST(Transforms, ScaleAndNormalize) {
  const Tensor image = tensor({{{0, 51}}, {{102, 255}}}).to(DType::UInt8);
  EXPECT_VALUES(Compose({ToTensor(), ToTensor()})(image), 0, 0.2, 0.4, 1);
  EXPECT_VALUES(Compose({ToTensor(), Normalize({0.2, 0.4}, {0.5})})(image.expand({2, 2, 1, 2})), -0.4, 0, 0, 1.2, -0.4,
                0, 0, 1.2);
  EXPECT_ERROR("apply ToTensor", Normalize({0}, {1})(image));
  EXPECT_ERROR("needs 1 or 2 of mean and of std, but there are 3 and 1", Normalize({0, 0, 0}, {1})(image / 255));
  EXPECT_ERROR("must not hold a 0", Normalize({0}, {0}));
  EXPECT_ERROR("but is int64", ToTensor()(arange(3)));
}

// The values are those of torch.nn.functional.interpolate with antialias=True.
TEST(Transforms, ResizeAsPyTorchDoes) {
  const Tensor image = tensor({{0, 10, 40, 90, 160}, {250, 200, 30, 0, 70}, {5, 255, 0, 255, 20}}).to(DType::Float32);
  const auto expect = [&](const Shape& size, const char* filter, const std::vector<float>& values) {
    const Transform resize = Resize(size, {.interpolation = filter});
    EXPECT_THAT(resize(image).to_vector(), Pointwise(FloatNear(1e-3), values)) << filter;
    const Tensor colour = image.unsqueeze(2).expand({3, 5, 3}).to(DType::UInt8).contiguous().permute({2, 0, 1});
    EXPECT_THAT(resize(colour)[2].to_vector(), Pointwise(FloatNear(0.501), clamp(tensor(values), 0, 255).to_vector()));
  };
  expect({2, 2}, "bilinear", {73.8636, 75.1136, 136.5057, 90.7386});
  expect({1, 7}, "bilinear", {108.5714, 138.7755, 122.2449, 24.2857, 77.3469, 91.2245, 81.4286});
  expect({2, 3}, "bicubic", {88.5436, 43.6546, 95.5526, 162.5022, 100.8296, 84.6686});
  expect({4, 2}, "bicubic", {2.8083, 106.6393, 118.0851, 50.4912, 163.834, 58.2038, 111.3743, 124.942});
  expect({2, 3}, "nearest", {0, 10, 90, 250, 200, 0});
  EXPECT_EQ(Resize(4)(ones({2, 3, 6, 10})).shape(), Shape({2, 3, 4, 6}));
  EXPECT_EQ(Resize(4)(ones({10, 3})).shape(), Shape({13, 4}));
  EXPECT_ERROR("but is [0]", Resize(0));
  EXPECT_ERROR("but is \"cubic\"", Resize(2, {.interpolation = "cubic"}));
  EXPECT_ERROR("but has [3, 0, 2]", Resize(2)(ones({3, 0, 2})));
  EXPECT_ERROR("int64 needs the interpolation \"nearest\"", Resize(2)(image.to(DType::Int64)));
}

TEST(Transforms, NearestExactGoesByTheCentresOfThePixels) {
  const Transform shrink = Resize({2, 3}, {.interpolation = "nearest-exact"});
  // Pillow's NEAREST picks these.
  EXPECT_VALUES(shrink(counting({5, 7}).to(DType::Int64)), 9, 11, 13, 23, 25, 27);
  for (int64_t side = 1; side < 25; ++side) {
    const Tensor image = counting({1, 1, side, 30 - side});
    EXPECT_TRUE(equal(Resize({7, 41}, {.interpolation = "nearest-exact"})(image),
                      interpolate(image, {.size = {7, 41}, .mode = "nearest-exact"})));
  }
  EXPECT_VALUES(
      RandomResizedCrop(1, {.scale = {1, 1}, .ratio = {1, 1}, .interpolation = "nearest-exact"})(counting({3, 3})), 5);
}

TEST(Transforms, Crop) {
  EXPECT_VALUES(CenterCrop({1, 2})(counting({3, 5})), 8, 9);
  EXPECT_VALUES(CenterCrop({1, 2})(counting({1, 3})), 1, 2);
  EXPECT_VALUES(CenterCrop({1, 5})(counting({1, 2})), 0, 1, 2, 0, 0);
  EXPECT_EQ(outcomes(RandomCrop({1, 2}), counting({2, 3})), (Outcomes{{1, 2}, {2, 3}, {4, 5}, {5, 6}}));
  EXPECT_EQ(outcomes(RandomCrop(1), counting({2, 1, 2})), (Outcomes{{1, 3}, {2, 4}}));

  const Tensor row = counting({1, 3});
  EXPECT_EQ(outcomes(RandomCrop({1, 4}, {.padding = 1, .fill = 9}), row),
            (Outcomes{{9, 9, 9, 9}, {9, 1, 2, 3}, {1, 2, 3, 9}}));
  EXPECT_EQ(outcomes(RandomCrop({1, 4}, {.padding = 1, .padding_mode = "edge"}), row),
            (Outcomes{{1, 1, 2, 3}, {1, 2, 3, 3}}));
  EXPECT_EQ(outcomes(RandomCrop({1, 7}, {.padding = 2, .padding_mode = "reflect"}), row),
            (Outcomes{{3, 2, 1, 2, 3, 2, 1}}));
  EXPECT_EQ(outcomes(RandomCrop({1, 4}, {.pad_if_needed = true}), row), (Outcomes{{0, 1, 2, 3}, {1, 2, 3, 0}}));
  EXPECT_ERROR("shape [1, 3] with padding 0 is smaller than [2]", RandomCrop(2)(row));
  EXPECT_ERROR("padding_mode", RandomCrop(2, {.padding_mode = "wrap"}));
}

TEST(Transforms, CropAndResize) {
  EXPECT_EQ(outcomes(RandomResizedCrop(1, {.scale = {4.0 / 9, 4.0 / 9}, .ratio = {1, 1}}), counting({3, 3})),
            (Outcomes{{3}, {4}, {6}, {7}}));
  // No square of that area fits, so it takes the middle.
  EXPECT_EQ(outcomes(RandomResizedCrop(1, {.scale = {1, 1}, .ratio = {1, 1}}), counting({1, 9})), (Outcomes{{5}}));
  EXPECT_ERROR("scale must be", RandomResizedCrop(1, {.scale = {1, 0.5}}));
}

TEST(Transforms, FlipAndErase) {
  const Tensor image = counting({2, 2});
  EXPECT_EQ(outcomes(RandomHorizontalFlip(), image), (Outcomes{{1, 2, 3, 4}, {2, 1, 4, 3}}));
  EXPECT_EQ(outcomes(RandomVerticalFlip(1), image), (Outcomes{{3, 4, 1, 2}}));
  EXPECT_EQ(outcomes(RandomVerticalFlip(0), image), (Outcomes{{1, 2, 3, 4}}));
  EXPECT_EQ(outcomes(RandomErasing({.p = 1, .scale = {1.0 / 3, 1.0 / 3}, .ratio = {0.5, 0.5}}), counting({2, 3})),
            (Outcomes{{0, 0, 3, 4, 5, 6}, {1, 0, 0, 4, 5, 6}, {1, 2, 3, 0, 0, 6}, {1, 2, 3, 4, 0, 0}}));
  EXPECT_EQ(outcomes(RandomErasing({.p = 0}), image).size(), 1);
  EXPECT_ERROR("p must be from 0 to 1, but is 50", RandomHorizontalFlip(50));
}

TEST(Transforms, RefuseAFillThatTheImageCannotHold) {
  const Tensor image = counting({1, 2, 3});
  EXPECT_ERROR("RandomCrop: 256 does not fit in uint8", RandomCrop(2, {.padding = 1, .fill = 256})(image));
  EXPECT_ERROR("RandomErasing: 300 does not fit in uint8", RandomErasing({.value = 300})(image));
  EXPECT_ERROR("make_grid: 256 does not fit in uint8", make_grid(stack({image, image}), {.pad_value = 256}));
}

TEST(Transforms, DependOnTheLoadersSeedAlone) {
  const data::AnyDataset dataset = data::Transformed(
      data::TensorDataset(rand({12, 3, 9, 9})),
      Compose({RandomResizedCrop(6), RandomCrop(6, {.padding = 2}), RandomHorizontalFlip(), RandomErasing()}));
  const auto epoch = [&](int workers, uint64_t seed) {
    std::vector<Tensor> batches;
    for (auto [images, none] : data::DataLoader(dataset, {.batch_size = 2, .num_workers = workers, .seed = seed})) {
      batches.push_back(images);
    }
    return cat(batches);
  };
  EXPECT_TRUE(equal(epoch(0, 1), epoch(3, 1)));
  EXPECT_FALSE(equal(epoch(0, 1), epoch(0, 2)));
}

}  // namespace
}  // namespace kiln
