#pragma once

#include <kiln/scoped.h>

#include <unordered_map>

#include "tensor_impl.h"

namespace kiln {

/// While one lives, operators on this thread read and write a float64 copy in place of each float32 tensor. That lets
/// gradcheck run any function in double, with the parameters that it captured, and leave the originals as they were.
class Float64Scope : Scoped {
 public:
  Float64Scope();
  ~Float64Scope();

  static Float64Scope* current();

  /// The copy of a floating-point array, float64 ones included. Views of one storage share their copy.
  Array copy_of(const Array& array);
  /// What operators see for a tensor.
  const Array& stand_in(const std::shared_ptr<TensorImpl>& impl);

 private:
  Float64Scope* outer_;
  std::unordered_map<std::shared_ptr<Storage>, std::shared_ptr<Storage>> copies_;
  std::unordered_map<std::shared_ptr<TensorImpl>, Array> stand_ins_;
};

}  // namespace kiln
