// Recurrent layers and transformers. A case holds a module's parameters as arguments, under their names.

#include <kiln/nn/recurrent.h>
#include <kiln/nn/transformer.h>
#include <kiln/ops/join.h>

#include "call.h"

namespace kiln::parity {
namespace {

template <class Options>
Options options(Call& call) {
  Options result;
  KILN_FIELD(activation);
  KILN_FIELD(batch_first);
  KILN_FIELD(bias);
  KILN_FIELD(bidirectional);
  KILN_FIELD(d_model);
  KILN_FIELD(dim_feedforward);
  KILN_FIELD(dropout);
  KILN_FIELD(layer_norm_eps);
  KILN_FIELD(lengths);
  KILN_FIELD(memory_is_causal);
  KILN_FIELD(memory_key_padding_mask);
  KILN_FIELD(memory_mask);
  KILN_FIELD(nhead);
  KILN_FIELD(nonlinearity);
  KILN_FIELD(norm_first);
  KILN_FIELD(num_decoder_layers);
  KILN_FIELD(num_encoder_layers);
  KILN_FIELD(num_layers);
  KILN_FIELD(proj_size);
  KILN_FIELD(src_is_causal);
  KILN_FIELD(src_key_padding_mask);
  KILN_FIELD(src_mask);
  KILN_FIELD(tgt_is_causal);
  KILN_FIELD(tgt_key_padding_mask);
  KILN_FIELD(tgt_mask);
  return result;
}

template <class Layer, class Options>
Layer recurrent_layer(Call& c) {
  Layer layer(c.get<int64_t>("input_size"), c.get<int64_t>("hidden_size"), options<Options>(c));
  read_state(c, layer);
  return layer;
}

Results joined_if_asked(Call& c, Results results) {
  if (!c.get("joined", false)) return results;
  for (Tensor& result : results) result = result.flatten();
  return cat(results);
}

template <class Layer, class Options>
Results network(Call& c) {
  const auto [output, h_n] =
      recurrent_layer<Layer, Options>(c)(c.input(), c.optional("h"), options<nn::RecurrentCall>(c));
  return joined_if_asked(c, {output, h_n});
}

Results lstm_network(Call& c) {
  const auto [output, state] = recurrent_layer<nn::LSTM, nn::LSTMOptions>(c)(
      c.input(), {c.optional("h"), c.optional("c")}, options<nn::RecurrentCall>(c));
  return joined_if_asked(c, {output, state.h, state.c});
}

template <class Layer, class Options>
Results cell(Call& c) {
  return recurrent_layer<Layer, Options>(c)(c.input(), c.optional("h"));
}

Results lstm_step(Call& c) {
  const auto state = recurrent_layer<nn::LSTMCell, nn::CellOptions>(c)(c.input(), {c.optional("h"), c.optional("c")});
  return {state.h, state.c};
}

Results transformer(Call& c) {
  nn::Transformer model(options<nn::TransformerOptions>(c));
  read_state(c, model);
  return model(c.tensor("src"), c.tensor("tgt"), options<nn::TransformerCall>(c));
}

const Table kSequences{
    {"GRU", network<nn::GRU, nn::GRUOptions>},
    {"GRUCell", cell<nn::GRUCell, nn::CellOptions>},
    {"LSTM", lstm_network},
    {"LSTMCell", lstm_step},
    {"RNN", network<nn::RNN, nn::RNNOptions>},
    {"RNNCell", cell<nn::RNNCell, nn::RNNCellOptions>},
    {"Transformer", transformer},
    {"generate_square_subsequent_mask",
     [](Call& c) { return nn::Transformer::generate_square_subsequent_mask(c.get<int64_t>("sz")); }},
};

}  // namespace
}  // namespace kiln::parity
