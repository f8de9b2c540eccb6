#pragma once

#include <atomic>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "shape_tag.h"
#include "tensor_impl.h"

namespace kiln::autograd {

class Backward;

struct SavedArray {
  Array array;
  uint64_t version = 0;
};

/// One call of an operator, which has one result, or a leaf.
struct Node {
  std::string name;
  uint64_t sequence = 0;  ///< Larger than that of every input.
  Shape shape;
  Shape strides;  ///< Of the array in which its gradient is added up, if that comes in parts.
  DType dtype = DType::Float32;
  std::vector<NodePtr> inputs;  ///< Null where no gradient is required.
  std::vector<SavedArray> saved;
  std::function<void(Backward&)> backward;
  /// For a view: takes the same view of any array in its input's shape, unless the strides rule that out.
  std::function<std::optional<Array>(const Array&)> view;
  std::shared_ptr<cache::ShapeTag> shape_tag;
  bool freed = false;  ///< A backward pass has released `saved`.

  bool frozen = false;  ///< A leaf that has stopped requiring a gradient.
  std::atomic<bool> retains_grad = false;
  std::mutex mutex;  ///< Guards `grad`, and the making of nodes for views of its result.
  Tensor grad;

  bool is_leaf() const { return !backward; }
};

/// A node for a result with the shape and type of `result`. However long a chain it ends, freeing it takes no
/// recursion.
NodePtr make_node(std::string name, const Array& result);

/// Zeros with the node's shape, strides and type.
Array zero_gradient(const Node& node);

/// Where the tensor's gradient goes. Null if it requires none. Threads may ask together.
NodePtr node_of(TensorImpl& tensor);
/// Makes `node` the history of a tensor that was written in place, and so of its base and that one's other views.
void rewrite_history(TensorImpl& tensor, NodePtr node);

}  // namespace kiln::autograd
