// Activation checkpointing. The first run builds the graph as usual, and its nodes then give up what they saved. The
// second builds the same nodes again, and hands theirs over. So the graph itself knows of no checkpoint.

#include <kiln/random.h>
#include <kiln/recompute.h>

#include <algorithm>
#include <unordered_map>

#include "modes.h"
#include "tensor_impl.h"

namespace kiln {
namespace autograd {
namespace {

using Function = std::function<Tensors(Tensors&)>;

/// Only saves. Being a node lets an outer checkpoint drop the inputs of an inner one.
struct KeepInputs final : Operator {
  KeepInputs() : Operator("checkpoint") {}

  Array forward(Forward& /*call*/) override { return {}; }
  void vjp(Backward& /*pass*/) const override {}
};

NodePtr keep(const Tensors& inputs) {
  NodePtr node = make_node({}, std::make_unique<KeepInputs>());
  for (const Tensor& input : inputs) {
    const Array& array = optional_array(input);
    node->saved.push_back(
        {Saved::Of::Input, node->inputs.size(), array, array.defined() ? array.storage->version() : 0});
    node->inputs.push_back(history_of(input));
  }
  if (auto* recorded = modes().recorded) recorded->push_back(node);
  return node;
}

/// What must be the same in both runs.
struct Signature {
  explicit Signature(const Node& node) : name(node.name()), shape(node.shape), is_training(node.op->is_training()) {
    for (const NodePtr& input : node.inputs) needs.push_back(input != nullptr);
  }
  bool operator==(const Signature&) const = default;

  std::string name;
  Shape shape;
  bool is_training;
  std::vector<bool> needs;
};

class Checkpoint final : public Recomputation, public std::enable_shared_from_this<Checkpoint> {
 public:
  Checkpoint(Function function, const Tensors& inputs) : function_(std::move(function)), inputs_(keep(inputs)) {}

  Tensors first_run(Tensors inputs) {
    // From a copy, since other threads may draw from the process's generator meanwhile.
    Generator random = random_;
    std::vector<NodePtr> nodes;
    Tensors results = run(inputs, random, nodes);
    if (random.seed() == random_.seed()) {
      default_generator().take(random.position() - random_.position());
    } else {
      default_generator() = random;
    }

    for (const NodePtr& node : nodes) {
      nodes_.emplace_back(node, Signature(*node));
      if (node->saved.empty()) continue;
      for (const Saved& saved : std::exchange(node->saved, {})) {
        if (saved.array.defined()) versions_[saved.array.storage.get()] = {saved.array.storage, saved.version};
      }
      node->recomputation = shared_from_this();
    }
    std::erase_if(versions_, [](const auto& entry) { return entry.second.first.expired(); });
    return results;
  }

  void restore() override {
    const std::scoped_lock lock(mutex_);
    if (!inputs_) return;
    const GradModeGuard grad_mode(true);
    const Override recomputing(modes().recomputing, true);
    const Override in_derivative(modes().in_derivative, false);
    Tensors inputs = kept_inputs();
    Generator random = random_;
    std::vector<NodePtr> twins;
    run(inputs, random, twins);
    const auto matches = [](const auto& first, const NodePtr& twin) { return first.second == Signature(*twin); };
    require(std::ranges::equal(nodes_, twins, matches),
            "checkpoint: the function called other operators the second time. Its mode, its options and which tensors "
            "require a gradient must stay the same until backward");

    for (size_t i = 0; i < twins.size(); ++i) {
      const NodePtr node = nodes_[i].first.lock();
      if (!node || node->recomputation.get() != this) continue;
      // The operator notes which kernel the saved arrays are for.
      std::swap(node->op, twins[i]->op);
      twins[i]->freed = true;  // The function may have kept one of its tensors.
      node->saved = std::move(twins[i]->saved);
      for (Saved& saved : node->saved) {
        // A weight that has changed between the runs is to be refused, as it is without a checkpoint.
        const auto first = versions_.find(saved.array.storage.get());
        if (first != versions_.end() && !first->second.first.expired()) saved.version = first->second.second;
      }
    }
    inputs_.reset();
    function_ = nullptr;
  }

 private:
  Tensors run(Tensors& inputs, Generator& random, std::vector<NodePtr>& nodes) const {
    const GeneratorScope scope(random);
    const AutocastGuard autocast(autocast_);
    const Override recorded(modes().recorded, &nodes);
    return function_(inputs);
  }

  Tensors kept_inputs() const {
    if (inputs_->recomputation) inputs_->recomputation->restore();
    Tensors inputs;
    for (const Saved& saved : inputs_->saved) {
      require(!saved.array.defined() || saved.array.storage->version() == saved.version,
              "checkpoint: input {} was changed in place, so the function cannot run on it again", saved.index);
      inputs.push_back(tracked(saved.array, inputs_->inputs[saved.index]));
    }
    return inputs;
  }

  std::mutex mutex_;
  Function function_;
  NodePtr inputs_;  ///< Null once it has run again.
  Generator random_ = default_generator();
  bool autocast_ = is_autocast_enabled();
  std::vector<std::pair<std::weak_ptr<Node>, Signature>> nodes_;
  std::unordered_map<const Storage*, std::pair<std::weak_ptr<Storage>, uint64_t>> versions_;
};

}  // namespace

bool is_recomputing() { return modes().recomputing; }

}  // namespace autograd

bool is_inside_checkpoint() { return autograd::modes().recorded != nullptr; }

detail::Tensors detail::checkpoint(std::function<Tensors(Tensors&)> function, Tensors inputs) {
  if (!is_grad_enabled()) return function(inputs);
  const auto checkpoint = std::make_shared<autograd::Checkpoint>(std::move(function), inputs);
  return checkpoint->first_run(std::move(inputs));
}

}  // namespace kiln
