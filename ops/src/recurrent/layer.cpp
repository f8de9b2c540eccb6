#include <kiln/ops/activation.h>
#include <kiln/ops/arithmetic.h>
#include <kiln/ops/creation.h>
#include <kiln/ops/indexing.h>
#include <kiln/ops/join.h>
#include <kiln/ops/linear.h>
#include <kiln/ops/reduction.h>

#include "array_math.h"
#include "kernels/arguments.h"
#include "kernels/choice.h"
#include "kernels/pairs.h"
#include "kernels/scan.h"
#include "linear/product.h"
#include "operator.h"
#include "recurrent/kernels.h"

namespace kiln::recurrent {
namespace {

// Saved as a second result, which the node can give up, since backward writes to it.
constexpr size_t kWorkspace = 1;
constexpr int64_t kFewSteps = 2;

/// ONNX's operator for each `Cell`, and the order in which it has PyTorch's gates.
struct OnnxCell {
  const char* type;
  std::array<int64_t, 4> gates;
};
constexpr std::array<OnnxCell, 4> kOnnxCells{{{"RNN", {0}}, {"RNN", {0}}, {"GRU", {1, 0, 2}}, {"LSTM", {0, 3, 1, 2}}}};

/// Its inputs are those of `Input`. It has one result, so that checks and derivatives of any order see all of it.
struct RecurrentLayer final : autograd::Operator {
  explicit RecurrentLayer(const Problem& problem) : Operator(name_of(problem.cell), Kind::Fast), p(problem) {
    for (const Input factor : {kInput, kWeightIh, kWeightHh, kWeightHr}) factors |= 1U << factor;
  }

  bool gains_from_bfloat16(std::span<const Tensor> /*inputs*/) const override {
    // The states' products take most of the time only in a wide layer.
    constexpr int64_t kNarrowest = 128;
    return p.hidden >= kNarrowest && p.steps > kFewSteps &&
           product::gains_from_bfloat16(p.steps * p.batch, p.outputs, gates_of(p.cell) * p.hidden);
  }

  static Arrays inputs_of(const auto& call) {
    Arrays inputs;
    for (size_t i = 0; i < inputs.size(); ++i) inputs[i] = call.input(i);
    return inputs;
  }

  Array forward(autograd::Forward& call) override {
    if (!is_accelerated(call.input(kInput))) return {};
    p.for_backward = call.records();
    // Laying out the weights and their gradients for the primitives takes longer than a step or two.
    if (p.for_backward && p.steps <= kFewSteps && !prefers_onednn()) return {};
    p.needs_input = call.needs(kInput);
    // oneDNN's backward pass fails on a projection in bfloat16.
    p.narrows = call.narrows() && !call.input(kWeightHr).defined();
    const bool may_fuse = fusion_enabled() && !prefers_onednn() && !call.input(kWeightHr).defined();
    kernels = may_fuse && steps_win(p) && (!p.narrows || gemm::has_fast_pairs()) ? &kSteps : &kOneDnn;
    const Pass pass = kernels->forward(p, inputs_of(call));
    for (size_t i = 0; i < kInputs; ++i) call.save_input(i, call.input(i));
    call.save_result(0, pass.result);
    call.save_result(kWorkspace, pass.workspace);
    call.save_extra(0, pass.states);
    call.save_extra(1, pass.cell_states);
    return pass.result;
  }

  /// With the longest sequences first, each step takes the first few. Masks would turn an infinite weight into NaN.
  Tensor composite(const autograd::Tensors& x) const override {
    const RecurrentWeights weights{x[kWeightIh], x[kWeightHh], x[kBiasIh], x[kBiasHh], x[kWeightHr]};
    const Tensor& lengths = x[kLengths];
    const Tensor order = lengths.defined() ? sort(lengths, {.descending = true}).indices : Tensor();
    const Tensor ranks = lengths.defined() ? sort(order).indices : Tensor();
    const auto arranged = [](const Tensor& all, const Tensor& index) {
      return all.defined() && index.defined() ? index_select(all, -2, index) : all;
    };
    const Tensor input = arranged(x[kInput], order);
    const Tensor finished = zeros({p.batch, p.outputs}, {.dtype = input.dtype()});
    LstmState state{arranged(x[kState], order), arranged(x[kCellState], order)};
    std::vector<Tensor> outputs(p.steps);
    for (int64_t i = 0; i < p.steps; ++i) {
      const int64_t t = p.reverse ? p.steps - 1 - i : i;
      const int64_t running = lengths.defined() ? sum(lengths > t).item<int64_t>() : p.batch;
      const auto front = [&](const Tensor& all) {
        return all.defined() && running < p.batch ? all.narrow(0, 0, running) : all;
      };
      const auto with_rest = [&](const Tensor& part, const Tensor& all) {
        return part.defined() && running < p.batch ? cat({part, all.slice(0, running)}) : part;
      };
      const LstmState next = step(p.cell, front(input[t]), {front(state.h), front(state.c)}, weights);
      state = {with_rest(next.h, state.h), with_rest(next.c, state.c)};
      outputs[t] = with_rest(next.h, finished);
    }
    std::vector<Tensor> parts;
    for (const Tensor& part : {stack(outputs), state.h, state.c}) {
      if (part.defined()) parts.push_back(arranged(part, ranks).flatten());
    }
    return cat(parts);
  }

