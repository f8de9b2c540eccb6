#include <kiln/nn/init.h>
#include <kiln/nn/recurrent.h>
#include <kiln/ops/creation.h>

#include <cmath>

#include "dropout_probability.h"
#include "inspection.h"
#include "shapes.h"

namespace kiln::nn {
namespace {

Tensor initial(const char* layer, int64_t hidden_size, const Shape& shape) {
  require(hidden_size >= 1, "{}: hidden_size must be at least 1, but is {}", layer, hidden_size);
  check_shape(layer, shape);
  const double bound = 1 / std::sqrt(static_cast<double>(hidden_size));
  return init::uniform_(empty(shape), -bound, bound);
}

/// A weight for each unit of each gate and each of `columns`, or a bias if that is empty.
Tensor for_gates(const char* layer, int64_t gates, int64_t hidden_size, const Shape& columns) {
  check_shape(layer, {gates, std::max<int64_t>(hidden_size, 0)});
  return initial(layer, hidden_size, join({gates * std::max<int64_t>(hidden_size, 0)}, columns));
}

std::string suffix(int64_t layer, bool reverse) { return fmt::format("_l{}{}", layer, reverse ? "_reverse" : ""); }

bool is_relu(const char* layer, const std::string& nonlinearity) {
  require(nonlinearity == "tanh" || nonlinearity == "relu", R"({}: nonlinearity must be "tanh" or "relu", but is "{}")",
          layer, nonlinearity);
  return nonlinearity == "relu";
}

// The operators without a cell state, in the form of the LSTM's.

template <auto Network>
LstmResult as_lstm(const Tensor& input, const LstmState& hx, const std::vector<RecurrentWeights>& weights,
                   const RecurrentOptions& options) {
  auto [output, h_n] = Network(input, hx.h, weights, options);
  return {std::move(output), {std::move(h_n)}};
}

template <auto Step>
LstmState as_lstm_cell(const Tensor& input, const LstmState& hx, const RecurrentWeights& weights) {
  return {Step(input, hx.h, weights)};
}

LSTMOptions lstm_options(const auto& o) { return {o.num_layers, o.bias, o.batch_first, o.dropout, o.bidirectional}; }

}  // namespace

RNNBase::RNNBase(const char* layer, Function function, int64_t gates, int64_t input_size, int64_t hidden_size,
                 const LSTMOptions& options)
    : function_(function), options_(options) {
  require(input_size >= 1 && hidden_size >= 1 && options.num_layers >= 1,
          "{}: input_size, hidden_size and num_layers must be at least 1, but are {}, {} and {}", layer, input_size,
          hidden_size, options.num_layers);
  require(options.proj_size >= 0 && options.proj_size < hidden_size,
          "{}: proj_size must be 0, or positive and less than hidden_size, but they are {} and {}", layer,
          options.proj_size, hidden_size);
  check_dropout_probability(layer, "dropout", options.dropout);
  const int64_t directions = options.bidirectional ? 2 : 1;
  const int64_t outputs = options.proj_size > 0 ? options.proj_size : hidden_size;
  for (int64_t i = 0; i < options.num_layers; ++i) {
    for (int64_t direction = 0; direction < directions; ++direction) {
      const std::string end = suffix(i, direction == 1);
      add_parameter("weight_ih" + end,
                    for_gates(layer, gates, hidden_size, {i == 0 ? input_size : directions * outputs}));
      add_parameter("weight_hh" + end, for_gates(layer, gates, hidden_size, {outputs}));
      for (const char* name : {"bias_ih", "bias_hh"}) {
        add_parameter(name + end, options.bias ? for_gates(layer, gates, hidden_size, {}) : Tensor());
      }
      add_parameter("weight_hr" + end,
                    outputs < hidden_size ? initial(layer, hidden_size, {outputs, hidden_size}) : Tensor());
    }
  }
}

std::vector<RecurrentWeights> RNNBase::all_weights() const {
  std::vector<RecurrentWeights> weights;
  const int64_t directions = options_.bidirectional ? 2 : 1;
  for (int64_t i = 0; i < options_.num_layers * directions; ++i) {
    const std::string end = suffix(i / directions, i % directions == 1);
    weights.push_back({parameter("weight_ih" + end), parameter("weight_hh" + end), parameter("bias_ih" + end),
                       parameter("bias_hh" + end), parameter("weight_hr" + end)});
  }
  return weights;
}

LstmResult RNNBase::run(const Tensor& input, const LstmState& hx, const RecurrentCall& call) const {
  return function_(input, hx, all_weights(),
                   {options_.dropout, is_training(), options_.bidirectional, options_.batch_first, call.lengths});
}

Tensor RNNBase::forward(Tensor input) { return run(input, {}, {}).output; }

LstmResult RNNBase::call_with_hooks(Tensor input, const LstmState& hx, const RecurrentCall& call) const {
  const CallScope scope(*this, {&input});
  LstmResult result;
  result.output = with_hooks(std::move(input), [&](const Tensor& x) { return (result = run(x, hx, call)).output; });
  CallObserver::notify(*this, result.output);
  return result;
}

RNN::RNN(int64_t input_size, int64_t hidden_size, const RNNOptions& options)
    : RNNBase("RNN", is_relu("RNN", options.nonlinearity) ? as_lstm<rnn_relu> : as_lstm<rnn_tanh>, 1, input_size,
              hidden_size, lstm_options(options)) {
  cloneable<RNN>(input_size, hidden_size, options);
}

GRU::GRU(int64_t input_size, int64_t hidden_size, const GRUOptions& options)
    : RNNBase("GRU", as_lstm<gru>, 3, input_size, hidden_size, lstm_options(options)) {
  cloneable<GRU>(input_size, hidden_size, options);
}

LSTM::LSTM(int64_t input_size, int64_t hidden_size, const LSTMOptions& options)
    : RNNBase("LSTM", lstm, 4, input_size, hidden_size, options) {
  cloneable<LSTM>(input_size, hidden_size, options);
}

RnnResult RNN::operator()(Tensor input, const Tensor& hx, const RecurrentCall& call) const {
  auto [output, state] = call_with_hooks(std::move(input), {hx}, call);
  return {std::move(output), std::move(state.h)};
}

RnnResult GRU::operator()(Tensor input, const Tensor& hx, const RecurrentCall& call) const {
  auto [output, state] = call_with_hooks(std::move(input), {hx}, call);
  return {std::move(output), std::move(state.h)};
}

LstmResult LSTM::operator()(Tensor input, const LstmState& hx, const RecurrentCall& call) const {
  return call_with_hooks(std::move(input), hx, call);
}

RNNCellBase::RNNCellBase(const char* layer, Function function, int64_t gates, int64_t input_size, int64_t hidden_size,
                         bool bias)
    : weight_ih(add_parameter("weight_ih", for_gates(layer, gates, hidden_size, {input_size}))),
      weight_hh(add_parameter("weight_hh", for_gates(layer, gates, hidden_size, {hidden_size}))),
      bias_ih(add_parameter("bias_ih", bias ? for_gates(layer, gates, hidden_size, {}) : Tensor())),
      bias_hh(add_parameter("bias_hh", bias ? for_gates(layer, gates, hidden_size, {}) : Tensor())),
      function_(function) {}

Tensor RNNCellBase::forward(Tensor input) { return function_(input, {}, {weight_ih, weight_hh, bias_ih, bias_hh}).h; }

LstmState RNNCellBase::call_with_hooks(Tensor input, const LstmState& hx) const {
  const CallScope scope(*this, {&input});
  LstmState state;
  state.h = with_hooks(std::move(input), [&](const Tensor& x) {
    return (state = function_(x, hx, {weight_ih, weight_hh, bias_ih, bias_hh})).h;
  });
  CallObserver::notify(*this, state.h);
  return state;
}

RNNCell::RNNCell(int64_t input_size, int64_t hidden_size, const RNNCellOptions& options)
    : RNNCellBase("RNNCell",
                  is_relu("RNNCell", options.nonlinearity) ? as_lstm_cell<rnn_relu_cell> : as_lstm_cell<rnn_tanh_cell>,
                  1, input_size, hidden_size, options.bias) {
  cloneable<RNNCell>(input_size, hidden_size, options);
}

GRUCell::GRUCell(int64_t input_size, int64_t hidden_size, const CellOptions& options)
    : RNNCellBase("GRUCell", as_lstm_cell<gru_cell>, 3, input_size, hidden_size, options.bias) {
  cloneable<GRUCell>(input_size, hidden_size, options);
}

LSTMCell::LSTMCell(int64_t input_size, int64_t hidden_size, const CellOptions& options)
    : RNNCellBase("LSTMCell", lstm_cell, 4, input_size, hidden_size, options.bias) {
  cloneable<LSTMCell>(input_size, hidden_size, options);
}

}  // namespace kiln::nn
