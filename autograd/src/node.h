#pragma once

#include <atomic>
#include <mutex>

#include "hook_list.h"
#include "operator.h"
#include "shape_tag.h"

namespace kiln::autograd {

class ReferenceRun;

/// A tensor's `grad()`. The tensor owns it, not its node: under `create_graph` the gradient leads back to that node.
struct GradSlot {
  std::mutex mutex;
  Tensor value;
};

/// Brings back what nodes have saved, after they gave it up.
class Recomputation : Scoped {
 public:
  virtual ~Recomputation() = default;
  virtual void restore() = 0;
};

/// A leaf, or one call of an operator with its first result. Each later result has a node of its own, whose one input
/// is the call's.
struct Node : std::enable_shared_from_this<Node> {
  std::unique_ptr<Operator> op;  ///< Null for a leaf and for a later result.
  size_t result = 0;
  uint64_t sequence = 0;  ///< Larger than that of every input.
  Shape shape;
  Shape strides;  ///< Of the array in which its gradient is added up, if that comes in parts.
  DType dtype = DType::Float32;
  std::vector<NodePtr> inputs;  ///< Null where no gradient is required.
  std::vector<Saved> saved;
  std::vector<std::weak_ptr<Node>> later_results;
  std::shared_ptr<cache::ShapeTag> shape_tag;
  std::shared_ptr<Recomputation> recomputation;
  std::shared_ptr<ReferenceRun> reference;
  bool freed = false;   ///< A backward pass has released `saved`.
  bool frozen = false;  ///< A leaf that has stopped requiring a gradient.

  std::mutex mutex;  ///< Guards `grad` and `later_results`, and the making of nodes for views of its result.
  std::atomic<bool> keeps_grad = false;
  std::weak_ptr<GradSlot> grad;
  std::shared_ptr<HookList<Tensor::Hook>> hooks;

  bool is_leaf() const { return inputs.empty(); }
  const char* name() const;
};

/// A node for a result with the shape and type of `result`. However long a chain it ends, freeing it takes no
/// recursion.
NodePtr make_node(const Array& result, std::unique_ptr<Operator> op = nullptr, std::vector<NodePtr> inputs = {});
/// The node of one of a call's results, which is made if there is none.
NodePtr result_node(Node& call, size_t index, const Array& result);
/// Zeros with the node's shape, strides and type.
Array zero_gradient(const Node& node);

}  // namespace kiln::autograd
