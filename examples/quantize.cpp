// Quantizes a model that another example trained on Fashion-MNIST, and compares its accuracy before and after.

#include "models/alexnet.h"
#include "models/convnet.h"
#include "models/small_resnet.h"
#include "models/vision_transformer.h"
#include "support/fashion.h"
#include "support/training.h"

using namespace kiln;
using namespace examples;
namespace fs = std::filesystem;

namespace {

constexpr int64_t kCalibrationBatches = 8;

std::unique_ptr<nn::Module> make_model(const std::string& example) {
  if (example == "fashion_mnist") return std::make_unique<nn::Sequential>(convnet());
  if (example == "small_resnet") return std::make_unique<nn::Sequential>(small_resnet());
  if (example == "alexnet") return std::make_unique<nn::Sequential>(alexnet());
  if (example == "vision_transformer") return std::make_unique<VisionTransformer>();
  throw Error("--example must be fashion_mnist, small_resnet, alexnet or vision_transformer, but is " + example);
}

void compare(const std::string& example, const fs::path& run, const fs::path& data) {
  const auto model = make_model(example);
  model->load_state_dict(load(run / "model.safetensors"));
  data::DataLoader test_loader = fashion_test_loader(data);
  std::printf("float32 test accuracy %.4f\n", accuracy(*model, test_loader));

  data::DataLoader loader = fashion_train_loader(data, /*seed=*/0);
  nn::quantize(*model, [&] {
    for (auto [images, labels] : loader) {
      (*model)(images);
      if (loader.batch() == kCalibrationBatches) break;
    }
  });
  save(model->state_dict(), run / "int8.safetensors");

  // What a serving program does: it needs the file, and no data.
  const auto served = make_model(example);
  nn::load_quantized(*served, load(run / "int8.safetensors"));
  std::printf("int8 test accuracy %.4f\n", accuracy(*served, test_loader));
}

}  // namespace

int main(int argc, char** argv) {
  CommandLine command_line("Quantizes a trained Fashion-MNIST model to int8, and tests it before and after.");
  std::string example = "fashion_mnist";
  fs::path run;
  fs::path data = default_fashion_folder();
  command_line.add("--example", example, "What trained it: fashion_mnist, small_resnet, alexnet or vision_transformer");
  command_line.add("--run", run, "That example's --out folder, which gets int8.safetensors (runs/EXAMPLE)");
  command_line.add("--data", data, "The folder of Fashion-MNIST's four IDX files, gzipped or not");
  return command_line.run(argc, argv, [&] { compare(example, run.empty() ? "runs" / fs::path(example) : run, data); });
}