  void backward(autograd::Backward& pass) const override {
    const Array gradient = to_contiguous(pass.grad());
    // The kernels multiply by zero where nothing flows, which would spread a NaN.
    if (!all_finite(gradient)) return vjp(pass);
    const Pass saved{pass.result(), pass.extra(0), pass.extra(1), to_writable(pass.take_result(kWorkspace), {1})};
    Arrays gradients = kernels->backward(p, inputs_of(pass), saved, gradient);
    for (size_t i = 0; i < kLengths; ++i) pass.set(i, std::move(gradients[i]));
  }

  void vjp(autograd::Backward& pass) const override { pass.differentiate(*this); }

  onnx::Value to_onnx(onnx::Call& c) const override {
    using onnx::Value;
    if (c.input(kWeightHr).defined()) {
      onnx::require_constant("lstm with a projection and lengths", c.tensors()[kLengths]);
      return c.value_of(composite(c.tensors()));
    }
    const OnnxCell& cell = kOnnxCells[static_cast<size_t>(p.cell)];
    const int64_t gates = gates_of(p.cell);
    const DType dtype = c.input(kInput).dtype;
    // Each argument has a first dimension for the directions.
    const auto directed = [&](Input i) {
      return c.input(i).defined() ? c.reshape(c.input(i), join({1}, c.shape(i))) : Value();
    };
    const auto reordered = [&](Input i) {
      if (!c.input(i).defined()) return c.filled({1, gates * p.hidden}, 0, dtype);
      const Value by_gate = c.reshape(c.input(i), {gates, c.shape(i).numel() / gates});
      return c.reshape(c.gather(by_gate, 0, c.integers(std::span(cell.gates).first(gates))), join({1}, c.shape(i)));
    };
    constexpr int kInt32 = 6;
    const Value lengths = c.input(kLengths).defined() ? c.node("Cast", {c.input(kLengths)}, {{"to", kInt32}}) : Value();
    const std::array inputs{c.input(kInput),
                            reordered(kWeightIh),
                            reordered(kWeightHh),
                            c.node("Concat", {reordered(kBiasIh), reordered(kBiasHh)}, {{"axis", 1}}),
                            lengths,
                            directed(kState),
                            directed(kCellState)};
    const onnx::Attribute variant =
        p.cell == Cell::Lstm  ? onnx::Attribute("input_forget", 0)
        : p.cell == Cell::Gru ? onnx::Attribute("linear_before_reset", 1)
                              : onnx::Attribute::list_of("activations", p.cell == Cell::Tanh ? "Tanh" : "Relu");
    const Value y = c.node(cell.type, inputs,
                           {{"hidden_size", p.hidden}, {"direction", p.reverse ? "reverse" : "forward"}, variant});
    std::vector<Value> parts(p.cell == Cell::Lstm ? 3 : 2);
    for (int32_t i = 0; Value& part : parts) part = c.reshape(c.output(y, i++, dtype), {-1});
    return c.node("Concat", parts, {{"axis", 0}});
  }

  Problem p;
  const Kernels* kernels = nullptr;
};

}  // namespace

const char* name_of(Cell cell) {
  return std::array{"rnn_tanh", "rnn_relu", "gru", "lstm"}.at(static_cast<size_t>(cell));
}

LstmState step(Cell cell, const Tensor& input, const LstmState& state, const RecurrentWeights& weights) {
  Tensor from_input = linear(input, weights.weight_ih, weights.bias_ih);
  Tensor from_state = linear(state.h, weights.weight_hh, weights.bias_hh);
  if (cell == Cell::Gru) {
    const int64_t hidden = state.h.size(-1);
    const auto reset_and_update = [&](const Tensor& all) { return all.narrow(-1, 0, 2 * hidden); };
    const auto last = [&](const Tensor& all) { return all.narrow(-1, 2 * hidden, hidden); };
    const auto gate = chunk(sigmoid(reset_and_update(from_input) + reset_and_update(from_state)), 2, -1);
    const Tensor candidate = tanh(last(from_input) + gate[0] * last(from_state));
    return {(state.h - candidate) * gate[1] + candidate};
  }
  Tensor gates = std::move(from_state) + std::move(from_input);
  if (cell != Cell::Lstm) return {cell == Cell::Tanh ? tanh(std::move(gates)) : relu(std::move(gates))};
  const auto gate = chunk(gates, 4, -1);
  const Tensor c = sigmoid(gate[1]) * state.c + sigmoid(gate[0]) * tanh(gate[2]);
  Tensor h = sigmoid(gate[3]) * tanh(c);
  return {weights.weight_hr.defined() ? linear(std::move(h), weights.weight_hr) : h, c};
}

LstmResult run_layer(Cell cell, bool reverse, const Tensor& input, const LstmState& state,
                     const RecurrentWeights& weights, const Tensor& lengths) {
  const Problem p{cell,           reverse, input.size(0), input.size(1), weights.weight_hh.size(0) / gates_of(cell),
                  state.h.size(1)};
  const Tensor result = call(RecurrentLayer(p), input, state.h, state.c, weights.weight_ih, weights.weight_hh,
                             weights.bias_ih, weights.bias_hh, weights.weight_hr, lengths);
  const auto part = [&](int64_t start, const Shape& shape) {
    return result.narrow(0, start, shape.numel()).reshape(shape);
  };
  return {part(0, {p.steps, p.batch, p.outputs}),
          {part(p.state_start(), state.h.shape()),
           cell == Cell::Lstm ? part(p.cell_state_start(), state.c.shape()) : Tensor()}};
}

}  // namespace kiln::recurrent
