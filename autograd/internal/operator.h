#pragma once

#include <kiln/autograd.h>

#include <optional>
#include <span>
#include <vector>

#include "onnx_trace.h"
#include "tensor_arrays.h"

/// What an operator is, and the one door that every call of one goes through.
namespace kiln::autograd {

class Operator;
struct Node;
using NodePtr = std::shared_ptr<Node>;
using Tensors = std::vector<Tensor>;

/// An array that a call has left for its backward pass.
struct Saved {
  /// Whose values it holds, and so whose history it has when the backward pass is differentiated.
  enum class Of : uint8_t { Input, Result, Extra };

  Of of;
  size_t index;
  Array array;
  uint64_t version;
};

/// A gradient on its way through a backward pass.
struct Gradient {
  Array array;
  NodePtr node;          ///< Its own history, under `create_graph`.
  bool is_zero = false;  ///< Without an array: zeros that need no work, where otherwise there would be no gradient.
};

/// One call's arguments, and what it leaves for backward.
class Forward : Scoped {
 public:
  size_t input_count() const { return inputs_.size(); }
  /// Undefined for an absent input. Copy it before a kernel sees it, or it may pass for disposable.
  const Array& input(size_t index) const { return optional_array(inputs_[index]); }
  /// Gives the input up, so that it is disposable unless the caller still holds it.
  Array take(size_t index);
  /// Whether the result is to be written over input 0.
  bool in_place() const { return in_place_; }

  /// Whether to multiply the operator's `factors` in bfloat16, whatever their types. The CPU then has the instructions.
  bool narrows() const { return narrows_; }
  /// Whether a backward pass may follow.
  bool records() const { return !edges_.empty(); }
  bool needs(size_t input) const { return records() && edges_[input] != nullptr; }
  // These keep an array as it is now, if the call records. That of an input or a result has its shape and values, in
  // any layout. An extra counts as a constant.
  void save_input(size_t index, const Array& array) { save(Saved::Of::Input, index, array); }
  void save_result(size_t index, const Array& array) { save(Saved::Of::Result, index, array); }
  void save_extra(size_t index, const Array& array) { save(Saved::Of::Extra, index, array); }

  /// The next result after the first.
  void add_result(Array result) { later_results_.push_back(std::move(result)); }

 private:
  friend class Door;

  Forward(std::span<Tensor> inputs, bool in_place, bool narrows)
      : inputs_(inputs), in_place_(in_place), narrows_(narrows) {}
  void save(Saved::Of of, size_t index, const Array& array);

  std::span<Tensor> inputs_;
  bool in_place_;
  bool narrows_;
  std::vector<NodePtr> edges_;
  std::vector<Saved> saved_;
  std::vector<Array> later_results_;
};

/// One node's turn in a backward pass.
class Backward : Scoped {
 public:
  /// The part of a pass that a node sees.
  class Schedule {
   public:
    virtual bool needs(const NodePtr& node) const = 0;
    /// The array in which the node's gradient is being added up.
    virtual Array total_of(Node& node) = 0;
    /// Whether the node whose turn it is gives all of this one's gradient.
    virtual bool has_one_source(Node& node) const = 0;

    bool retain_graph = false;
    bool create_graph = false;

   protected:
    ~Schedule() = default;
  };

  Backward(Node& node, std::span<Gradient> of_results, Schedule& schedule, bool adds_in_place);

  bool needs(size_t input) const;
  bool creates_graph() const { return schedule_->create_graph; }
  bool has_grad(size_t result) const { return result < of_results_.size() && of_results_[result].array.defined(); }

  // For `Operator::backward`, on arrays.

  /// The gradient of the first result, with any strides.
  const Array& grad() const { return of_results_[0].array; }
  /// The same, which the caller may overwrite if it is disposable.
  Array take_grad() { return std::exchange(of_results_[0].array, {}); }
  /// What was saved, or an undefined array. These throw if it was changed in place since.
  const Array& input(size_t index) const { return saved(Saved::Of::Input, index); }
  const Array& result(size_t index = 0) const { return saved(Saved::Of::Result, index); }
  const Array& extra(size_t index) const { return saved(Saved::Of::Extra, index); }
  /// The same, but the node lets go of it unless the graph is retained, so it may be disposable.
  Array take_input(size_t index) { return take(Saved::Of::Input, index); }
  Array take_result(size_t index = 0) { return take(Saved::Of::Result, index); }
  /// Ignored unless needed. It may still be broadcast, and of another type than the input.
  void set(size_t input, Array gradient);
  /// In place of `set`, where the gradient is zero in most of a needed input: an array in the input's shape to add the
  /// rest to, so that many small parts cost no more than one whole. It has any strides, and may repeat elements.
  Array total(size_t input);
  /// Whether a needed input is a leaf that gets no other gradient in this pass.
  bool is_only_source(size_t input) const;

  // For `Operator::vjp`, on tensors that have their history.

  /// Gives the gradient up, like `take_grad`.
  Tensor tracked_grad(size_t result = 0);
  Tensor tracked_input(size_t index) const;
  Tensor tracked_result(size_t index = 0) const;
  void set(size_t input, const Tensor& gradient);
  void set_zero(size_t input);
  /// Sets the gradients of the saved inputs to those of `composite`, which gives the same result from them.
  void differentiate(FunctionRef<Tensor(const Tensors&)> composite, const Tensor& upstream);
  /// The same with the operator's own, for the gradient of the result.
  void differentiate(const Operator& op);
  /// A tensor that depends on the inputs and on `also`, in a way that is not known. Differentiating it throws `reason`.
  Tensor opaque(Array array, const Tensors& also, const char* reason) const;

