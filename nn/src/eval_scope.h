#pragma once

#include <kiln/nn/module.h>

namespace kiln::nn {

/// Puts a model in eval mode, and gives each of its modules its own mode back.
class EvalScope : Scoped {
 public:
  explicit EvalScope(Module& model) {
    for (Module* module : model.modules()) modes_.emplace_back(module, module->is_training());
    model.eval();
  }
  ~EvalScope() {
    for (const auto& [module, mode] : modes_) module->train(mode);
  }

 private:
  std::vector<std::pair<Module*, bool>> modes_;
};

}  // namespace kiln::nn
