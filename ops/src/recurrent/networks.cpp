// The public functions: their checks, and the layers and directions that they stack.

#include <kiln/ops/creation.h>
#include <kiln/ops/dropout.h>
#include <kiln/ops/join.h>

#include "dropout_probability.h"
#include "kernels/arguments.h"
#include "onnx_trace.h"
#include "recurrent/layer.h"
#include "tensor_arrays.h"

namespace kiln {
namespace {

using recurrent::Cell;

/// Checks a call's weights and states against its input, and against the sizes of its first weights.
class Checker {
 public:
  Checker(std::string op, Cell cell, const Tensor& input, const RecurrentWeights& first)
      : op_(std::move(op)), cell_(cell), x_(array_of(op_, input)), projects_(first.weight_hr.defined()) {
    require_floating(op_, x_);
    const Shape& shape = array_of(op_, first.weight_hh).shape;
    const int64_t gates = gates_of(cell);
    require(shape.size() == 2 && shape.numel() > 0 && shape[0] % gates == 0,
            "{}: weight_hh must be [{} * hidden_size, outputs] and not empty, but has shape {}", op_, gates, shape);
    require(cell == Cell::Lstm || !projects_, "{}: only an LSTM takes weight_hr", op_);
    hidden_ = shape[0] / gates;
    outputs_ = projects_ ? shape[1] : hidden_;
  }

  int64_t outputs() const { return outputs_; }

  void check(const RecurrentWeights& weights, int64_t inputs) const {
    const int64_t rows = gates_of(cell_) * hidden_;
    const Shape& given = array_of(op_, weights.weight_ih).shape;
    require(given.size() != 2 || given[1] == inputs,
            "{}: weight_ih of shape {} needs an input whose last size is {}, but that is {}", op_, given,
            given.empty() ? 0 : given.back(), inputs);
    check("weight_ih", weights.weight_ih, {rows, inputs});
    check("weight_hh", weights.weight_hh, {rows, outputs_});
    if (weights.bias_ih.defined()) check("bias_ih", weights.bias_ih, {rows});
    if (weights.bias_hh.defined()) check("bias_hh", weights.bias_hh, {rows});
    require(weights.weight_hr.defined() == projects_, "{}: all layers must have a weight_hr, or none", op_);
    if (projects_) check("weight_hr", weights.weight_hr, {outputs_, hidden_});
  }

  /// The state that was given, with zeros for what was not. `front` is its shape without the last size.
  LstmState state(const LstmState& given, const Shape& front) const {
    const auto part = [&](const char* name, const Tensor& tensor, int64_t size) {
      if (!tensor.defined()) return zeros(join(front, {size}), {.dtype = x_.dtype});
      check(name, tensor, join(front, {size}));
      return tensor;
    };
    return {part("the hidden state", given.h, outputs_),
            cell_ == Cell::Lstm ? part("the cell state", given.c, hidden_) : Tensor()};
  }

 private:
  void check(const char* name, const Tensor& tensor, const Shape& shape) const {
    const Array& array = array_of(op_, tensor);
    require_type_of(op_, x_, name, array);
    require(array.shape == shape, "{}: for an input of shape {}, {} must have shape {}, but has {}", op_, x_.shape,
            name, shape, array.shape);
  }

