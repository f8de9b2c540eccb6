#pragma once

#include <kiln/tensor.h>

#include <vector>

/// Recurrent networks. An input is [L, N, I], or [L, I] without a batch. There are D directions, and H hidden units of
/// which each step puts out P: H unless an LSTM projects them. A state that is undefined is all zeros.
namespace kiln {

/// Those of one direction of one layer, with G gates in PyTorch's order: 1 for an RNN, 3 for a GRU and 4 for an LSTM.
struct RecurrentWeights {
  Tensor weight_ih;  ///< [G * H, I], and [G * H, D * P] after the first layer.
  Tensor weight_hh;  ///< [G * H, P].
  Tensor bias_ih;    ///< [G * H], or undefined.
  Tensor bias_hh;
  Tensor weight_hr;  ///< [P, H] for an LSTM that projects, else undefined.
};

struct RecurrentOptions {
  double dropout = 0;  ///< Of the output of each layer but the last.
  bool training = true;
  bool bidirectional = false;
  bool batch_first = false;  ///< The input and the output start with [N, L]. The states stay as they are.
  /// int64 [N], in any order, each from 1 to L. What follows a sequence is not read, and its outputs there are zeros.
  Tensor lengths;
};

struct RnnResult {
  Tensor output;  ///< [L, N, D * P].
  Tensor h_n;     ///< [layers * D, N, P].
};

struct LstmState {
  Tensor h;  ///< [layers * D, N, P].
  Tensor c;  ///< [layers * D, N, H].
};

struct LstmResult {
  Tensor output;
  LstmState state;
};

// `weights` has an entry for each layer, or two if there is a reverse direction.
RnnResult rnn_tanh(const Tensor& input, const Tensor& hx, const std::vector<RecurrentWeights>& weights,
                   const RecurrentOptions& options = {});
RnnResult rnn_relu(const Tensor& input, const Tensor& hx, const std::vector<RecurrentWeights>& weights,
                   const RecurrentOptions& options = {});
RnnResult gru(const Tensor& input, const Tensor& hx, const std::vector<RecurrentWeights>& weights,
              const RecurrentOptions& options = {});
LstmResult lstm(const Tensor& input, const LstmState& hx, const std::vector<RecurrentWeights>& weights,
                const RecurrentOptions& options = {});

// One step, from an input [N, I] and a state [N, H], or both without N.
Tensor rnn_tanh_cell(const Tensor& input, const Tensor& hx, const RecurrentWeights& weights);
Tensor rnn_relu_cell(const Tensor& input, const Tensor& hx, const RecurrentWeights& weights);
Tensor gru_cell(const Tensor& input, const Tensor& hx, const RecurrentWeights& weights);
LstmState lstm_cell(const Tensor& input, const LstmState& hx, const RecurrentWeights& weights);

}  // namespace kiln
