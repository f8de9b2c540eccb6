#pragma once

#include <kiln/scoped.h>

#include <optional>

namespace kiln {

/// PyTorch's `with torch.autocast("cpu"):`, for this thread. Convolutions, linear layers, matrix products, attention
/// and recurrent layers may then multiply in bfloat16, and give results of that type. They do where it is faster.
///
///     Tensor loss;
///     {
///       const AutocastGuard autocast;
///       loss = cross_entropy(model(images), labels);
///     }
///     loss.backward();
///
/// Backward follows what forward chose, inside the scope or after it. `AutocastGuard(false)` turns it off for a scope.
class AutocastGuard : Scoped {
 public:
  explicit AutocastGuard(bool enabled = true);
  ~AutocastGuard();

 private:
  std::optional<bool> outer_;
};

/// What this thread's innermost guard says or, without one, KILN_AUTOCAST.
bool is_autocast_enabled();

}  // namespace kiln
