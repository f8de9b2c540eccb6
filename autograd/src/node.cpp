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

/// Finds a view again in any array that has the shape and strides of its base.
auto window_of(const Array& base, const Array& view) {
  return [shape = view.shape, strides = view.strides, offset = view.offset - base.offset](const Array& whole) {
    return whole.as_strided(shape, strides, whole.offset + offset);
  };
}

NodePtr read_through(const TensorImpl& base, const Array& view) {
  NodePtr node = make_node("view", view);
  const auto window = window_of(base.array, view);
  node->inputs = {base.node};
  node->view = window;
  node->backward = [window](Backward& pass) { add_into(window(pass.total(0)), pass.grad()); };
  return node;
}

NodePtr write_through(TensorImpl& base, const Array& view, NodePtr written) {
  NodePtr before = node_of(base);
  NodePtr node = make_node("write to a view", base.array);
  node->inputs = {std::move(before), std::move(written)};
  node->backward = [window = window_of(base.array, view), strides = base.array.strides](Backward& pass) {
    // One array passes along a whole series of writes, and each touches only its own part.
    Array whole = to_writable(std::move(pass.grad()), strides);
    pass.set(1, clone(window(whole)));
    fill(window(whole), 0);
    pass.set(0, std::move(whole));
  };
  return node;
}

/// `retain_grad` belongs to the tensor, so it passes to the tensor's new node.
void replace_node(TensorImpl& tensor, NodePtr node) {
  if (tensor.node && tensor.node->retains_grad.exchange(false)) {
    const std::scoped_lock lock(tensor.node->mutex);
    node->retains_grad = true;
    node->grad = std::move(tensor.node->grad);
  }
  tensor.node = std::move(node);
}

/// Gives a view the history that a write has given its base. Of several threads that read it, the first does so.
void catch_up(TensorImpl& view) {
  const TensorImpl& base = *view.base;
  const std::atomic_ref rewrites(view.rewrites);
  if (rewrites == base.rewrites || !base.node) return;
  const std::scoped_lock lock(base.node->mutex);
  if (rewrites == base.rewrites) return;
  replace_node(view, read_through(base, view.array));
  rewrites = base.rewrites;
}

}  // namespace

NodePtr make_node(std::string name, const Array& result) {
  static std::atomic<uint64_t> count = 0;
  NodePtr node(new Node, free_node);
  node->name = std::move(name);
  node->sequence = ++count;
  node->shape = result.shape;
  node->strides = strides_in_order(result.shape, axes_by_stride(result.shape, result.strides));
  node->dtype = result.dtype;
  return node;
}

Array zero_gradient(const Node& node) {
  Array zeros = Array::strided(node.shape, node.strides, node.dtype);
  fill(zeros, 0);
  return zeros;
}

NodePtr node_of(TensorImpl& tensor) {
  if (tensor.base) catch_up(tensor);
  return tensor.node && !tensor.node->frozen ? tensor.node : nullptr;
}

void rewrite_history(TensorImpl& tensor, NodePtr node) {
  TensorImpl& owner = tensor.base ? *tensor.base : tensor;
  if (tensor.base) node = write_through(owner, tensor.array, std::move(node));
  node->strides = owner.array.strides;  // With any gaps, since those are part of its views' strides.
  replace_node(owner, std::move(node));
  ++owner.rewrites;
}

}  // namespace kiln::autograd
