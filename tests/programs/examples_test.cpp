// A quick run of each example, on made-up data.

#include <gmock/gmock.h>
#include <kiln/kiln.h>

#include "fashion_files.h"
#include "models/resnet18.h"
#include "process.h"

namespace kiln {
namespace {

using ::testing::ContainsRegex;
using ::testing::HasSubstr;

class Examples : public ::testing::Test {
 protected:
  Examples() { write_fashion_files(folder); }

  static std::string output_of(const std::vector<std::string>& words) {
    const Outcome outcome = run_program(words);
    EXPECT_EQ(outcome.status, 0) << words[0] << '\n' << outcome.err;
    return outcome.out;
  }

  static double number_after(const std::string& label, const std::string& text) {
    const size_t place = text.rfind(label);
    return place == std::string::npos ? NAN : std::stod(text.substr(place + label.size()));
  }

  std::string train(const std::string& example, int epochs) const {
    return output_of(
        {example, "--data", folder.path(), "--out", folder.path(example), "--epochs", std::to_string(epochs)});
  }

  void expect_to_learn_and_quantize(const std::string& example, int epochs) const {
    const double trained = number_after("test accuracy ", train(example, epochs));
    EXPECT_GT(trained, 0.3) << "guessing gives 0.1";
    const std::string report =
        output_of({"quantize", "--example", example, "--run", folder.path(example), "--data", folder.path()});
    EXPECT_EQ(number_after("float32 test accuracy ", report), trained);
    EXPECT_NEAR(number_after("int8 test accuracy ", report), trained, 0.1);
  }

  ScratchFolder folder;
};

TEST_F(Examples, ExplainThemselves) {
  for (const char* name : {"alexnet", "autoencoder", "custom_operator", "fashion_to_png", "fine_tune", "quantize",
                           "serve", "small_resnet", "vision_transformer"}) {
    EXPECT_THAT(output_of({name, "--help"}), HasSubstr("--help"));
    EXPECT_EQ(run_program({name, "--unknown"}).status, 1) << name;
  }
}

TEST_F(Examples, AlexNet) { expect_to_learn_and_quantize("alexnet", 6); }
TEST_F(Examples, SmallResNet) { expect_to_learn_and_quantize("small_resnet", 12); }
TEST_F(Examples, VisionTransformer) { expect_to_learn_and_quantize("vision_transformer", 8); }

TEST_F(Examples, Ppo) {
  EXPECT_GT(number_after("mean episode length ", output_of({"ppo", "--updates", "12"})), 100) << "guessing gives 22";
}

TEST_F(Examples, Autoencoder) {
  EXPECT_LT(number_after("test mean squared error ", train("autoencoder", 10)), 0.06);
  EXPECT_EQ(read_image(folder.path("autoencoder/outputs.png")).shape(), Shape({3, 122, 482}));
}

TEST_F(Examples, Physics) {
  const std::string output = output_of(
      {"physics", "--steps", "100", "--iterations", "150", "--points", "200", "--out", folder.path("physics")});
  EXPECT_LT(number_after("relative error ", output), 0.02);
  EXPECT_EQ(read_image(folder.path("physics/solution.png")).shape(), Shape({3, 164, 488}));
}

TEST_F(Examples, Wgan) {
  // Without a penalty that works, the estimate grows far beyond the largest distance between two images.
  const double distance = number_after("distance ", train("wgan", 6));
  EXPECT_GT(distance, 0);
  EXPECT_LT(distance, 28);
  EXPECT_EQ(read_image(folder.path("wgan/samples.png")).shape(), Shape({3, 122, 482}));
}

TEST_F(Examples, FineTuneSavesNothingFromOneClassOrFromALossThatIsNotFinite) {
  output_of({"fashion_to_png", "--data", folder.path(), "--out", folder.path("png"), "--count", "80"});
  const StateDict weights = examples::ResNet18().state_dict();
  weights.at("conv1.weight").detach().fill_(NAN);
  save(weights, folder.path("pretrained"));
  std::filesystem::create_directory(folder.path("one"));
  std::filesystem::rename(folder.path("png/bag"), folder.path("one/bag"));

  for (const auto& [images, message] : {std::pair("one", "2 or more classes"), {"png", "the loss is not finite"}}) {
    const Outcome outcome = run_program({"fine_tune", "--images", folder.path(images), "--weights",
                                         folder.path("pretrained"), "--out", folder.path("tuned"), "--size", "32"});
    EXPECT_EQ(outcome.status, 1);
    EXPECT_THAT(outcome.err, HasSubstr(message));
    EXPECT_FALSE(std::filesystem::exists(folder.path("tuned/model.safetensors")));
  }
}

TEST_F(Examples, FineTuneAndServe) {
  output_of({"fashion_to_png", "--data", folder.path(), "--out", folder.path("png"), "--count", "40"});
  save(examples::ResNet18().state_dict(), folder.path("pretrained"));
  EXPECT_THAT(output_of({"fine_tune", "--images", folder.path("png"), "--weights", folder.path("pretrained"), "--out",
                         folder.path("tuned"), "--size", "32", "--epochs", "2"}),
              ContainsRegex("test accuracy [01]\\.[0-9]{4}\n$"));
  EXPECT_THAT(folder.read("tuned/classes.txt"), testing::StartsWith("ankle boot\nbag\n"));

  std::vector<std::string> serve{"serve",        folder.path("png/bag/8.png"),
                                 "--size=32",    "--clients=2",
                                 "--requests=6", "--weights=" + folder.path("tuned/model.safetensors")};
  for (int quantized = 0; quantized < 2; ++quantized) {
    EXPECT_THAT(output_of(serve), ContainsRegex("8.png: class [0-9], .*latency p50 [0-9.]+ ms, p90"));
    serve.emplace_back("--int8");
  }
}

TEST_F(Examples, Tutorial) {
  const std::string output = output_of({"/usr/bin/env", "--chdir", folder.path(), KILN_BIN_DIR "/tutorial"});
  EXPECT_GT(number_after("test accuracy ", output), 0.95);
}

TEST_F(Examples, CustomOperatorPassesAndFailsWhenBroken) {
  EXPECT_THAT(output_of({"custom_operator"}), HasSubstr("all 6 checks passed"));
  const Outcome broken = run_program({"custom_operator", "--broken"});
  EXPECT_EQ(broken.status, 1);
  EXPECT_THAT(broken.err, HasSubstr("5 of 6 checks failed"));
}

}  // namespace
}  // namespace kiln
