// Models from PyTorch, exported again.

#include <gmock/gmock.h>

#include "onnx_cases.h"

namespace kiln {
namespace {

TEST(OnnxPrograms, AreExportedOrRefusedByName) {
  const char* folder = std::getenv("KILN_ONNX_PROGRAMS");
  for (const auto& entry : std::filesystem::directory_iterator(folder != nullptr ? folder : KILN_PROGRAMS_DIR)) {
    std::filesystem::path path = entry.path();
    if (path.extension() != ".pt2") continue;
    nn::ExportedModule model = nn::load_exported(path);
    const StateDict tensors = load(path.replace_extension(".safetensors"));
    std::vector<Tensor> inputs;
    std::vector<Tensor> examples;
    while (tensors.contains("input." + std::to_string(inputs.size()))) {
      const Tensor& input = inputs.emplace_back(tensors.at("input." + std::to_string(inputs.size())));
      // Other values, so that none can pass for a constant.
      examples.push_back(is_floating_point(input.dtype()) ? input * 0.9 : input);
    }
    const std::string name = path.stem();
    // ONNX leaves open whether NaN is a maximum.
    if (name.find("max_pool") != std::string::npos) inputs[0] = where(isnan(inputs[0]), 0, inputs[0]);
    OnnxCase exported("program-" + name, model, [&](std::vector<Tensor>& x) { return model.call(x); });
    try {
      if (exported.save_for_any_batch_or_one(examples)) exported.add_call_on_other_batch(inputs);
      exported.add_call(inputs);
    } catch (const Error& error) {
      EXPECT_THAT(error.what(), testing::ContainsRegex(kRefusedInOnnx)) << name;
    }
  }
}

}  // namespace
}  // namespace kiln
