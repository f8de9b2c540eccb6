#include <kiln/data.h>
#include <kiln/ops.h>
#include <kiln/random.h>

#include "expect_error.h"
#include "expect_tensor.h"
#include "image_files.h"

namespace kiln {
namespace {

using namespace transforms;

TEST(RawImage, GivesTheStoredNumbers) {
  const std::string palette = png_chunk("PLTE", std::string(48, 'x'));
  const std::pair<PngFile, std::vector<float>> cases[] = {
      {{.width = 5, .depth = 16, .rows = {{0, 0, 0, 1, 0, 2, 0, 15, 1, 44}}}, {0, 1, 2, 15, 300}},
      {{.width = 1, .colour = PngFile::RGB, .depth = 16, .rows = {{0, 1, 128, 0, 255, 255}}}, {1, 32768, 65535}},
      {{.height = 2, .depth = 16, .interlaced = true, .rows = {{1, 0}, {2, 0}, {3, 0, 4, 1}}}, {256, 512, 768, 1025}},
      {{.depth = 16, .chunks = png_chunk("tRNS", bytes_of({1, 0})), .rows = {{1, 0, 0, 9}}}, {256, 9}},
      {{.width = 3, .depth = 1, .rows = {{0xa0}}}, {1, 0, 1}},
      {{.width = 5, .depth = 2, .rows = {{0x1b, 0x80}}}, {0, 1, 2, 3, 2}},
      {{.depth = 4, .rows = {{0x1f}}}, {1, 15}},
      {{.chunks = png_chunk("tRNS", bytes_of({0, 7})), .rows = {{7, 250}}}, {7, 250}},
      {{.colour = PngFile::GrayAlpha, .rows = {{1, 2, 3, 4}}}, {1, 2, 3, 4}},
      {{.colour = PngFile::Palette, .chunks = palette + png_chunk("tRNS", "\x09"), .rows = {{0, 15}}}, {0, 15}},
      // Masks often mark a border with an index that the palette lacks.
      {{.colour = PngFile::Palette, .chunks = palette, .rows = {{3, 255}}}, {3, 255}},
      {{.height = 2,
        .colour = PngFile::Palette,
        .depth = 4,
        .interlaced = true,
        .chunks = palette,
        .rows = {{0x10}, {0x20}, {0x3f}}},
       {1, 2, 3, 15}}};
  for (const auto& [file, values] : cases) {
    const Tensor image = decode_image(file.bytes(), {.mode = ImageMode::Raw});
    EXPECT_EQ(image.dtype(), file.depth == 16 ? DType::Int64 : DType::UInt8);
    EXPECT_EQ(image.shape().slice(1, 3), Shape({file.height, file.width}));
    EXPECT_EQ(image.permute({1, 2, 0}).to_vector(), values);
  }
  EXPECT_TRUE(equal(decode_image(JpegFile().bytes(), {.mode = ImageMode::Raw}), decode_image(JpegFile().bytes())));
}

/// A label of its own for each pixel, from 1.
Tensor numbered(int64_t height, int64_t width) { return arange(1, (height * width) + 1).reshape({height, width}); }

TEST(Joint, MovesTheMaskWithTheImage) {
  const Tensor mask = numbered(7, 9);
  const Tensor image = mask.to(DType::Float32).expand({3, 7, 9});
  for (const Transform& transform :
       {RandomHorizontalFlip(), RandomVerticalFlip(), CenterCrop({4, 12}), RandomCrop(8, {.padding = 2}),
        RandomCrop(12, {.pad_if_needed = true, .padding_mode = "reflect"}), Resize(5, {"nearest"}),
        Compose({RandomResizedCrop(6, {.interpolation = "nearest-exact"}), Compose({RandomHorizontalFlip()})})}) {
    for (uint64_t seed = 0; seed < 8; ++seed) {
      manual_seed(seed);
      const auto [moved, labels] = Joint(transform)(image, mask);
      EXPECT_EQ(labels.dtype(), DType::Int64);
      EXPECT_TRUE(equal(moved[2].to(DType::Int64), labels));
      manual_seed(seed);
      EXPECT_TRUE(equal(moved, transform(image)));
    }
  }
}

TEST(Joint, BlendsTheImageButNoLabels) {
  const Tensor mask = (arange(6) * 10).reshape({1, 1, 6}).to(DType::UInt8);
  const auto [image, labels] = Joint(Compose({Resize({1, 2}), ToTensor(), Normalize({0.5}, {2})}))(mask, mask);
  EXPECT_EQ(image.dtype(), DType::Float32);
  EXPECT_EQ(labels.dtype(), DType::UInt8);
  EXPECT_VALUES(labels, 10, 40);
  const Tensor larger = Joint(Resize({1, 4}))(ones({1, 2}), numbered(1, 2) * 100).target;
  EXPECT_VALUES(larger, 100, 100, 200, 200);
  EXPECT_TRUE(equal(Joint(RandomErasing({.p = 1}))(ones({9, 9}), numbered(9, 9)).target, numbered(9, 9)));
}

TEST(Joint, PadsTheMaskWithItsOwnFill) {
  const auto [image, mask] =
      Joint(RandomCrop(3, {.padding = 1, .fill = 5}), {.fill = -100})(ones({1, 1}), numbered(1, 1));
  EXPECT_VALUES(image, 5, 5, 5, 5, 1, 5, 5, 5, 5);
  EXPECT_VALUES(mask, -100, -100, -100, -100, 1, -100, -100, -100, -100);
}

TEST(Joint, TakesAnyNumberOfInstanceMasks) {
  const JointTransform joint = Joint(Compose({RandomCrop(4), Resize(6), RandomHorizontalFlip(1)}));
  for (const int64_t count : {0, 3}) {
    EXPECT_EQ(joint(ones({3, 5, 5}), ones({count, 5, 5}).to(DType::Bool)).target.shape(), Shape({count, 6, 6}));
  }
}

TEST(Joint, RefusesWhatWouldPartTheMaskFromItsImage) {
  const Tensor image = ones({2, 3});
  const Tensor mask = numbered(2, 3);
  const Transform mirror = [](const Tensor& x) { return flip(x, -1); };
  EXPECT_ERROR("cannot follow a function of your own", Joint(Compose({ToTensor(), mirror}))(image, mask));
  EXPECT_VALUES(Joint(ImageOnly([](const Tensor& x) { return x * 2; }))(image, mask).input, 2, 2, 2, 2, 2, 2);
  EXPECT_ERROR("which has shape [2, 3], but gave [1, 1]", Joint(ImageOnly(CenterCrop(1)))(image, mask));
  EXPECT_ERROR("have shapes [2, 3] and [3, 2]", Joint(ToTensor())(image, mask.t()));
  EXPECT_ERROR("have shapes [2, 3] and []", Joint(ToTensor())(image, ones({})));
  EXPECT_ERROR("the mask is undefined", Joint(ToTensor())(image, {}));
  EXPECT_ERROR("-100 does not fit in uint8", Joint(CenterCrop(4), {.fill = -100})(image, mask.to(DType::UInt8)));
}

}  // namespace
}  // namespace kiln
