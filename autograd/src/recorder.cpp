#include "recorder.h"

#include <kiln/checks.h>

#include <utility>

namespace kiln {
namespace {

thread_local bool grad_enabled = true;

}  // namespace

bool is_grad_enabled() { return grad_enabled; }
GradModeGuard::GradModeGuard(bool enabled) : outer_(std::exchange(grad_enabled, enabled)) {}
GradModeGuard::~GradModeGuard() { grad_enabled = outer_; }

namespace autograd {

Backward::Backward(Node& node, Array grad, std::vector<bool> needs, bool retain_graph, const Totals* totals)
    : node_(&node),
      grad_(std::move(grad)),
      needs_(std::move(needs)),
      retain_graph_(retain_graph),
      totals_(totals),
      results_(needs_.size()) {}

const Array& Backward::saved(size_t index) const {
  require(index < node_->saved.size(), "{} backward: saved tensor {} was asked for, but {} were saved", node_->name,
          index, node_->saved.size());
  const auto& [array, version] = node_->saved[index];
  require(!array.defined() || array.storage->version() == version,
          "{} backward: a tensor of shape {} that it saved was changed in place afterwards. Use the operator that "
          "returns a new tensor, change a clone(), or make the change after backward",
          node_->name, array.shape);
  return array;
}

Array Backward::take_saved(size_t index) {
  Array array = saved(index);
  if (!retain_graph_ && array.defined()) {
    node_->saved[index] = {};
    node_->freed = true;
  }
  return array;
}

void Backward::set(size_t input, Array gradient) {
  if (needs(input)) results_[input] = std::move(gradient);
}

Array Backward::total(size_t input) {
  Node& source = *node_->inputs[input];
  if (totals_ != nullptr) return (*totals_)(source);
  if (!results_[input].defined()) results_[input] = zero_gradient(source);
  return results_[input];
}

Recorder::Recorder(std::string_view op, std::initializer_list<const Tensor*> inputs) : op_(op) {
  if (checks().nan) nan_check_.emplace();
  for (size_t i = 0; i < inputs.size(); ++i) add_input(i, inputs.size(), *inputs.begin()[i]);
}

Recorder::Recorder(std::string_view op, const std::vector<Tensor>& inputs) : op_(op) {
  if (checks().nan) nan_check_.emplace();
  for (size_t i = 0; i < inputs.size(); ++i) add_input(i, inputs.size(), inputs[i]);
}

Recorder::Recorder(View /*view*/, std::string_view op, const Tensor& input) : op_(op) { add_input(0, 1, input); }

void Recorder::add_input(size_t index, size_t count, const Tensor& input) {
  if (nan_check_) nan_check_->note_input(index, optional_array(input));
  if (!grad_enabled || !input.defined()) return;
  if (NodePtr node = node_of(*TensorImpl::of(op_, input))) {
    inputs_.resize(count);
    inputs_[index] = std::move(node);
  }
}

void Recorder::save(std::initializer_list<Array> arrays) {
  if (!active()) return;
  for (const Array& array : arrays) saved_.push_back({array, array.defined() ? array.storage->version() : 0});
}

NodePtr Recorder::make(const Tensor& result, std::function<void(Backward&)> backward) {
  NodePtr node = make_node(std::string(op_), array_of(op_, result));
  node->inputs = std::move(inputs_);
  node->saved = std::move(saved_);
  node->backward = std::move(backward);
  node->shape_tag = cache::ShapeTag::capture();
  return node;
}

const Array& writable(std::string_view op, const Tensor& self) {
  const auto& impl = TensorImpl::of(op, self);
  require(!impl->array.has_repeats(),
          "{}: the tensor of shape {} is expanded, so its elements share memory; write to a clone()", op,
          impl->array.shape);
  if (grad_enabled) {
    const NodePtr node = node_of(impl->base ? *impl->base : *impl);
    require(!node || !node->is_leaf(),
            "{}: {} that requires a gradient cannot be changed in place; do it under a NoGradGuard, or to a clone()",
            op, impl->base ? "a view of a leaf" : "a leaf");
  }
  return array_of(op, self);
}

}  // namespace autograd
}  // namespace kiln
