#pragma once

#include <kiln/autograd.h>
#include <kiln/function_ref.h>

#include <initializer_list>
#include <optional>

#include "nan_check.h"
#include "node.h"

namespace kiln::autograd {

/// One node's turn in a backward pass.
class Backward : Scoped {
 public:
  /// Finds the array in which a node's gradient is being added up.
  using Totals = FunctionRef<Array(Node&)>;
  /// Without `totals`, every gradient is among the results.
  Backward(Node& node, Array grad, std::vector<bool> needs, bool retain_graph, const Totals* totals);

  /// The gradient of the result, with any strides. It is the caller's to move from, and to overwrite if disposable.
  Array& grad() { return grad_; }
  bool needs(size_t input) const { return input < needs_.size() && needs_[input]; }
  /// Throws if it was changed in place since it was saved.
  const Array& saved(size_t index) const;
  /// The same, but the node lets go of it unless the graph is retained, so it may be disposable.
  Array take_saved(size_t index);
  /// Ignored unless needed. It may still be broadcast, and of another type than the input.
  void set(size_t input, Array gradient);
  /// In place of `set`, where the gradient is zero in most of a needed input: an array in the input's shape to add the
  /// rest to, so that many small parts cost no more than one whole. It has any strides, and may repeat elements.
  Array total(size_t input);

  std::vector<Array>& results() { return results_; }

 private:
  Node* node_;
  Array grad_;
  std::vector<bool> needs_;
  bool retain_graph_;
  const Totals* totals_;
  std::vector<Array> results_;
};

/// Puts one call of an operator into the graph, if any input requires a gradient. Make it before giving up the inputs.
///
///     Recorder record("exp", {&input});
///     Array y = exponential(take("exp", std::move(input)));
///     record.save({y});
///     return record.finish(y, [](Backward& pass) { pass.set(0, multiply(pass.grad(), pass.saved(0))); });
///
/// The backward function captures options only. Arrays go through `save`, so that they are checked and freed.
class Recorder : Scoped {
 public:
  /// An undefined input is an absent one.
  Recorder(std::string_view op, std::initializer_list<const Tensor*> inputs);
  Recorder(std::string_view op, const std::vector<Tensor>& inputs);
  /// For an operator that reads no values.
  struct View {};
  Recorder(View /*view*/, std::string_view op, const Tensor& input);

  bool active() const { return !inputs_.empty(); }
  bool needs(size_t input) const { return input < inputs_.size() && inputs_[input] != nullptr; }
  /// `array` if the gradient of `input` is required, else an undefined one that keeps its place in `save`.
  Array if_needed(size_t input, const Array& array) const { return needs(input) ? array : Array(); }
  /// Appends to the saved arrays, as they are now.
  void save(std::initializer_list<Array> arrays);

  template <class Function>
  Tensor finish(Array result, Function&& backward) {
    if (nan_check_) nan_check_->check_result(op_, result);
    Tensor tensor = wrap(std::move(result));
    if (records(tensor)) TensorImpl::of(op_, tensor)->node = make(tensor, std::forward<Function>(backward));
    return tensor;
  }

  /// For an operator that has written over `self`, which it got from `writable`.
  template <class Function>
  Tensor finish_in_place(Tensor self, Function&& backward) {
    if (records(self)) rewrite_history(*TensorImpl::of(op_, self), make(self, std::forward<Function>(backward)));
    if (nan_check_) nan_check_->check_result(op_, array_of(op_, self));
    return self;
  }

 private:
  void add_input(size_t index, size_t count, const Tensor& input);
  bool records(const Tensor& result) const { return active() && is_floating_point(result.dtype()); }
  NodePtr make(const Tensor& result, std::function<void(Backward&)> backward);

  std::string_view op_;
  std::vector<NodePtr> inputs_;
  std::vector<SavedArray> saved_;
  std::optional<NanCheck> nan_check_;
};

/// The array of a tensor that `op` is about to write in place. Throws where PyTorch would.
const Array& writable(std::string_view op, const Tensor& self);

}  // namespace kiln::autograd
