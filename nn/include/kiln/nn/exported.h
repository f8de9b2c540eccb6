#pragma once

#include <kiln/nn/module.h>
#include <kiln/ops/batch_norm.h>

namespace kiln::nn {

namespace exported {
struct Program;
}

/// A module inside an exported model. It holds its parameters and buffers, and its part of the program follows its
/// mode. It cannot be called alone.
class ExportedPart : public Module {
 public:
  /// Its class in Python, such as "Conv2d".
  const std::string& python_type() const { return python_type_; }
  /// distributed::DataParallel calls this for `sync_batch_norm`. Null undoes it.
  void synchronize(SumOverRanks sum) { sum_over_ranks_ = sum; }

 private:
  friend class ExportedModule;

  explicit ExportedPart(std::string python_type) : python_type_(std::move(python_type)) {}

  std::string python_type_;
  SumOverRanks sum_over_ranks_ = nullptr;
};

/// A model that was written in Python, with PyTorch's names for its modules, parameters and buffers.
class ExportedModule : public ExportedPart {
 public:
  ExportedModule(ExportedModule&&) = default;
  ExportedModule& operator=(ExportedModule&& other) noexcept;
  ~ExportedModule() override = default;

  /// Both lists are in PyTorch's flattened order. Arguments that were constants at export are left out. A result that
  /// is a number has no dimensions, and None is undefined.
  std::vector<Tensor> call(std::vector<Tensor> inputs);
  /// For a model with one input and one result.
  Tensor forward(Tensor input) override;

 private:
  friend ExportedModule load_exported(const std::string& path);

  ExportedModule(std::shared_ptr<const exported::Program> program, const std::vector<Tensor>& values);
  void find_state();
  std::vector<Tensor> run(std::vector<Tensor> inputs);
  ExportedPart& part(size_t index) { return index == 0 ? *this : *parts_[index]; }

  std::shared_ptr<const exported::Program> program_;
  std::vector<ExportedPart*> parts_;
  std::vector<Tensor> constants_;
  std::vector<const Tensor*> state_;
};

/// Reads a `.pt2` file from `torch.export.save`. It throws if the model needs anything that Kiln lacks, and lists all
/// of that.
ExportedModule load_exported(const std::string& path);

}  // namespace kiln::nn
