// What happens around every operator, on the way forward and on the way back.

#include "door.h"

#include <kiln/checks.h>

#include <algorithm>

#include "casts.h"
#include "elementwise/deferred.h"
#include "linear_map.h"
#include "modes.h"
#include "nan_check.h"
#include "onnx/trace.h"
#include "profile.h"
#include "reference_run.h"
#include "tensor_impl.h"

namespace kiln {

bool is_grad_enabled() { return autograd::modes().grad_enabled; }

GradModeGuard::GradModeGuard(bool enabled) : outer_(std::exchange(autograd::modes().grad_enabled, enabled)) {}
GradModeGuard::~GradModeGuard() { autograd::modes().grad_enabled = outer_; }

namespace autograd {
namespace {

using Kind = Operator::Kind;

/// Undoes broadcasting and type promotion.
struct Fit {
  Array apply(const Array& gradient) const {
    if (gradient.shape == shape)
      return elementwise::converted("to", dtype == DType::BFloat16 ? elementwise::before_widening(gradient) : gradient,
                                    dtype);
    return to_dtype(sum_to(elementwise::converted("to", gradient, widened(gradient.dtype)), shape), dtype);
  }
  static bool takes_bfloat16(const Array& /*gradient*/) { return true; }
  static Array transposed(const Array& dy, const Shape& input) { return dy.expand(input); }
  /// Only `alias` is traced.
  static onnx::Value to_onnx(onnx::Call& c) { return c.input(0); }

