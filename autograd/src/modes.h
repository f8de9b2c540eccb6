#pragma once

#include <kiln/scoped.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

namespace kiln {

class Float64Scope;

namespace onnx {
class Trace;
}

namespace autograd {

struct Node;

/// Everything about a thread that changes what calling an operator does.
struct Modes {
  bool grad_enabled = true;
  bool recomputing = false;      ///< A checkpointed function is running for the second time.
  bool in_derivative = false;    ///< The operators that run are another one's derivative, which is checked as a whole.
  std::optional<bool> autocast;  ///< Empty outside any guard.
  uint64_t narrow_results = 0;   ///< How many operators have given bfloat16.
  Float64Scope* float64 = nullptr;
  onnx::Trace* trace = nullptr;
  std::vector<std::shared_ptr<Node>>* recorded = nullptr;  ///< Collects the new nodes, for a checkpoint.
  uint64_t untracked_reads = 0;  ///< How often the user has read the values of a tensor that is in the graph.
};

inline Modes& modes() {
  // Every operator reads it several times, and the default model makes each a call.
  [[gnu::tls_model("initial-exec")]] constinit static thread_local Modes current;
  return current;
}

/// Gives a mode another value until the end of the scope.
template <class T>
class Override : Scoped {
 public:
  Override(T& mode, std::type_identity_t<T> value) : mode_(&mode), outer_(std::exchange(mode, value)) {}
  ~Override() { *mode_ = outer_; }

 private:
  T* mode_;
  T outer_;
};

}  // namespace autograd
}  // namespace kiln
