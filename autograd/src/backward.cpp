// The backward pass: finds the nodes that lead to a wanted gradient, and runs them from the newest to the oldest.

#include <kiln/autograd.h>
#include <kiln/checks.h>

#include <algorithm>
#include <unordered_map>

#include "array_math.h"
#include "backward_listener.h"
#include "pending.h"
#include "recorder.h"

namespace kiln {
namespace autograd {
namespace {

void accumulate(Array& total, Array term) {
  if (!total.defined()) {
    total = std::move(term);
    return;
  }
  total.materialize();
  term.materialize();
  if (!total.is_disposable()) std::swap(total, term);
  if (!total.is_disposable()) total = clone(total);
  add_into(total, term);
}

/// The gradient as a contiguous array that nothing else sees.
Array owned(Array gradient) {
  // One that comes in pieces waits for the optimizer.
  if (!pending_as<PendingInPieces>(gradient)) gradient.materialize();
  if (gradient.is_disposable() && gradient.is_contiguous()) return gradient;
  Array result = Array::empty(gradient.shape, gradient.dtype);
  copy(result, gradient);
  return result;
}

void add_to_grad(Node& node, Array gradient) {
  const std::scoped_lock lock(node.mutex);
  if (node.grad.defined()) {
    add_into(array_of("backward", node.grad), gradient);
  } else {
    node.grad = wrap(owned(std::move(gradient)));
  }
  if (checks().nan) NanCheck::check_state("adding up gradients", array_of("backward", node.grad));
}

/// Undoes the broadcasting and type promotion that an operator applied to an input.
Array fit_to(const Node& input, Array gradient, const Node& from) {
  const int64_t added = gradient.rank() - input.shape.size();
  bool fits = added >= 0;
  for (int64_t axis = 0; fits && axis < input.shape.size(); ++axis) {
    fits = input.shape[axis] == 1 || input.shape[axis] == gradient.shape[added + axis];
  }
  require(fits, "{} backward: it returned a gradient of shape {} for an input of shape {}", from.name, gradient.shape,
          input.shape);
  return to_dtype(sum_to(gradient, input.shape), input.dtype);
}

class Scheduler {
 public:
  explicit Scheduler(bool retain_graph) : retain_graph_(retain_graph) {}

  void add_output(std::string_view op, const Tensor& output, const Tensor& gradient) {
    NodePtr node = node_of(*TensorImpl::of(op, output));
    require(node != nullptr,
            "{}: the tensor does not require a gradient. None of its inputs did, or it was made under a NoGradGuard",
            op);
    require(gradient.defined() || node->shape.numel() == 1,
            "{}: a tensor of shape {} is not a single number, so it needs a gradient argument", op, node->shape);
    const Array start = gradient.defined() ? array_of(op, gradient) : filled(node->shape, 1, node->dtype);
    require(start.shape == node->shape, "{}: the gradient must have shape {}, but has {}", op, node->shape,
            start.shape);
    discover(node.get());
    accumulate(tasks_.at(node.get()).grad, to_dtype(start, node->dtype));
    outputs_.push_back(std::move(node));
  }

  /// Limits the pass to chosen nodes, and leaves every `grad()` alone. False if no output depends on this one.
  bool choose(Node* node) {
    has_chosen_ = true;
    const auto task = tasks_.find(node);
    if (task != tasks_.end()) task->second.wanted = true;
    return task != tasks_.end();
  }

  Array take_chosen(Node* node) {
    Array& gradient = tasks_.at(node).grad;
    gradient = gradient.defined() ? owned(std::move(gradient)) : filled(node->shape, 0, node->dtype);
    return gradient;
  }

  void run() {
    const NoGradGuard no_grad;
    std::ranges::sort(order_, {}, &Node::sequence);
    for (Node* node : order_) plan(*node);
    if (!has_chosen_) gather_audience();
    for (auto node = order_.rbegin(); node != order_.rend(); ++node) {
      Task& task = tasks_.at(*node);
      if (!has_chosen_ && task.wanted && task.grad.defined()) {
        deliver(**node, task.runs ? task.grad : std::move(task.grad));
      }
      if (task.runs) run_node(**node, task);
      audience_.poll();
    }
    audience_.end();
  }

 private:
  struct Task {
    Array grad;
    bool wanted = false;  ///< Its own gradient is a result of the pass.
    bool runs = false;    ///< A wanted node lies behind it.
    int64_t senders = 0;  ///< The nodes that are still to add to `grad`.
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
        if (input && tasks_.try_emplace(input.get()).second) order_.push_back(input.get());
      }
    }
  }

  bool needed(const NodePtr& node) const {
    if (!node) return false;
    const Task& task = tasks_.at(node.get());
    return task.wanted || task.runs;
  }

  void plan(Node& node) {
    Task& task = tasks_.at(&node);
    if (!has_chosen_) task.wanted = node.is_leaf() ? !node.frozen : node.retains_grad.load();
    for (const NodePtr& input : node.inputs) {
      if (!needed(input)) continue;
      task.runs = true;
      ++tasks_.at(input.get()).senders;
    }
    require(!task.runs || !node.freed,
            "{} backward: an earlier backward pass freed the tensors that it saved. Pass {{.retain_graph = true}} to "
            "that pass, or detach() what is carried over from it",
            node.name);
    if (node.view && task.runs && !task.wanted) {
      const Place outer = place_of(*node.inputs[0]);
      if (const auto part = node.view(outer.part)) places_.emplace(&node, Place{outer.owner, *part});
    }
  }

