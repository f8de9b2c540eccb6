#pragma once

#include <kiln/tensor.h>

#include <string_view>

#include "array.h"

namespace kiln {

namespace autograd {
struct Node;
using NodePtr = std::shared_ptr<Node>;
}  // namespace autograd

struct TensorImpl {
  Array array;
  autograd::NodePtr node;            ///< Null if no gradient was ever required.
  std::shared_ptr<TensorImpl> base;  ///< For a view, the tensor that is not one.
  /// How often an in-place operator replaced `node`. A view holds the count of its base that its own node matches.
  uint64_t rewrites = 0;

  /// Throws, naming `op`, if the tensor is undefined.
  static const std::shared_ptr<TensorImpl>& of(std::string_view op, const Tensor& tensor);
  static Tensor handle(std::shared_ptr<TensorImpl> impl);
};

/// A tensor outside the graph. An undefined array gives an undefined tensor.
Tensor wrap(Array array);

// Operators reach values only through these, and take the type from the array: gradcheck substitutes float64 here.

/// Throws, naming `op`, if the tensor is undefined.
const Array& array_of(std::string_view op, const Tensor& tensor);
/// Undefined for an undefined tensor.
Array optional_array(const Tensor& tensor);
/// Gives up the handle. If it was the last one, the array may be disposable, and fusion may extend its pending pass.
Array take(std::string_view op, Tensor&& tensor);

}  // namespace kiln