  Shape shape;
  DType dtype;
};

void fit_to(const Node& input, Gradient& gradient, const Node& from) {
  const Shape& shape = gradient.array.shape;
  if (shape == input.shape && gradient.array.dtype == input.dtype) return;
  const int64_t added = shape.size() - input.shape.size();
  bool fits = added >= 0;
  for (int64_t axis = 0; fits && axis < input.shape.size(); ++axis) {
    fits = input.shape[axis] == 1 || input.shape[axis] == shape[added + axis];
  }
  require(fits, "{} backward: it returned a gradient of shape {} for an input of shape {}", from.name(), shape,
          input.shape);
  const Fit fit{input.shape, input.dtype};
  if (!gradient.node) {
    gradient.array = fit.apply(gradient.array);
    return;
  }
  const Tensor fitted = call(Linear("sum", fit), tracked(gradient.array, gradient.node));
  gradient = {array_of("sum", fitted), history_of(fitted)};
}

std::vector<NodePtr> edges_to(std::span<const Tensor> inputs) {
  std::vector<NodePtr> edges;
  for (size_t i = 0; i < inputs.size(); ++i) {
    NodePtr node = history_of(inputs[i]);
    if (!node) continue;
    edges.resize(inputs.size());
    edges[i] = std::move(node);
  }
  return edges;
}

/// An operator with a choice of kernels has a row of the profile for each of those instead.
void start_span(std::optional<profile::Span>& span, const Operator& op, const char* direction) {
  if (op.kind == Kind::Plain) span.emplace(profile::Label{op.name, direction, "kiln"});
}

}  // namespace

Tensor Operator::composite(const Tensors& /*inputs*/) const { fail("{}: no kernel takes these arguments", name); }

Array Forward::take(size_t index) {
  return inputs_[index].defined() ? kiln::take("", std::move(inputs_[index])) : Array();
}

void Forward::save(Saved::Of of, size_t index, const Array& array) {
  if (records() && array.defined()) saved_.push_back({of, index, array, array.storage->version()});
}

NodePtr Door::record(std::unique_ptr<Operator> op, Forward& call, const Array& result) {
  NodePtr node = make_node(result, std::move(op), std::move(call.edges_));
  node->saved = std::move(call.saved_);
  node->shape_tag = cache::ShapeTag::capture();
  if (auto* recorded = modes().recorded) recorded->push_back(node);
  return node;
}

Tensor Door::run(Operator& op, Copy copy, std::span<Tensor> inputs, bool in_place, Tensors* later) {
  Modes& mode = modes();
  if (mode.trace != nullptr) [[unlikely]]
    return mode.trace->run(op, copy, inputs, in_place, later);
  const Casts casts = cast_inputs(op, inputs);
  Tensor self = in_place ? inputs[0] : Tensor();
  if (in_place) writable(op.name, self);
  Forward call(inputs, in_place, casts.narrows);
  if (mode.grad_enabled) call.edges_ = edges_to(inputs);

  const Checks wanted = op.kind == Kind::View ? Checks() : checks();
  std::optional<NanCheck> nan_check;
  if (wanted.nan && !mode.in_derivative) {
    nan_check.emplace();
    for (size_t i = 0; i < inputs.size(); ++i) nan_check->note_input(i, call.input(i));
  }
  std::shared_ptr<ReferenceRun> reference;
  if (wanted.reference && ReferenceRun::applies(op, inputs))
    reference = std::make_shared<ReferenceRun>(op, copy, inputs, casts.narrows);

  std::optional<profile::Span> span;
  start_span(span, op, "forward");
  Array result = op.forward(call);
  if (span) {
    span->set_shape(result.shape);
    // A pending result's time will be in the row of the kernel that it joins.
    if (!result.defined() || result.storage->pending()) span->dismiss();
    span.reset();
  }
  if (!result.defined()) return casts.finish(op.composite({inputs.begin(), inputs.end()}));
  if (result.dtype == DType::BFloat16) ++mode.narrow_results;

  const auto is_floating = [](const Array& array) { return is_floating_point(array.dtype); };
  const bool records = call.records() && (is_floating(result) || std::ranges::any_of(call.later_results_, is_floating));
  const NodePtr node = records ? record(copy(op), call, result) : nullptr;
  if (node) node->reference = reference;
  if (node && in_place) rewrite_history(*TensorImpl::of(op.name, self), node);
  if (nan_check) nan_check->check_result(op.name, result);
  if (reference) reference->check_result(op.name, result);

  for (const Array& array : call.later_results_) {
    if (nan_check) nan_check->check_result(op.name, array);
    later->push_back(
        casts.finish(tracked(array, node && is_floating(array) ? result_node(*node, later->size(), array) : nullptr)));
  }
  if (in_place) return self;
  NodePtr history = is_floating(result) ? node : nullptr;
  return casts.finish(tracked(std::move(result), std::move(history)));
}

std::vector<Gradient> run_backward(Node& node, std::span<Gradient> of_results, Backward::Schedule& schedule) {
  onnx::refuse("a backward pass", "has no ONNX form");
  if (node.recomputation) node.recomputation->restore();
  const Operator& op = *node.op;
  const bool only_first = std::ranges::none_of(of_results.subspan(1), &Array::defined, &Gradient::array);
  std::optional<NanCheck> nan_check;
  if (checks().nan) {
    nan_check.emplace();
    for (size_t i = 0; i < of_results.size(); ++i) nan_check->note_input(i, of_results[i].array);
  }
  const Array upstream = node.reference && only_first ? of_results[0].array : Array();

  Backward pass(node, of_results, schedule, /*adds_in_place=*/!nan_check && !node.reference);
  const Override in_derivative(modes().in_derivative, op.kind != Kind::User);
  const Override as_forward_chose(modes().autocast, false);
  {
    std::optional<profile::Span> span;
    start_span(span, op, "backward");
    only_first && !schedule.create_graph ? op.backward(pass) : op.vjp(pass);
    if (span) {
      span->set_shape(node.shape);
      const Array& first = pass.of_inputs()[0].array;
      if (first.defined() && first.storage->pending()) span->dismiss();
    }
  }

  std::vector<Gradient> gradients = std::move(pass.of_inputs());
  for (size_t i = 0; i < gradients.size(); ++i) {
    if (!gradients[i].array.defined()) continue;
    if (nan_check) nan_check->check_gradient(op.name, i, gradients[i].array);
    fit_to(*node.inputs[i], gradients[i], node);
  }
  if (upstream.defined()) node.reference->check_gradients(op.name, upstream, gradients);
  return gradients;
}

Tensor alias(const char* name, Tensor tensor) {
  const Fit same{tensor.shape(), tensor.dtype()};
  return call(Linear(name, same, Kind::View), std::move(tensor));
}

}  // namespace autograd
}  // namespace kiln
