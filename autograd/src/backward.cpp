// The backward pass: finds the nodes that lead to a wanted gradient, and runs them from the newest to the oldest.

#include <algorithm>
#include <ranges>
#include <unordered_map>

#include "array_math.h"
#include "backward_listener.h"
#include "door.h"
#include "gradient.h"
#include "tensor_impl.h"

namespace kiln {
namespace autograd {
namespace {

class Scheduler final : Backward::Schedule {
 public:
  /// With `chosen` nodes, it works out the gradients of those alone, and leaves every `grad()` as it is.
  Scheduler(bool retains, bool creates, std::vector<NodePtr> chosen = {}) : chosen_(std::move(chosen)) {
    retain_graph = retains || creates;
    create_graph = creates;
    if (!chosen_.empty()) oldest_ = std::ranges::min(chosen_, {}, &Node::sequence)->sequence;
  }

  void add_output(std::string_view op, const Tensor& output, const Tensor& gradient) {
    NodePtr node = node_of(*TensorImpl::of(op, output));
    require(node != nullptr,
            "{}: the tensor does not require a gradient. None of its inputs did, or it was made under a NoGradGuard",
            op);
    require(gradient.defined() || node->shape.numel() == 1,
            "{}: a tensor of shape {} is not a single number, so it needs a gradient argument", op, node->shape);
    const Tensor start = gradient.defined() ? gradient : wrap(filled(node->shape, 1, node->dtype));
    require(start.shape() == node->shape, "{}: the gradient must have shape {}, but has {}", op, node->shape,
            start.shape());
    discover(node.get());
    accumulate(tasks_.at(node.get()).grad, gradient_of(start.to(node->dtype)));
    outputs_.push_back(std::move(node));
  }

  bool reaches(const NodePtr& node) const { return tasks_.contains(node.get()); }

  void run() {
    for (const NodePtr& node : chosen_) {
      if (reaches(node)) tasks_.at(node.get()).wanted = true;
    }
    std::ranges::sort(order_, {}, &Node::sequence);
    for (Node* node : order_) plan(*node);
    if (chosen_.empty()) {
      const auto reached = [&](const Tensor& leaf) -> const void* {
        const NodePtr node = history_of(leaf);
        return reaches(node) ? node.get() : nullptr;
      };
      listeners_.begin(reached, tasks_.at(outputs_.front().get()).grad.array);
      require(!create_graph || listeners_.empty(),
              "backward: DataParallel's averaged gradients cannot have a graph. Use autograd::grad for create_graph");
    }
    for (Node* node : std::views::reverse(order_)) {
      Task& task = tasks_.at(node);
      if (!task.is_complete) complete(*node, task);
      if (task.runs) run_node(*node, task);
      listeners_.poll();
    }
    listeners_.end();
  }

  Tensor chosen_gradient(const NodePtr& node) {
    Gradient& gradient = tasks_.at(node.get()).grad;
    if (!gradient.array.defined()) gradient.array = filled(node->shape, 0, node->dtype);
    return to_user(std::move(gradient));
  }

 private:
  struct Task {
    Gradient grad;
    std::vector<Gradient> of_later_results;
    bool wanted = false;       ///< Its own gradient is a result of the pass.
    bool runs = false;         ///< A wanted node lies behind it.
    bool is_complete = false;  ///< Nothing more will be added to `grad`, and the user has seen it.
    int64_t senders = 0;       ///< The nodes that are still to add to `grad`.
  };

  /// Where the gradient of a view lies in that of an older node.
  struct Place {
    Node* owner;
    Array part;  ///< Has no storage.
  };

  void discover(Node* root) {
    size_t next = order_.size();
    if (tasks_.try_emplace(root).second) order_.push_back(root);
    for (; next < order_.size(); ++next) {
      for (const NodePtr& input : order_[next]->inputs) {
        if (input && input->sequence >= oldest_ && tasks_.try_emplace(input.get()).second)
          order_.push_back(input.get());
      }
    }
  }

  bool needs(const NodePtr& node) const override {
    const auto task = tasks_.find(node.get());
    return task != tasks_.end() && (task->second.wanted || task->second.runs);
  }

  void plan(Node& node) {
    Task& task = tasks_.at(&node);
    if (chosen_.empty()) task.wanted = node.is_leaf() ? !node.frozen : node.keeps_grad.load();
    for (const NodePtr& input : node.inputs) {
      if (!needs(input)) continue;
      task.runs = true;
      ++tasks_.at(input.get()).senders;
    }
    require(!task.runs || !node.freed,
            "{} backward: an earlier backward pass freed the tensors that it saved. Pass {{.retain_graph = true}} to "
            "that pass, or detach() what is carried over from it",
            node.name());
    if (task.runs && node.inputs.size() == 1 && node.op && node.op->kind == Operator::Kind::View && !task.wanted &&
        !node.hooks && !create_graph) {
      const Place outer = place_of(*node.inputs[0]);
      if (const auto part = node.op->view_of(outer.part)) places_.emplace(&node, Place{outer.owner, *part});
    }
  }

  Place place_of(Node& node) const {
    const auto found = places_.find(&node);
    return found != places_.end() ? found->second : Place{&node, {nullptr, node.dtype, node.shape, node.strides}};
  }

  /// Parts go straight past views, so that a large view that is taken anew for each part needs no array of its own.
  Array total_of(Node& node) override {
    const auto [owner, part] = place_of(node);
    Array& total = tasks_.at(owner).grad.array;
    total = total.defined() ? to_writable(std::move(total), owner->strides) : zero_gradient(*owner);
    return total.as_strided(part.shape, part.strides, total.offset + part.offset);
  }

