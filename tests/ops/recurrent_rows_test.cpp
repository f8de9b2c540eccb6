// Recurrent networks and their cells, and attention with grouped heads.

#include "operator_table.h"

namespace kiln::table {
namespace {

Input weight(const Shape& shape) { return uniform(shape, -0.6, 0.6); }

/// An input of size 3, the states, and the weights and biases of 4 hidden units.
std::vector<Input> one_layer(const Shape& input, const Shape& state, int64_t gates) {
  return {normal(input),          normal(state),       normal(state),      weight({gates * 4, 3}),
          weight({gates * 4, 4}), weight({gates * 4}), weight({gates * 4})};
}

std::vector<Input> without_cell_state(std::vector<Input> inputs) {
  inputs[2] = without_grad(inputs[2]);
  return inputs;
}

RecurrentWeights weights_in(Arguments x) { return {x[3], x[4], x[5], x[6], x[7]}; }

Tensor joined(const LstmState& state) { return cat({state.h.flatten(), state.c.flatten()}); }
Tensor joined(const RnnResult& result) { return cat({result.output.flatten(), result.h_n.flatten()}); }
Tensor joined(const LstmResult& result) { return cat({result.output.flatten(), joined(result.state)}); }

Tensor lengths(const std::vector<int64_t>& values) { return tensor(values); }

/// Two layers of two directions, which share their weights.
Tensor projected_stack(Arguments x) {
  const RecurrentWeights shared{x[1], x[2], {}, {}, x[3]};
  return joined(lstm(x[0], {}, {shared, shared, shared, shared},
                     {.bidirectional = true, .batch_first = true, .lengths = lengths({2, 4, 1})}));
}

std::vector<Row> rows() {
  const auto for_gates = [](int64_t gates) { return without_cell_state(one_layer({5, 2, 3}, {1, 2, 4}, gates)); };
  const auto for_cell = [](int64_t gates) { return without_cell_state(one_layer({2, 3}, {2, 4}, gates)); };
  return {
      {"rnn_tanh", for_gates(1), CALL(joined(rnn_tanh(x[0], x[1], {weights_in(x)})))},
      {"rnn_relu", for_gates(1), CALL(joined(rnn_relu(x[0], x[1], {weights_in(x)}, {.lengths = lengths({3, 5})})))},
      {"gru",
       for_gates(3),
       CALL(joined(gru(x[0], x[1], {weights_in(x)}))),
       {{"gru: only an LSTM takes weight_hr", CALL(gru(x[0], {}, {{x[3], x[4], {}, {}, x[4]}}))},
        {"gru: weight_hh must be [3 * hidden_size, outputs]", CALL(gru(x[0], {}, {{x[3], x[4].t()}}))}}},
      {"gru_unbatched", without_cell_state(one_layer({5, 3}, {1, 4}, 3)),
       CALL(joined(gru(x[0], x[1], {weights_in(x)})))},
      {"lstm",
       one_layer({5, 2, 3}, {1, 2, 4}, 4),
       CALL(joined(lstm(x[0], {x[1], x[2]}, {weights_in(x)}))),
       {{"each layer needs a set of weights, but there are 0", CALL(lstm(x[0], {}, {}))},
        {"each layer needs two sets", CALL(lstm(x[0], {}, {weights_in(x)}, {.bidirectional = true}))},
        {"the input must be [L, N, I] or [L, I], but has shape [3]", CALL(lstm(x[0][0][0], {}, {weights_in(x)}))},
        {"at least one step", CALL(lstm(x[0].narrow(0, 0, 0), {}, {weights_in(x)}))},
        {"needs an input whose last size is 3, but that is 2", CALL(lstm(x[0].narrow(2, 0, 2), {}, {weights_in(x)}))},
        {"needs an input whose last size is 3, but that is 4", CALL(lstm(x[0], {}, {weights_in(x), weights_in(x)}))},
        {"the hidden state must have shape [1, 2, 4], but has [2, 4]", CALL(lstm(x[0], {x[1][0]}, {weights_in(x)}))},
        {"the cell state must have shape", CALL(lstm(x[0], {x[1], x[0]}, {weights_in(x)}))},
        {"bias_hh must have shape [16]", CALL(lstm(x[0], {}, {{x[3], x[4], x[5], x[4]}}))},
        {"float64", CALL(lstm(x[0].to(DType::Float64), {}, {weights_in(x)}))},
        {"dropout", CALL(lstm(x[0], {}, {weights_in(x)}, {.dropout = 1.5}))},
        {"lengths must be int64 of shape [2]", CALL(lstm(x[0], {}, {weights_in(x)}, {.lengths = ones({2})}))},
        {"lengths must be int64 of shape [2]", CALL(lstm(x[0], {}, {weights_in(x)}, {.lengths = lengths({1})}))},
        {"5 steps, but one is 0", CALL(lstm(x[0], {}, {weights_in(x)}, {.lengths = lengths({1, 0})}))},
        {"5 steps, but one is 6", CALL(lstm(x[0], {}, {weights_in(x)}, {.lengths = lengths({6, 1})}))}}},
      {"lstm_lengths", one_layer({5, 2, 3}, {1, 2, 4}, 4),
       CALL(joined(lstm(x[0], {x[1], x[2]}, {weights_in(x)}, {.lengths = lengths({1, 4})})))},
      {"lstm_projected_stack", {normal({3, 4, 4}), weight({12, 4}), weight({12, 2}), weight({2, 3})}, projected_stack},
      {"rnn_tanh_cell", for_cell(1), CALL(rnn_tanh_cell(x[0], x[1], weights_in(x)))},
      {"rnn_relu_cell", for_cell(1), CALL(rnn_relu_cell(x[0], x[1], weights_in(x)))},
      {"gru_cell", for_cell(3), CALL(gru_cell(x[0], x[1], weights_in(x)))},
      {"lstm_cell",
       one_layer({2, 3}, {2, 4}, 4),
       CALL(joined(lstm_cell(x[0], {x[1], x[2]}, weights_in(x)))),
       {{"lstm_cell: the input must be [N, I] or [I]", CALL(lstm_cell(x[0].unsqueeze(0), {}, weights_in(x)))},
        {"the hidden state must have shape [4]", CALL(lstm_cell(x[0][0], {x[1], x[2]}, weights_in(x)))}}},
      {"attention_in_groups",
       {normal({2, 6, 3, 4}), normal({2, 2, 5, 4}), normal({2, 2, 5, 3})},
       CALL(scaled_dot_product_attention(x[0], x[1], x[2], {.is_causal = true, .enable_gqa = true})),
       {{"the heads of key must divide the query's, but they are 2 and 5",
         CALL(scaled_dot_product_attention(x[0].narrow(1, 0, 5), x[1], x[2], {.enable_gqa = true}))},
        {"enable_gqa needs a dimension of heads",
         CALL(scaled_dot_product_attention(x[0], x[1][0][0], x[2], {.enable_gqa = true}))}}},
      {"attention_in_unlike_groups",
       {normal({6, 3, 4}), normal({2, 5, 4}), normal({3, 5, 3}), normal({6, 1, 5})},
       CALL(scaled_dot_product_attention(x[0], x[1], x[2], {.attn_mask = x[3], .enable_gqa = true}))},
  };
}

OPERATOR_ROWS(Recurrent, rows());

}  // namespace
}  // namespace kiln::table