  Place place_of(Node& node) const {
    const auto found = places_.find(&node);
    return found != places_.end() ? found->second : Place{&node, {nullptr, node.dtype, node.shape, node.strides}};
  }

  /// Parts go straight past views, so that a large view that is taken anew for each part needs no array of its own.
  Array total_of(Node& node) {
    const auto [owner, part] = place_of(node);
    Array& total = tasks_.at(owner).grad;
    total = total.defined() ? to_writable(std::move(total), owner->strides) : zero_gradient(*owner);
    return total.as_strided(part.shape, part.strides, total.offset + part.offset);
  }

  void gather_audience() {
    audience_.begin([&](Node* leaf) { return tasks_.contains(leaf); });
    weight_ = audience_.weight();
    if (weight_ == 1) return;
    Array& start = tasks_.at(outputs_.front().get()).grad;
    const Array weighted = Array::like(start);
    multiply_into(weighted, start, weight_);
    start = weighted;
  }

  void deliver(Node& node, Array gradient) const {
    // A weight of 0 goes with an empty batch, whose mean is NaN.
    if (weight_ != 0) add_to_grad(node, std::move(gradient));
    audience_.finished_with(node);
  }

  std::vector<Array> gradients_of(Node& node, Array gradient) {
    if (!gradient.defined()) return std::vector<Array>(node.inputs.size());
    std::vector<bool> needs;
    needs.reserve(node.inputs.size());
    for (const NodePtr& input : node.inputs) needs.push_back(needed(input));
    std::optional<NanCheck> nan_check;
    if (checks().nan) nan_check.emplace().note_input(0, gradient);
    const auto find_total = [this](Node& input) { return total_of(input); };
    const Backward::Totals totals = find_total;
    Backward pass(node, std::move(gradient), std::move(needs), retain_graph_, nan_check ? nullptr : &totals);
    node.backward(pass);
    if (nan_check) nan_check->check_gradients(node.name, pass.results());
    return std::move(pass.results());
  }

  void run_node(Node& node, Task& task) {
    // Adding gradients up can need a reorder, which belongs to the input shape too.
    const cache::ResumedScope scope(node.shape_tag.get());
    std::vector<Array> gradients = gradients_of(node, has_chosen_ && task.wanted ? task.grad : std::move(task.grad));
    for (SavedArray& saved : node.saved) {
      if (retain_graph_ || !saved.array.defined()) continue;
      saved = {};
      node.freed = true;
    }
    for (size_t i = 0; i < gradients.size(); ++i) {
      if (!needed(node.inputs[i])) continue;
      Node& input = *node.inputs[i];
      Task& receiver = tasks_.at(&input);
      if (gradients[i].defined()) {
        Array fitted = fit_to(input, std::move(gradients[i]), node);
        accumulate(receiver.grad, std::move(fitted));
      }
      // A leaf is old, so its turn would come last. Finishing it now frees the gradient while it is still in cache.
      if (--receiver.senders == 0 && input.is_leaf() && !has_chosen_ && receiver.grad.defined()) {
        deliver(input, std::move(receiver.grad));
      }
    }
  }

  bool retain_graph_;
  bool has_chosen_ = false;
  std::vector<NodePtr> outputs_;
  std::vector<Node*> order_;
  std::unordered_map<Node*, Task> tasks_;
  std::unordered_map<Node*, Place> places_;
  Audience audience_;
  double weight_ = 1;
};

}  // namespace

std::vector<Tensor> grad(const std::vector<Tensor>& outputs, const std::vector<Tensor>& inputs,
                         const GradOptions& options) {
  const auto& given = options.grad_outputs;
  require(!outputs.empty() && !inputs.empty(), "grad: it needs outputs and inputs, but got {} and {}", outputs.size(),
          inputs.size());
  require(given.empty() || given.size() == outputs.size(), "grad: there are {} outputs but {} grad_outputs",
          outputs.size(), given.size());
  Scheduler scheduler(options.retain_graph);
  for (size_t i = 0; i < outputs.size(); ++i)
    scheduler.add_output("grad", outputs[i], given.empty() ? Tensor() : given[i]);

  std::vector<NodePtr> chosen;
  for (const Tensor& input : inputs) {
    NodePtr node = node_of(*TensorImpl::of("grad", input));
    require(node != nullptr, "grad: input {} does not require a gradient", chosen.size());
    const bool used = scheduler.choose(node.get());
    require(used || options.allow_unused,
            "grad: no output depends on input {}; pass {{.allow_unused = true}} to allow it", chosen.size());
    chosen.push_back(used ? std::move(node) : nullptr);
  }
  scheduler.run();

  std::vector<Tensor> gradients;
  gradients.reserve(chosen.size());
  for (const NodePtr& node : chosen) gradients.push_back(node ? wrap(scheduler.take_chosen(node.get())) : Tensor());
  return gradients;
}

}  // namespace autograd

void Tensor::backward(const BackwardOptions& options) const { backward(Tensor(), options); }

void Tensor::backward(const Tensor& gradient, const BackwardOptions& options) const {
  autograd::Scheduler scheduler(options.retain_graph);
  scheduler.add_output("backward", *this, gradient);
  scheduler.run();
}

}  // namespace kiln