  std::string op_;
  Cell cell_;
  const Array& x_;
  bool projects_;
  int64_t hidden_;
  int64_t outputs_;
};

/// As a vector. `batch` is empty for an input that has none.
Tensor checked_lengths(const char* op, const Tensor& lengths, const Shape& batch, int64_t steps) {
  if (!lengths.defined()) return {};
  require(lengths.dtype() == DType::Int64 && lengths.shape() == batch,
          "{}: lengths must be int64 of shape {}, but is {} of shape {}", op, batch, lengths.dtype(), lengths.shape());
  Tensor flat = lengths.flatten();
  const onnx::Untraced check;
  for (const int64_t length : lengths.to_vector<int64_t>()) {
    require(length >= 1 && length <= steps, "{}: each length must be from 1 to the input's {} steps, but one is {}", op,
            steps, length);
  }
  return flat;
}

LstmResult run_network(Cell cell, const Tensor& input, const LstmState& hx,
                       const std::vector<RecurrentWeights>& weights, const RecurrentOptions& options) {
  const char* op = name_of(cell);
  const int64_t directions = options.bidirectional ? 2 : 1;
  const int64_t count = std::ssize(weights);
  require(count > 0 && count % directions == 0, "{}: each layer needs {} of weights, but there are {} in all", op,
          options.bidirectional ? "two sets" : "a set", count);
  const Checker checker(op, cell, input, weights[0]);
  require(input.dim() == 2 || input.dim() == 3, "{}: the input must be [{}, I] or [L, I], but has shape {}", op,
          options.batch_first ? "N, L" : "L, N", input.shape());
  const bool has_batch = input.dim() == 3;
  const bool transposes = has_batch && options.batch_first;
  const auto with_batch = [&](const Tensor& tensor) { return has_batch ? tensor : tensor.unsqueeze(1); };
  const auto as_given = [&](const Tensor& tensor) { return has_batch ? tensor : tensor.squeeze(1); };
  Tensor x = transposes ? input.transpose(0, 1) : with_batch(input);
  require(x.size(0) > 0, "{}: a sequence needs at least one step, but the input has shape {}", op, input.shape());
  for (int64_t i = 0; i < count; ++i)
    checker.check(weights[i], i < directions ? x.size(2) : directions * checker.outputs());
  check_dropout_probability(op, "dropout", options.dropout);
  const Shape batch = has_batch ? Shape{x.size(1)} : Shape{};
  check_shape(op, {x.size(0) + 2, x.size(1), weights[0].weight_hh.size(0) + checker.outputs()});
  const Tensor lengths = checked_lengths(op, options.lengths, batch, x.size(0));
  const LstmState first = checker.state(hx, join({count}, batch));

  std::vector<Tensor> outputs;
  std::vector<Tensor> last_h;
  std::vector<Tensor> last_c;
  for (int64_t i = 0; i < count; ++i) {
    const LstmState state{with_batch(first.h)[i], first.c.defined() ? with_batch(first.c)[i] : Tensor()};
    auto [output, last] = run_layer(cell, /*reverse=*/i % directions == 1, x, state, weights[i], lengths);
    outputs.push_back(std::move(output));
    last_h.push_back(std::move(last.h));
    last_c.push_back(std::move(last.c));
    if (std::ssize(outputs) < directions) continue;
    x = options.bidirectional ? cat(outputs, 2) : outputs[0];
    outputs.clear();
    if (i + 1 < count && options.dropout > 0) x = dropout(std::move(x), {options.dropout, options.training});
  }
  return {transposes ? x.transpose(0, 1) : as_given(x),
          {as_given(stack(last_h)), first.c.defined() ? as_given(stack(last_c)) : Tensor()}};
}

RnnResult without_cell_state(LstmResult result) { return {std::move(result.output), std::move(result.state.h)}; }

LstmState run_cell(Cell cell, const Tensor& input, const LstmState& hx, const RecurrentWeights& weights) {
  const std::string op = std::string(name_of(cell)) + "_cell";
  const Checker checker(op, cell, input, weights);
  require(input.dim() == 1 || input.dim() == 2, "{}: the input must be [N, I] or [I], but has shape {}", op,
          input.shape());
  checker.check(weights, input.size(-1));
  const LstmState state = checker.state(hx, input.shape().slice(0, input.dim() - 1));
  return step(cell, input, state, weights);
}

}  // namespace

RnnResult rnn_tanh(const Tensor& input, const Tensor& hx, const std::vector<RecurrentWeights>& weights,
                   const RecurrentOptions& options) {
  return without_cell_state(run_network(Cell::Tanh, input, {hx}, weights, options));
}

RnnResult rnn_relu(const Tensor& input, const Tensor& hx, const std::vector<RecurrentWeights>& weights,
                   const RecurrentOptions& options) {
  return without_cell_state(run_network(Cell::Relu, input, {hx}, weights, options));
}

RnnResult gru(const Tensor& input, const Tensor& hx, const std::vector<RecurrentWeights>& weights,
              const RecurrentOptions& options) {
  return without_cell_state(run_network(Cell::Gru, input, {hx}, weights, options));
}

LstmResult lstm(const Tensor& input, const LstmState& hx, const std::vector<RecurrentWeights>& weights,
                const RecurrentOptions& options) {
  return run_network(Cell::Lstm, input, hx, weights, options);
}

Tensor rnn_tanh_cell(const Tensor& input, const Tensor& hx, const RecurrentWeights& weights) {
  return run_cell(Cell::Tanh, input, {hx}, weights).h;
}

Tensor rnn_relu_cell(const Tensor& input, const Tensor& hx, const RecurrentWeights& weights) {
  return run_cell(Cell::Relu, input, {hx}, weights).h;
}

Tensor gru_cell(const Tensor& input, const Tensor& hx, const RecurrentWeights& weights) {
  return run_cell(Cell::Gru, input, {hx}, weights).h;
}

LstmState lstm_cell(const Tensor& input, const LstmState& hx, const RecurrentWeights& weights) {
  return run_cell(Cell::Lstm, input, hx, weights);
}

}  // namespace kiln
