#pragma once

#include <kiln/call_with.h>
#include <kiln/error.h>
#include <kiln/nn/exported.h>

/// Writes a model as an ONNX file, for other runtimes.
namespace kiln::onnx {

struct SaveOptions {
  /// By default "input" and "output" or, for several, "input_0", "input_1" and so on.
  std::vector<std::string> input_names;
  std::vector<std::string> output_names;
  /// False writes a file for the shapes of the examples alone.
  bool dynamic_batch = true;
  /// For each input, the dimension that is the batch, or none. By default it is dimension 0 of the first input that has
  /// one, and of every other input that is as long.
  std::vector<std::optional<int64_t>> batch_dims;
};

/// Traces `function`, which calls `model`, and gives its tensors the model's names. It runs in eval mode and without
/// autocast, at several batch sizes. Throws, and writes nothing, if the file would not give the same results.
///
///     onnx::save(lstm, [&](const std::vector<Tensor>& x) {
///       auto [output, state] = lstm(x[0], {x[1], x[2]});
///       return std::vector{output, state.h, state.c};
///     }, {steps, h, c}, "lstm.onnx", {.batch_dims = {1, 1, 1}});
void save(nn::Module& model, FunctionRef<std::vector<Tensor>(std::vector<Tensor>&)> function,
          const std::vector<Tensor>& example_inputs, const std::string& path, const SaveOptions& options = {});

/// The same for a call of the model itself: of its `operator()` or `forward`, or of an exported model's `call`.
template <std::derived_from<nn::Module> Model>
void save(Model& model, const std::vector<Tensor>& example_inputs, const std::string& path,
          const SaveOptions& options = {}) {
  const auto call = [&](std::vector<Tensor>& inputs) {
    if (auto* exported = dynamic_cast<nn::ExportedModule*>(static_cast<nn::Module*>(&model)))
      return exported->call(inputs);
    return kiln::detail::call_with("onnx::save", model, inputs);
  };
  save(model, call, example_inputs, path, options);
}

}  // namespace kiln::onnx
