#include <gmock/gmock.h>
#include <kiln/image.h>
#include <kiln/ops.h>

#include "fashion_files.h"
#include "process.h"

namespace kiln {
namespace {

using ::testing::HasSubstr;

class Segmentation : public ::testing::Test {
 protected:
  Outcome run(const std::string& classes, const std::string& epochs = "1") const {
    return run_program({"segmentation", "--images", folder.path("images/"), "--masks", folder.path("masks"), "--out",
                        folder.path("out"), "--size", "16", "--classes", classes, "--epochs", epochs});
  }

  void expect_refusal(const std::string& classes, const std::string& message) const {
    const Outcome outcome = run(classes);
    EXPECT_EQ(outcome.status, 1);
    EXPECT_THAT(outcome.err, HasSubstr(message));
  }

  ScratchFolder folder;
};

TEST_F(Segmentation, LearnsTheClassOfAColour) {
  folder.write("images/._0.png", "what macOS leaves");
  std::filesystem::create_directory(folder.path("masks"));
  manual_seed(0);
  for (int i = 0; i < 40; ++i) {
    const Tensor labels = randint(3, {4, 1, 5, 1}).expand({4, 4, 5, 4}).reshape({16, 20});
    const std::string name = std::to_string(i) + ".png";
    write_png(one_hot(labels, 3).permute({2, 0, 1}).to(DType::Float32), folder.path("images/" + name));
    labels[i % 16].fill_(255);
    write_png(labels.to(DType::UInt8), folder.path("masks/" + name));
  }
  const Outcome outcome = run("3", "12");
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.out, testing::ContainsRegex("test mean IoU (0\\.[89]|1\\.0)"));
  EXPECT_EQ(read_image(folder.path("out/predictions.png")).shape(), Shape({3, 56, 74}));
}

TEST_F(Segmentation, NamesAMaskThatIsWrong) {
  write_fashion_files(folder);
  ASSERT_EQ(run_program({"fashion_scenes", "--data", folder.path(), "--out", folder.path(), "--count", "10"}).status,
            0);
  EXPECT_EQ(run("11").status, 0);
  const std::string mask = folder.path("masks/3.png");
  write_png(full({64, 64}, 11).to(DType::UInt8), mask);
  expect_refusal("11", mask + " holds the label 11, but --classes is 11");
  write_png(zeros({64, 60}), mask);
  expect_refusal("11", "images/3.jpg, but their shapes are [1, 64, 60] and [3, 64, 64]");
  write_png(zeros({3, 64, 64}), mask);
  expect_refusal("11", mask + " must be a grey or palette image");
  std::filesystem::remove(mask);
  expect_refusal("11", "images/3.jpg has no mask: there is no " + mask);
}

}  // namespace
}  // namespace kiln
