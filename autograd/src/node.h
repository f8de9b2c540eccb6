#pragma once

#include <functional>
#include <mutex>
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
  DType dtype = DType::Float32;
  std::vector<NodePtr> inputs;  ///< Null where no gradient is required.
  std::vector<SavedArray> saved;
  std::function<void(Backward&)> backward;
  std::shared_ptr<cache::ShapeTag> shape_tag;
  bool freed = false;  ///< A backward pass has released `saved`.

  bool frozen = false;  ///< A leaf that has stopped requiring a gradient.
  bool retains_grad = false;
  std::mutex mutex;  ///< Guards `grad`.
  Tensor grad;

  bool is_leaf() const { return !backward; }
};

/// A node for a result with the shape and type of `result`. However long a chain it ends, freeing it takes no
/// recursion.
NodePtr make_node(std::string name, const Array& result);

/// Where the tensor's gradient goes. Null if it requires none.
NodePtr node_of(TensorImpl& tensor);
/// Makes `node` the history of a tensor that was written in place, and so of its base and that one's other views.
void rewrite_history(TensorImpl& tensor, NodePtr node);

}  // namespace kiln::autograd
