// What an operator sees of a backward pass.

#include <algorithm>

#include "door.h"
#include "tensor_impl.h"

namespace kiln::autograd {
namespace {

/// Stands where a dependency is known to exist, but not its derivative. It is only ever recorded.
struct Opaque final : Operator {
  Opaque(const char* op, const char* why)
      : Operator("opaque", Kind::User),
        message(fmt::format("{}: it cannot be differentiated again, because {}", op, why)) {}

  Array forward(Forward& /*call*/) override { return {}; }
  void vjp(Backward& /*pass*/) const override { fail("{}", message); }

  std::string message;
};

auto find_saved(Node& node, Saved::Of of, size_t index) {
  return std::ranges::find_if(node.saved, [&](const Saved& saved) { return saved.of == of && saved.index == index; });
}

}  // namespace

Backward::Backward(Node& node, std::span<Gradient> of_results, Schedule& schedule, bool adds_in_place)
    : node_(&node),
      of_results_(of_results),
      schedule_(&schedule),
      adds_in_place_(adds_in_place),
      of_inputs_(node.inputs.size()) {}

bool Backward::needs(size_t input) const {
  return input < node_->inputs.size() && schedule_->needs(node_->inputs[input]);
}

const Array& Backward::saved(Saved::Of of, size_t index) const {
  const auto found = find_saved(*node_, of, index);
  if (found == node_->saved.end()) return optional_array({});
  const Array& array = found->array;
  require(!array.defined() || array.storage->version() == found->version,
          "{} backward: a tensor of shape {} that it saved was changed in place afterwards. Use the operator that "
          "returns a new tensor, change a clone(), or make the change after backward",
          node_->name(), array.shape);
  return array;
}

Array Backward::take(Saved::Of of, size_t index) {
  Array array = saved(of, index);
  if (!schedule_->retain_graph && array.defined()) {
    find_saved(*node_, of, index)->array = {};
    node_->freed = true;
  }
  return array;
}

void Backward::set(size_t input, Array gradient) {
  if (needs(input)) of_inputs_[input] = {std::move(gradient)};
}

void Backward::set(size_t input, const Tensor& gradient) {
  if (needs(input)) of_inputs_[input] = {optional_array(gradient), creates_graph() ? history_of(gradient) : nullptr};
}

void Backward::set_zero(size_t input) {
  if (needs(input)) of_inputs_[input] = {.is_zero = true};
}

Array Backward::total(size_t input) {
  Node& source = *node_->inputs[input];
  if (adds_in_place_) return schedule_->total_of(source);
  Array& own = of_inputs_[input].array;
  if (!own.defined()) own = zero_gradient(source);
  return own;
}

bool Backward::is_only_source(size_t input) const {
  Node& source = *node_->inputs[input];
  return source.is_leaf() && schedule_->has_one_source(source);
}

Tensor Backward::tracked_grad(size_t result) {
  if (!has_grad(result)) return {};
  Gradient gradient = std::exchange(of_results_[result], {});
  return tracked(std::move(gradient.array), std::move(gradient.node));
}

Tensor Backward::tracked_input(size_t index) const { return tracked(input(index), node_->inputs[index]); }

Tensor Backward::tracked_result(size_t index) const {
  const Array& array = result(index);
  return array.defined() && is_floating_point(array.dtype) ? tracked(array, result_node(*node_, index, array))
                                                           : wrap(array);
}

void Backward::differentiate(FunctionRef<Tensor(const Tensors&)> composite, const Tensor& upstream) {
  const GradModeGuard grad_mode(true);
  Tensors inputs;
  Tensors wanted;
  for (size_t i = 0; i < of_inputs_.size(); ++i) {
    inputs.push_back(tracked_input(i));
    // One input may have been made from another, or be the same. The derivative is along each alone.
    if (needs(i) && inputs[i].defined()) wanted.push_back(inputs[i] = alias(node_->op->name, std::move(inputs[i])));
  }
  if (wanted.empty()) return;
  const Tensors found = autograd::grad(
      {composite(inputs)}, wanted, {.grad_outputs = {upstream}, .allow_unused = true, .create_graph = creates_graph()});
  for (size_t i = 0, next = 0; i < inputs.size(); ++i) {
    if (needs(i) && inputs[i].defined()) set(i, found[next++]);
  }
}

void Backward::differentiate(const Operator& op) {
  differentiate([&](const Tensors& inputs) { return op.composite(inputs); }, tracked_grad());
}

Tensor Backward::opaque(Array array, const Tensors& also, const char* reason) const {
  std::vector<NodePtr> sources = node_->inputs;
  for (const Tensor& tensor : also) sources.push_back(history_of(tensor));
  NodePtr node = make_node(array, std::make_unique<Opaque>(node_->name(), reason), std::move(sources));
  return tracked(std::move(array), std::move(node));
}

}  // namespace kiln::autograd
