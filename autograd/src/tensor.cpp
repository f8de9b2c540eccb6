#include <kiln/tensor.h>

#include <cmath>
#include <cstring>

#include "array_math.h"
#include "float64_scope.h"
#include "modes.h"
#include "node.h"
#include "onnx/trace.h"
#include "tensor_impl.h"

namespace kiln {

const std::shared_ptr<TensorImpl>& TensorImpl::of(std::string_view op, const Tensor& tensor) {
  require(tensor.defined(), "{}: a tensor is undefined (it was never assigned, or was moved from)", op);
  return tensor.impl_;
}

Tensor TensorImpl::handle(std::shared_ptr<TensorImpl> impl) {
  Tensor tensor;
  tensor.impl_ = std::move(impl);
  return tensor;
}

Tensor wrap(Array array) {
  if (!array.defined()) return {};
  return TensorImpl::handle(std::make_shared<TensorImpl>(std::move(array)));
}

const Array& array_of(std::string_view op, const Tensor& tensor) {
  const auto& impl = TensorImpl::of(op, tensor);
  Float64Scope* scope = Float64Scope::current();
  return scope == nullptr ? impl->array : scope->stand_in(impl);
}

const Array& optional_array(const Tensor& tensor) {
  static const auto* const absent = new Array;  // Never destroyed: exit handlers may compute.
  return tensor.defined() ? array_of("", tensor) : *absent;
}

Array take(std::string_view op, Tensor&& tensor) {
  const Tensor last = std::move(tensor);
  return array_of(op, last);
}

Storage& storage_of(const Tensor& tensor) { return *TensorImpl::of("storage", tensor)->array.storage; }
bool is_view(const Tensor& tensor) { return TensorImpl::of("view", tensor)->is_view; }

const void* identity_of(std::string_view op, const Tensor& tensor) { return TensorImpl::of(op, tensor).get(); }

const char* maker_of(const Tensor& tensor) { return autograd::history_of(tensor)->name(); }

void convert_in_place(const Tensor& leaf, DType dtype) {
  TensorImpl& impl = *TensorImpl::of("to", leaf);
  const bool required = leaf.requires_grad();
  const Tensor grad = leaf.grad();
  const auto hooks = impl.node ? impl.node->hooks : nullptr;
  impl = {.array = to_dtype(impl.array, dtype)};
  leaf.requires_grad_(required);
  if (grad.defined()) leaf.set_grad(grad.to(dtype));
  if (impl.node) impl.node->hooks = hooks;
}

Shape Tensor::shape() const { return TensorImpl::of("shape", *this)->array.shape; }
int64_t Tensor::dim() const { return TensorImpl::of("dim", *this)->array.rank(); }
int64_t Tensor::numel() const { return TensorImpl::of("numel", *this)->array.numel(); }
DType Tensor::dtype() const { return array_of("dtype", *this).dtype; }
bool Tensor::is_contiguous() const { return array_of("is_contiguous", *this).is_contiguous(); }
Shape Tensor::strides() const { return TensorImpl::of("strides", *this)->array.strides; }
void Tensor::materialize() const { array_of("materialize", *this).materialize(); }

int64_t Tensor::size(int64_t dim) const {
  const Shape& sizes = TensorImpl::of("size", *this)->array.shape;
  require(!sizes.empty(), "size: dimension {} was asked of a tensor that has none", dim);
  return sizes[wrap_axis("size", dim, sizes.size())];
}

int64_t Tensor::stride(int64_t dim) const {
  const Shape steps = strides();
  require(!steps.empty(), "stride: dimension {} was asked of a tensor that has none", dim);
  return steps[wrap_axis("stride", dim, steps.size())];
}

int64_t Tensor::whole_item(int64_t lowest, uint64_t highest) const {
  const auto real = item<double>();
  const auto whole = item<int64_t>();
  const bool is_whole = !is_floating_point(dtype()) || std::abs(real) < 0x1p63;
  require(is_whole && whole >= lowest && std::cmp_less_equal(whole, highest), "item: {} is not from {} to {}", real,
          lowest, highest);
  return whole;
}

void Tensor::read_item(void* value, DType dtype) const {
  const Array& array = array_of("item", *this);
  require(array.numel() == 1, "item: the tensor must have one element, but has shape {}", array.shape);
  onnx::require_constant("item()", *this, onnx::kReadsValue);
  read_all(value, dtype);
}

void Tensor::read_all(void* values, DType dtype) const {
  onnx::require_constant("to_vector()", *this, onnx::kReadsValue);
  const Array plain = to_contiguous(to_dtype(array_of("to_vector", *this), dtype));
  if (requires_grad()) ++autograd::modes().untracked_reads;
  if (plain.numel() > 0) std::memcpy(values, plain.read_bytes(), static_cast<size_t>(plain.numel()) * size_of(dtype));
}

void* Tensor::memory(DType dtype, bool for_writing) const {
  const Array& array = array_of("data", *this);
  onnx::require_constant("data()", *this, onnx::kReadsValue);
  require(array.dtype == dtype, "data: {} elements were asked of a {} tensor{}", dtype, array.dtype,
          array.dtype == DType::BFloat16       ? "; convert it with to(), or use to_vector()"
          : Float64Scope::current() == nullptr ? ""
                                               : " (gradcheck also calls the function in float64)");
  require(array.is_contiguous(), "data: the tensor of shape {} is not contiguous; call contiguous() first",
          array.shape);
  if (requires_grad()) ++autograd::modes().untracked_reads;
  for_writing ? array.storage->expose() : array.storage->pin();
  return for_writing ? array.write_bytes() : const_cast<std::byte*>(array.read_bytes());
}

bool Tensor::requires_grad() const { return autograd::node_of(*TensorImpl::of("requires_grad", *this)) != nullptr; }

bool Tensor::is_leaf() const {
  const auto node = autograd::node_of(*TensorImpl::of("is_leaf", *this));
  return node == nullptr || node->is_leaf();
}

Tensor Tensor::requires_grad_(bool required) const {
  if (!is_leaf()) {
    require(required, "requires_grad_: only a leaf can stop requiring a gradient; call detach() instead");
    return *this;
  }
  require(!required || is_floating_point(impl_->array.dtype),
          "requires_grad_: only floating-point tensors have gradients, but this one is {}", impl_->array.dtype);
  if (required) {
    impl_->base.reset();
    if (!impl_->node) autograd::make_leaf(*impl_, impl_->array);
  }
  if (impl_->node) impl_->node->frozen = !required;
  return *this;
}

Tensor Tensor::detach() const {
  Tensor twin = wrap(array_of("detach", *this));
  if (onnx::Trace* trace = autograd::modes().trace) trace->note_alias(*this, twin);
  return twin;
}

Tensor Tensor::grad() const {
  const auto& slot = TensorImpl::of("grad", *this)->grad;
  if (!slot) return {};
  const std::scoped_lock lock(slot->mutex);
  return slot->value;
}

void Tensor::set_grad(const Tensor& gradient) const {
  const Array& array = TensorImpl::of("set_grad", *this)->array;
  if (gradient.defined()) {
    require(gradient.shape() == array.shape && widened(gradient.dtype()) == widened(array.dtype),
            "set_grad: the gradient must be {} of shape {}, but is {} of shape {}", array.dtype, array.shape,
            gradient.dtype(), gradient.shape());
    require(!is_same(gradient), "set_grad: a tensor cannot be its own gradient");
    if (!impl_->node) requires_grad_().requires_grad_(false);
    if (!impl_->grad) impl_->grad = std::make_shared<autograd::GradSlot>();
  }
  if (!impl_->grad) return;
  // Backward adds to each element, so none may share its memory.
  Array values = gradient.defined() ? to_dtype(optional_array(gradient), array.dtype) : Array();
  if (values.has_repeats() || values.may_overlap()) values = kiln::clone(values);
  const std::scoped_lock lock(impl_->grad->mutex);
  impl_->grad->value = wrap(std::move(values));
}

void Tensor::retain_grad() const {
  require(requires_grad(), "retain_grad: the tensor does not require a gradient");
  autograd::Node& node = *impl_->node;
  if (node.is_leaf()) return;
  const std::scoped_lock lock(node.mutex);
  if (!impl_->grad) impl_->grad = std::make_shared<autograd::GradSlot>();
  node.grad = impl_->grad;
  node.keeps_grad = true;
}

RemovableHandle Tensor::add_hook(Hook hook) const {
  require(requires_grad(), "register_hook: the tensor does not require a gradient");
  autograd::Node& node = *impl_->node;
  const std::scoped_lock lock(node.mutex);
  if (!node.hooks) node.hooks = std::make_shared<HookList<Hook>>();
  return node.hooks->add(std::move(hook));
}

}  // namespace kiln
