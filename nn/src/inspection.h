#pragma once

#include <kiln/nn/module.h>

/// What messages and the summary find out about modules.
namespace kiln::nn {

/// Without namespaces, and as PyTorch spells it: "Conv2d".
std::string type_name(const Module& module);

/// While one lives, it sees what each module that this thread calls with one tensor returns.
class CallObserver : Scoped {
 public:
  using See = FunctionRef<void(const Module&, const Tensor&)>;

  explicit CallObserver(See see);
  ~CallObserver();

  static void notify(const Module& module, const Tensor& output);

 private:
  See see_;
  CallObserver* outer_;
};

}  // namespace kiln::nn
