#pragma once

#include <kiln/scoped.h>

#include <unordered_map>

#include "modes.h"
#include "tensor_impl.h"

namespace kiln {

/// While one lives, operators on this thread read and write a float64 copy in place of each narrower tensor. That lets
/// gradcheck and the reference check run any function in double, with what it captured, and leave the originals alone.
class Float64Scope : Scoped {
 public:
  static Float64Scope* current() { return autograd::modes().float64; }

  /// The copy of a floating-point array, float64 ones included. Views of one storage share their copy.
  Array copy_of(const Array& array);
  /// What operators see for a tensor.
  const Array& stand_in(const std::shared_ptr<TensorImpl>& impl);

 private:
  autograd::Override<Float64Scope*> mode_{autograd::modes().float64, this};
  std::unordered_map<std::shared_ptr<Storage>, std::shared_ptr<Storage>> copies_;
  std::unordered_map<std::shared_ptr<TensorImpl>, Array> stand_ins_;
};

}  // namespace kiln
