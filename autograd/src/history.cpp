// Which node a tensor's gradient goes to, through views and writes in place.

#include "linear_map.h"
#include "modes.h"
#include "tensor_impl.h"

namespace kiln {
namespace autograd {
namespace {

/// Finds a view again in any array that has the shape of its base.
struct Window {
  Window(const Array& base, const Array& view)
      : base_strides(base.strides), shape(view.shape), strides(view.strides), offset(view.offset - base.offset) {}

  /// `whole` has the strides of the base.
  Array within(const Array& whole) const { return whole.as_strided(shape, strides, whole.offset + offset); }
  Array apply(const Array& whole) const { return within(to_strides(whole, base_strides)); }

  // In a derivative, the window is taken from a gradient, which may have any strides.
  std::optional<Array> view_of(const Array& whole) const {
    return whole.strides == base_strides ? std::optional(within(whole)) : std::nullopt;
  }
  void add_transposed(const Array& dy, const Array& total) const {
    total.strides == base_strides ? add_into(within(total), dy) : add_into(total, transposed(dy, total.shape));
  }

  Array transposed(const Array& dy, const Shape& base) const {
    Array total = Array::strided(base, base_strides, dy.dtype);
    fill(total, 0);
    add_into(within(total), dy);
    return total;
  }

  Shape base_strides;
  Shape shape;
  Shape strides;
  int64_t offset;
};

/// Zeros in a window, and the rest as it is.
struct Outside {
  Array apply(Array x) const {
    x = to_writable(std::move(x), window.base_strides);
    fill(window.within(x), 0);
    return x;
  }
  Array transposed(Array dy, const Shape& /*input*/) const { return apply(std::move(dy)); }

  Window window;
};

/// The first input, with the second in a window. It is only ever recorded: the write has been done.
struct WriteToView final : Operator {
  explicit WriteToView(const Window& written) : Operator("write to a view", Kind::View), window(written) {}

  Array forward(Forward& /*call*/) override { return {}; }

  void backward(Backward& pass) const override {
    // One array passes along a whole series of writes, and each touches only its own part.
    Array whole = to_writable(pass.take_grad(), window.base_strides);
    pass.set(1, clone(window.within(whole)));
    pass.set(0, Outside{window}.apply(std::move(whole)));
  }

  void vjp(Backward& pass) const override {
    const Tensor whole = pass.tracked_grad();
    pass.set(1, call(Linear("view", window), whole));
    pass.set(0, call(Linear(name, Outside{window}), whole));
  }

  Window window;
};

/// `retain_grad` belongs to the tensor, so it passes to the tensor's new node.
void replace_node(TensorImpl& tensor, NodePtr node) {
  if (tensor.node && tensor.node->keeps_grad.exchange(false)) {
    node->grad = tensor.grad;
    node->keeps_grad = true;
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
  auto op = std::make_unique<Linear<Window>>("view", Window(base.array, view.array), Operator::Kind::View);
  op->shape = base.array.shape;
  replace_node(view, make_node(view.array, std::move(op), {base.node}));
  rewrites = base.rewrites;
}

}  // namespace

Tensor tracked(Array array, NodePtr node) {
  Tensor tensor = wrap(std::move(array));
  if (node && tensor.defined()) TensorImpl::of("", tensor)->node = std::move(node);
  return tensor;
}

NodePtr history_of(const Tensor& tensor) { return tensor.defined() ? node_of(*TensorImpl::of("", tensor)) : nullptr; }

NodePtr node_of(TensorImpl& tensor) {
  if (tensor.base) catch_up(tensor);
  return tensor.node && !tensor.node->frozen ? tensor.node : nullptr;
}

void make_leaf(TensorImpl& tensor, const Array& array) {
  tensor.node = make_node(array);
  tensor.node->grad = tensor.grad = std::make_shared<GradSlot>();
}

void rewrite_history(TensorImpl& tensor, NodePtr node) {
  TensorImpl& owner = tensor.base ? *tensor.base : tensor;
  if (tensor.base) {
    require(!owner.array.without_repeats().may_overlap(),
            "a write to a view of overlapping windows cannot be differentiated; write to a clone() of them");
    node = make_node(owner.array, std::make_unique<WriteToView>(Window(owner.array, tensor.array)),
                     {node_of(owner), std::move(node)});
  }
  node->strides = owner.array.strides;  // With any gaps, since those are part of its views' strides.
  replace_node(owner, std::move(node));
  ++owner.rewrites;
}

}  // namespace autograd

const Array& writable(std::string_view op, const Tensor& self) {
  onnx::refuse(op, "has no ONNX form");  // A write through the door is traced before it gets here.
  const auto& impl = TensorImpl::of(op, self);
  require(!impl->array.has_repeats(),
          "{}: the tensor of shape {} is expanded, so its elements share memory; write to a clone()", op,
          impl->array.shape);
  // The strides of the user's own memory are the user's concern.
  require(impl->array.storage->exposed() || !impl->array.may_overlap(),
          "{}: the windows of the tensor of shape {} overlap; write to a clone()", op, impl->array.shape);
  require(!impl->array.storage->read_only(), "{}: the tensor lies over const memory; write to a clone()", op);
  if (autograd::modes().grad_enabled) {
    const autograd::NodePtr node = autograd::node_of(impl->base ? *impl->base : *impl);
    require(!node || !node->is_leaf(),
            "{}: {} that requires a gradient cannot be changed in place; do it under a NoGradGuard, or to a clone()",
            op, impl->base ? "a view of a leaf" : "a leaf");
  }
  return array_of(op, self);
}

}  // namespace kiln
