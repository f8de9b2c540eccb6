#pragma once

#include <kiln/autograd.h>
#include <kiln/onnx.h>
#include <kiln/ops.h>

#include <cstdlib>

#include "scratch_folder.h"

namespace kiln {

/// Matches the refusals that docs/onnx.md lists. Any other is an operator that has lost its form.
inline constexpr const char* kRefusedInOnnx =
    "(cumprod|lgamma|digamma|erfinv|erfc|linalg::[a-z_]+|fold|embedding_bag|ctc_loss|max_unpool.d|nonzero|masked_"
    "select|"
    "with a mask|unique|bincount|repeat_interleave|uniform_) has no ONNX form|max_pool.d has no ONNX form for a result|"
    "draws random numbers|updates its running statistics|higher_order.cond.* reads a value";

/// An exported model, and calls of it with Kiln's results. tests/onnx/check.py repeats those in ONNX Runtime.
class OnnxCase : Scoped {
 public:
  using Tensors = std::vector<Tensor>;
  using Function = std::function<Tensors(Tensors&)>;

  OnnxCase(const std::string& name, nn::Module& model, Function function)
      : model_(&model), function_(std::move(function)) {
    const char* folder = std::getenv("KILN_ONNX_CASES");
    stem_ = (folder != nullptr ? folder : scratch_.path()) + "/" + name;
  }

  std::string path() const { return stem_ + ".onnx"; }
  void save(const Tensors& examples, const onnx::SaveOptions& options = {}) const {
    onnx::save(*model_, function_, examples, path(), options);
  }

  /// Tries a dynamic batch first, and tells whether the file has one.
  bool save_for_any_batch_or_one(const Tensors& examples) const {
    try {
      save(examples);
    } catch (const Error& error) {
      const std::string_view message = error.what();
      if (message.find("dynamic_batch") == std::string::npos && message.find("is empty") == std::string::npos) throw;
      save(examples, {.dynamic_batch = false});
      return false;
    }
    // The name of the dimension, after its length.
    std::ostringstream contents;
    contents << std::ifstream(path()).rdbuf();
    return contents.view().find(
               "\x12\x05"
               "batch") != std::string::npos;
  }

  /// `expected` may describe the file's "inputs" and "outputs", list some of its "initializers", or say how it "fails".
  void add_call(const Tensors& inputs, const Metadata& expected = {}) {
    const NoGradGuard no_grad;
    model_->eval();
    StateDict tensors;
    Tensors copies;
    for (const Tensor& input : inputs) {
      tensors["input." + std::to_string(copies.size())] = input;
      copies.push_back(input.clone());
    }
    for (const Tensor& output : function_(copies)) {
      if (output.defined()) tensors["output." + std::to_string(tensors.size() - inputs.size())] = output;
    }
    kiln::save(tensors, stem_ + "." + std::to_string(calls_++) + ".safetensors", expected);
  }

  /// A call on random samples of the inputs, unless the model fails at that size. No trace has this size.
  void add_call_on_other_batch(Tensors inputs) {
    Tensor rows;
    int64_t size = 0;
    for (Tensor& input : inputs) {
      if (!rows.defined() && input.dim() > 0) rows = randint(size = input.size(0), {(2 * input.size(0)) + 6});
      if (input.dim() > 0 && input.size(0) == size) input = index_select(input.detach(), 0, rows);
    }
    try {
      add_call(inputs);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
    }
  }

 private:
  ScratchFolder scratch_;
  std::string stem_;
  nn::Module* model_;
  Function function_;
  int calls_ = 0;
};

}  // namespace kiln
