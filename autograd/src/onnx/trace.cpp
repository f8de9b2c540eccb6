#include "onnx/trace.h"

#include <algorithm>
#include <ranges>

#include "array_math.h"
#include "modes.h"
#include "tensor_impl.h"

namespace kiln::onnx {

using autograd::modes;
using autograd::Tensors;

Trace::Trace(const Tensors& inputs, const std::vector<std::pair<std::string, Tensor>>& state) {
  Graph& graph = traced_.graph;
  for (const Tensor& input : inputs) {
    graph.inputs.push_back({static_cast<int32_t>(graph.nodes.size()), 0, input.dtype()});
    graph.input_shapes.push_back(input.shape());
    graph.nodes.push_back({.kind = Node::Kind::Input, .origin = "an input", .reads_input = true});
    add(input, graph.inputs.back(), "an input");
  }
  for (const auto& [name, tensor] : state) names_.try_emplace(TensorImpl::of("", tensor).get(), name);
}

Trace::Entry& Trace::add(const Tensor& tensor, Value value, const char* maker) {
  if (tensor.dtype() == DType::BFloat16)
    refuse(maker, "is bfloat16, which is not exported. Convert the model to float32");
  Entry& entry = entries_.emplace_back(Entry{value, tensor.shape(), maker});
  entry.owner = &entry;
  const auto& impl = TensorImpl::of(maker, tensor);
  known_[impl.get()] = {impl, &entry};
  return entry;
}

Trace::Entry& Trace::add_state(const char* reader, const Tensor& tensor) {
  const Array& array = array_of(reader, tensor);
  const auto name = names_.find(TensorImpl::of(reader, tensor).get());
  const Value value = Builder(traced_.graph, reader).constant(array.storage->exposed() ? clone(array) : array);
  Node& node = traced_.graph.nodes.back();
  node.home = array.storage;
  if (name != names_.end()) node.name = name->second;
  Entry& entry = add(tensor, value, node.name.empty() ? "a tensor of the model" : node.name.c_str());
  entry.is_state = true;
  return entry;
}

Trace::Entry& Trace::entry_of(const char* reader, const Tensor& tensor) {
  const auto found = known_.find(TensorImpl::of(reader, tensor).get());
  return found != known_.end() ? *found->second.second : add_state(reader, tensor);
}

Value Trace::replay(const Entry& view, Value of_parent) {
  Call call(traced_.graph, view.view->name);
  call.values_ = {of_parent};
  call.shapes_ = {view.parent->shape};
  call.result_shape_ = view.shape;
  return view.view->to_onnx(call);
}

Value Trace::value_of(const char* reader, const Tensor& tensor) {
  Entry& entry = entry_of(reader, tensor);
  // The user has a pointer to it, and so may have written anything.
  if (!entry.owner->is_state && storage_of(tensor).exposed())
    return Builder(traced_.graph, reader).constant(clone(array_of(reader, tensor)));
  std::vector<Entry*> stale;
  for (Entry* view = &entry; view->writes != entry.owner->writes; view = view->parent) stale.push_back(view);
  for (Entry* view : std::views::reverse(stale)) {
    view->value = replay(*view, view->parent->value);
    view->writes = entry.owner->writes;
  }
  if (!entry.value.defined()) refuse(entry.maker, "has no ONNX form for a result that the model uses");
  return entry.value;
}

bool Trace::reads_input(const Tensor& tensor) {
  const Value value = entry_of("", tensor).owner->value;
  return !value.defined() || traced_.graph.nodes[value.node].reads_input;
}

void Trace::write(Entry& target, Value value) {
  Entry& owner = *target.owner;
  ++owner.writes;
  if (&owner == &target) {
    owner.value = value;
    return;
  }
  // The same views, of the numbers of the owner's elements, say where the values go.
  Builder b(traced_.graph, "a write to a view");
  std::vector<const Entry*> views;
  for (const Entry* view = &target; view != &owner; view = view->parent) views.push_back(view);
  // The graph counts them, since their number may not be linear in the batch size.
  const Value size = b.node("Size", {owner.value}, {}, DType::Int64);
  Value places = b.reshape(b.node("Range", {b.number(0), size, b.number(1)}), owner.shape);
  for (const Entry* view : std::views::reverse(views)) places = replay(*view, places);
  const auto flat = [&](Value x) { return b.reshape(x, {-1}); };
  owner.value = b.reshape(b.node("ScatterElements", {flat(owner.value), flat(places), flat(value)}), owner.shape);
}

Call Trace::call_of(const char* op, Tensors inputs) {
  Call call(traced_.graph, op);
  call.trace_ = this;
  for (const Tensor& input : inputs) {
    call.values_.push_back(input.defined() ? value_of(op, input) : Value());
    call.shapes_.push_back(input.defined() ? input.shape() : Shape());
  }
  call.tensors_ = std::move(inputs);
  return call;
}

Value Trace::result_of(const char* op, Call& call, const Tensor& result, std::optional<Form> form) {
  call.result_shape_ = result.shape();
  const Value value = form ? (*form)(call) : Value();
  if (value.defined()) return call.cast(value, result.dtype());
  for (const Value input : call.values_) {
    if (input.defined() && traced_.graph.nodes[input.node].reads_input) refuse(op, "has no ONNX form");
  }
  return call.constant(clone(array_of(op, result)));
}

Tensor Trace::run(autograd::Operator& op, autograd::Door::Copy copy, std::span<Tensor> inputs, bool in_place,
                  Tensors* later) {
  Call call = call_of(op.name, {inputs.begin(), inputs.end()});
  const Tensors& given = call.tensors_;
  if (in_place) {
    const Entry& owner = *entry_of(op.name, given[0]).owner;
    if (owner.is_state || storage_of(given[0]).exposed()) {
      refuse(op.name, fmt::format("writes to {}, and an ONNX model keeps no state between calls",
                                  owner.is_state ? owner.maker : "memory that the program points to"));
    }
  }
  const size_t first_later = later == nullptr ? 0 : later->size();
  Tensor result;
  {
    const Untraced inside;
    result = autograd::Door::run(op, copy, inputs, in_place, later);
  }
  const auto form = [&](Call& same) { return op.to_onnx(same); };
  const Value value = result_of(op.name, call, result, form);
  if (in_place) {
    write(entry_of(op.name, result), value);
    return result;
  }
  Entry& entry = add(result, value, op.name);
  if (op.kind == autograd::Operator::Kind::View && &storage_of(result) == &storage_of(given[0])) {
    entry.parent = &entry_of(op.name, given[0]);
    entry.owner = entry.parent->owner;
    entry.writes = entry.owner->writes;
    entry.view = copy(op);
  } else {
    count(result);
  }
  for (size_t i = first_later; later != nullptr && i < later->size(); ++i) {
    const Tensor& other = (*later)[i];
    add(other, reads_input(result) ? Value() : call.constant(clone(array_of(op.name, other))), op.name);
  }
  return result;
}

void Trace::note(const char* op, Tensors inputs, const Tensor& result, std::optional<Form> form) {
  Call call = call_of(op, std::move(inputs));
  add(result, result_of(op, call, result, form), op);
  count(result);
}

void Trace::count(const Tensor& result) {
  traced_.elements += result.numel();
  traced_.largest = std::max(traced_.largest, result.numel());
}

void Trace::note_alias(const Tensor& tensor, const Tensor& twin) {
  Entry* entry = &entry_of("detach", tensor);
  const auto& impl = TensorImpl::of("detach", twin);
  known_[impl.get()] = {impl, entry};
}

void Trace::refuse(std::string_view op, std::string_view reason) {
  refusal_ = fmt::format("onnx::save: {} {}", op, reason);
  throw Refusal(refusal_);
}

Traced Trace::finish(const Tensors& outputs) {
  for (const Tensor& output : outputs) {
    if (!output.defined()) continue;
    traced_.graph.outputs.push_back(value_of("an output", output));
    traced_.graph.output_shapes.push_back(output.shape());
  }
  if (traced_.graph.outputs.empty()) refuse("the model", "returns no tensor");
  traced_.graph.prune();
  return std::move(traced_);
}

Value Call::value_of(const Tensor& tensor) const { return trace_->value_of("", tensor); }

bool is_tracing() { return modes().trace != nullptr; }

Tensor noted(const char* op, std::initializer_list<const Tensor*> inputs, Tensor result, std::optional<Form> form) {
  if (!is_tracing()) return result;
  Tensors handles;
  for (const Tensor* input : inputs) handles.push_back(*input);
  modes().trace->note(op, std::move(handles), result, form);
  return result;
}

void refuse(std::string_view op, std::string_view reason) {
  if (is_tracing()) modes().trace->refuse(op, reason);
}

void require_constant(std::string_view op, const Tensor& input, std::string_view reason) {
  if (is_tracing() && input.defined() && modes().trace->reads_input(input)) refuse(op, reason);
}

Untraced::Untraced() : trace_(std::exchange(modes().trace, nullptr)) {}
Untraced::~Untraced() { modes().trace = trace_; }

Traced trace(FunctionRef<Tensors(Tensors&)> function, Tensors inputs,
             const std::vector<std::pair<std::string, Tensor>>& state) {
  Trace active(inputs, state);
  const autograd::Override tracing(modes().trace, &active);
  Tensors outputs;
  // On its way out a refusal may be caught, and be thrown again with more words or not at all.
  try {
    outputs = function(inputs);
  } catch (const Error& error) {
    if (active.refusal().empty()) throw;
    throw Refusal(error.what());
  }
  if (!active.refusal().empty()) throw Refusal(active.refusal());
  return active.finish(outputs);
}

}  // namespace kiln::onnx
