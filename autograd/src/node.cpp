#include "node.h"

#include <atomic>

#include "array_math.h"
#include "recorder.h"

namespace kiln::autograd {
namespace {

// Nodes that lose their last owner while another is being freed wait for their turn here.
void free_node(Node* node) {
  thread_local std::vector<Node*>* waiting = nullptr;
  if (waiting != nullptr) {
    waiting->push_back(node);
    return;
  }
  std::vector<Node*> queue;
  waiting = &queue;
  delete node;
  while (!queue.empty()) {
    const Node* next = queue.back();
    queue.pop_back();
    delete next;
  }
  waiting = nullptr;
}

/// Where a view lies in its base.
class Window {
 public:
  Window(const Array& base, const Array& view) : base_(base), view_(view) { base_.storage = view_.storage = nullptr; }

  Array like_base() const { return Array::strided(base_.shape, base_.strides, base_.dtype); }
  Array inside(const Array& whole) const {
    return whole.as_strided(view_.shape, view_.strides, view_.offset - base_.offset);
  }

 private:
  Array base_;
  Array view_;
};

NodePtr read_through(const TensorImpl& base, const Array& view) {
  NodePtr node = make_node("view", view);
  node->inputs = {base.node};
  node->backward = [window = Window(base.array, view)](Backward& pass) {
    Array whole = window.like_base();
    fill(whole, 0);
    Array part = window.inside(whole);
    for (int64_t axis = 0; axis < part.rank(); ++axis) {
      if (part.strides[axis] == 0) part.shape[axis] = std::min<int64_t>(part.shape[axis], 1);
    }
    copy(part, sum_to(pass.grad(), part.shape));
    pass.set(0, std::move(whole));
  };
  return node;
}

NodePtr write_through(TensorImpl& base, const Array& view, NodePtr written) {
  NodePtr before = node_of(base);
  NodePtr node = make_node("write to a view", base.array);
  node->inputs = {std::move(before), std::move(written)};
  node->backward = [window = Window(base.array, view)](Backward& pass) {
    Array whole = window.like_base();
    copy(whole, pass.grad());
    pass.set(1, clone(window.inside(whole)));
    fill(window.inside(whole), 0);
    pass.set(0, std::move(whole));
  };
  return node;
}

/// `retain_grad` belongs to the tensor, so it passes to the tensor's new node.
void replace_node(TensorImpl& tensor, NodePtr node) {
  if (tensor.node && std::exchange(tensor.node->retains_grad, false)) {
    node->retains_grad = true;
    node->grad = std::move(tensor.node->grad);
  }
  tensor.node = std::move(node);
}

}  // namespace

NodePtr make_node(std::string name, const Array& result) {
  static std::atomic<uint64_t> count = 0;
  NodePtr node(new Node, free_node);
  node->name = std::move(name);
  node->sequence = ++count;
  node->shape = result.shape;
  node->dtype = result.dtype;
  return node;
}

NodePtr node_of(TensorImpl& tensor) {
  if (tensor.base && tensor.rewrites != tensor.base->rewrites) {
    replace_node(tensor, read_through(*tensor.base, tensor.array));
    tensor.rewrites = tensor.base->rewrites;
  }
  return tensor.node && !tensor.node->frozen ? tensor.node : nullptr;
}

void rewrite_history(TensorImpl& tensor, NodePtr node) {
  TensorImpl& owner = tensor.base ? *tensor.base : tensor;
  if (tensor.base) node = write_through(owner, tensor.array, std::move(node));
  replace_node(owner, std::move(node));
  ++owner.rewrites;
}

}  // namespace kiln::autograd
