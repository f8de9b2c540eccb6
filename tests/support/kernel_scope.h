#pragma once

#include <kiln/scoped.h>
#include <kiln/settings.h>

namespace kiln {

/// Chooses the kernels until the end of the scope.
class KernelScope : Scoped {
 public:
  explicit KernelScope(Kernels kernels) { set_kernels(kernels); }
  ~KernelScope() { set_kernels(outer_); }

 private:
  Kernels outer_ = get_kernels();
};

}  // namespace kiln
