#include "node.h"

#include "array_math.h"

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

}  // namespace

const char* Node::name() const {
  if (op) return op->name;
  return is_leaf() ? "leaf" : inputs[0]->name();
}

NodePtr make_node(const Array& result, std::unique_ptr<Operator> op, std::vector<NodePtr> inputs) {
  static std::atomic<uint64_t> count = 0;
  NodePtr node(new Node, free_node);
  node->op = std::move(op);
  node->inputs = std::move(inputs);
  node->sequence = ++count;
  node->shape = result.shape;
  node->strides = strides_in_order(result.shape, axes_by_stride(result.shape, result.strides));
  node->dtype = result.dtype;
  return node;
}

NodePtr result_node(Node& call, size_t index, const Array& result) {
  if (index == 0) return call.shared_from_this();
  const std::scoped_lock lock(call.mutex);
  if (call.later_results.size() < index) call.later_results.resize(index);
  NodePtr node = call.later_results[index - 1].lock();
  if (node) return node;
  call.later_results[index - 1] = node = make_node(result, nullptr, {call.shared_from_this()});
  node->result = index;
  return node;
}

Array zero_gradient(const Node& node) {
  Array zeros = Array::strided(node.shape, node.strides, node.dtype);
  fill(zeros, 0);
  return zeros;
}

}  // namespace kiln::autograd