  std::vector<Gradient>& of_inputs() { return of_inputs_; }

 private:
  const Array& saved(Saved::Of of, size_t index) const;
  Array take(Saved::Of of, size_t index);

  Node* node_;
  std::span<Gradient> of_results_;
  Schedule* schedule_;
  bool adds_in_place_;
  std::vector<Gradient> of_inputs_;
};

/// A function of arrays with its derivative. Its members are its attributes, and whatever `forward` notes for backward.
/// They hold no arrays: those are inputs or saved, so that they are checked and freed.
///
///     struct Exp final : Operator {
///       Exp() : Operator("exp") {}
///       Array forward(Forward& call) override {
///         Array y = exponential(call.take(0));
///         call.save_result(0, y);
///         return y;
///       }
///       void vjp(Backward& pass) const override { pass.set(0, pass.tracked_grad() * pass.tracked_result()); }
///     };
///
///     Tensor exp(Tensor x) { return call(Exp(), std::move(x)); }
class Operator {
 public:
  enum class Kind : uint8_t {
    Plain,
    Fast,  ///< Its kernels differ by type, so KILN_CHECK=reference compares them. Each has its own row in a profile.
    View,  ///< It reads no values.
    User,  ///< It is the user's code, whose own calls of operators are checked and profiled.
  };

  explicit Operator(const char* its_name, Kind its_kind = Kind::Plain) : name(its_name), kind(its_kind) {}
  Operator(const Operator&) = default;
  Operator& operator=(const Operator&) = default;
  virtual ~Operator() = default;

  /// The first result. Before it takes an input it may return an undefined array, which leaves the call to `composite`.
  virtual Array forward(Forward& call) = 0;
  /// The same result from other operators, which bring their derivatives.
  virtual Tensor composite(const Tensors& inputs) const;
  /// The gradients of the inputs, written with operators so that they can be differentiated in turn.
  virtual void vjp(Backward& pass) const = 0;
  /// The same on tuned kernels, for a pass that creates no graph and has a gradient for the first result only.
  virtual void backward(Backward& pass) const { vjp(pass); }
  /// For one that computes something else in training. A checkpoint must see the same in both of its runs.
  virtual bool is_training() const { return false; }
  /// For a view: the same view of any array in its input's shape, unless the strides rule that out.
  virtual std::optional<Array> view_of(const Array& /*whole*/) const { return std::nullopt; }

  /// The same call in ONNX, after `forward` has run. By default there is none.
  virtual onnx::Value to_onnx(onnx::Call& /*call*/) const { return {}; }

  /// Whether the kernels read this bfloat16 input as it is. If not, the door widens it, and if it is the first, rounds
  /// the result. One with `factors` is asked only when it narrows.
  virtual bool takes_bfloat16(size_t /*index*/, const Array& /*input*/) const { return false; }
  /// For one with `factors`: whether float32 ones of these sizes are worth rounding.
  virtual bool gains_from_bfloat16(std::span<const Tensor> /*inputs*/) const { return false; }

  const char* name;
  Kind kind;
  unsigned factors = 0;  ///< A bit for each input that autocast may round, because it is multiplied.
};

/// One whose kernels take inputs of every type, and choose that of the result.
class TypedOperator : public Operator {
 public:
  using Operator::Operator;
  bool takes_bfloat16(size_t /*index*/, const Array& /*input*/) const final { return true; }
};

/// Runs operators, with the graph, the profiler, the checks and tracing around them.
class Door {
 public:
  /// How the graph gets an operator of its own.
  using Copy = std::unique_ptr<Operator> (*)(const Operator&);

  template <class Op>
  static std::unique_ptr<Operator> copy(const Operator& op) {
    return std::make_unique<Op>(static_cast<const Op&>(op));
  }

  /// Returns the first result, and appends the others to `later`.
  static Tensor run(Operator& op, Copy copy, std::span<Tensor> inputs, bool in_place = false, Tensors* later = nullptr);

 private:
  static NodePtr record(std::unique_ptr<Operator> op, Forward& call, const Array& result);
};

/// An undefined input is an absent one. Pass the last handle to an input with std::move.
template <std::derived_from<Operator> Op, std::convertible_to<Tensor>... Inputs>
Tensor call(Op op, Inputs&&... inputs) {
  std::array<Tensor, sizeof...(Inputs)> all{std::forward<Inputs>(inputs)...};
  return Door::run(op, Door::copy<Op>, all);
}

/// For any number of inputs, which it gives up. In place, it returns the first of them.
template <std::derived_from<Operator> Op>
Tensor call(Op op, std::span<Tensor> inputs, bool in_place = false) {
  return Door::run(op, Door::copy<Op>, inputs, in_place);
}

/// For any number of results.
template <std::derived_from<Operator> Op>
Tensors call_for_all(Op op, Tensors inputs) {
  Tensors results(1);
  Tensor first = Door::run(op, Door::copy<Op>, inputs, false, &results);
  results[0] = std::move(first);
  return results;
}

}  // namespace kiln::autograd