  bool has_one_source(Node& node) const override {
    const Task& task = tasks_.at(&node);
    return task.senders == 1 && !task.grad.array.defined();
  }

  /// Shows a node's whole gradient to its hooks, and adds it to its `grad()`.
  void complete(Node& node, Task& task) const {
    task.is_complete = true;
    if (!task.wanted && !(task.runs && node.hooks)) return;
    if (!task.grad.array.defined() && task.grad.is_zero) task.grad.array = filled(node.shape, 0, node.dtype);
    if (!task.grad.array.defined()) return;
    if (node.hooks) run_hooks(node, task.grad);
    if (!task.wanted || !chosen_.empty()) return;
    // The weight 0 goes with an empty batch, whose mean is NaN.
    if (listeners_.wants_gradients()) add_to_grad(node, task.runs ? task.grad : std::move(task.grad));
    listeners_.finished_with(&node);
  }

  void run_node(Node& node, Task& task) {
    // Adding gradients up can need a reorder, which belongs to the input shape too.
    const cache::ResumedScope scope(node.shape_tag.get());
    Gradient own = task.wanted && !chosen_.empty() ? task.grad : std::move(task.grad);
    if (node.result > 0) {
      std::vector<Gradient>& all = tasks_.at(node.inputs[0].get()).of_later_results;
      if (all.size() < node.result) all.resize(node.result);
      accumulate(all[node.result - 1], std::move(own));
      return;
    }
    std::vector<Gradient> several = std::move(task.of_later_results);
    if (!several.empty()) several.insert(several.begin(), std::exchange(own, {}));
    const std::span<Gradient> given = several.empty() ? std::span(&own, 1) : several;
    std::vector<Gradient> gradients =
        std::ranges::any_of(given, &Array::defined, &Gradient::array)
            ? run_backward(node, given, *this)
            : std::vector(node.inputs.size(), Gradient{.is_zero = std::ranges::any_of(given, &Gradient::is_zero)});
    std::ranges::fill(given, Gradient());
    if (!retain_graph) release(node);

    for (size_t i = 0; i < gradients.size(); ++i) {
      if (!needs(node.inputs[i])) continue;
      Node& input = *node.inputs[i];
      Task& receiver = tasks_.at(&input);
      accumulate(receiver.grad, std::move(gradients[i]));
      // A leaf is old, so its turn would come last. Finishing it now frees the gradient while it is still in cache.
      if (--receiver.senders == 0 && input.is_leaf() && receiver.grad.array.defined()) complete(input, receiver);
    }
  }

  static void release(Node& node) {
    if (node.saved.empty() && !node.recomputation && !node.reference) return;
    node.freed = !node.saved.empty() || node.recomputation;
    node.saved.clear();
    node.recomputation.reset();
    node.reference.reset();
  }

  std::vector<NodePtr> chosen_;
  uint64_t oldest_ = 0;  ///< No older node can lead to a chosen one.
  std::vector<NodePtr> outputs_;
  std::vector<Node*> order_;
  std::unordered_map<Node*, Task> tasks_;
  std::unordered_map<Node*, Place> places_;
  ActiveListeners listeners_;
};

}  // namespace

std::vector<Tensor> grad(const std::vector<Tensor>& outputs, const std::vector<Tensor>& inputs,
                         const GradOptions& options) {
  const auto& given = options.grad_outputs;
  require(!outputs.empty() && !inputs.empty(), "grad: it needs outputs and inputs, but got {} and {}", outputs.size(),
          inputs.size());
  require(given.empty() || given.size() == outputs.size(), "grad: there are {} outputs but {} grad_outputs",
          outputs.size(), given.size());
  std::vector<NodePtr> chosen;
  for (const Tensor& input : inputs) {
    chosen.push_back(node_of(*TensorImpl::of("grad", input)));
    require(chosen.back() != nullptr, "grad: input {} does not require a gradient", chosen.size() - 1);
  }

  const GradModeGuard grad_mode(options.create_graph);
  Scheduler scheduler(options.retain_graph, options.create_graph, chosen);
  for (size_t i = 0; i < outputs.size(); ++i) {
    scheduler.add_output("grad", outputs[i], given.empty() ? Tensor() : given[i]);
  }
  for (size_t i = 0; i < chosen.size(); ++i) {
    require(scheduler.reaches(chosen[i]) || options.allow_unused,
            "grad: no output depends on input {}; pass {{.allow_unused = true}} to allow it", i);
  }
  scheduler.run();

  std::unordered_map<Node*, Tensor> found;
  std::vector<Tensor> gradients;
  for (const NodePtr& node : chosen) {
    Tensor& first = found[node.get()];
    gradients.push_back(first.defined() ? first.clone() : Tensor());
    if (!first.defined() && scheduler.reaches(node)) gradients.back() = first = scheduler.chosen_gradient(node);
  }
  return gradients;
}

}  // namespace autograd

void Tensor::backward(const BackwardOptions& options) const { backward(Tensor(), options); }

void Tensor::backward(const Tensor& gradient, const BackwardOptions& options) const {
  const GradModeGuard grad_mode(options.create_graph);
  autograd::Scheduler scheduler(options.retain_graph, options.create_graph);
  scheduler.add_output("backward", *this, gradient);
  scheduler.run();
}

}  // namespace kiln
