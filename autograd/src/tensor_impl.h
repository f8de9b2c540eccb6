#pragma once

#include <memory>

#include "node.h"
#include "tensor_arrays.h"

namespace kiln {

struct TensorImpl {
  Array array;
  autograd::NodePtr node;            ///< Null if no gradient was ever required.
  std::shared_ptr<TensorImpl> base;  ///< For a view, the tensor that is not one.
  /// How often an in-place operator replaced `node`. A view holds the count of its base that its own node matches.
  uint64_t rewrites = 0;
  std::shared_ptr<autograd::GradSlot> grad;
  bool is_view = false;  ///< Also if it has no `base`, being outside the graph of the tensor that it shows.

  /// Throws, naming `op`, if the tensor is undefined.
  static const std::shared_ptr<TensorImpl>& of(std::string_view op, const Tensor& tensor);
  static Tensor handle(std::shared_ptr<TensorImpl> impl);
};

namespace autograd {

/// A tensor with these values and this history, which may be null.
Tensor tracked(Array array, NodePtr node);
/// Null for an undefined tensor, and for one that requires no gradient.
NodePtr history_of(const Tensor& tensor);
/// Where the tensor's gradient goes. Null if it requires none. Threads may ask together.
NodePtr node_of(TensorImpl& tensor);
/// Starts a history, with the shape and type of `array`.
void make_leaf(TensorImpl& tensor, const Array& array);
/// Makes `node` the history of a tensor that was written in place, and so of its base and that one's other views.
void rewrite_history(TensorImpl& tensor, NodePtr node);

}  // namespace autograd
}  // namespace kiln
