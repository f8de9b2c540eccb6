#pragma once

#include <kiln/nn/module.h>
#include <kiln/ops/recurrent.h>

/// Recurrent layers. <kiln/ops/recurrent.h> gives the shapes. A state that is left out is all zeros.
namespace kiln::nn {

struct RNNOptions {
  int64_t num_layers = 1;
  std::string nonlinearity = "tanh";  ///< Or "relu".
  bool bias = true;
  bool batch_first = false;
  double dropout = 0;
  bool bidirectional = false;
};

struct GRUOptions {
  int64_t num_layers = 1;
  bool bias = true;
  bool batch_first = false;
  double dropout = 0;
  bool bidirectional = false;
};

struct LSTMOptions {
  int64_t num_layers = 1;
  bool bias = true;
  bool batch_first = false;
  double dropout = 0;
  bool bidirectional = false;
  int64_t proj_size = 0;
};

struct RecurrentCall {
  Tensor lengths;  ///< int64 [N], where the sequences are padded at their ends.
};

/// A call gives the output and the last state. `forward`, which is what a Sequential calls, gives the output alone.
class RNNBase : public Module {
 public:
  /// By PyTorch's name, such as "weight_hh_l0" or "bias_ih_l1_reverse".
  Tensor& parameter(const std::string& name) const { return own_tensor(name); }
  /// For each layer and direction.
  std::vector<RecurrentWeights> all_weights() const;
  Tensor forward(Tensor input) override;

 protected:
  using Function = LstmResult (*)(const Tensor&, const LstmState&, const std::vector<RecurrentWeights>&,
                                  const RecurrentOptions&);

  RNNBase(const char* layer, Function function, int64_t gates, int64_t input_size, int64_t hidden_size,
          const LSTMOptions& options);
  LstmResult call_with_hooks(Tensor input, const LstmState& hx, const RecurrentCall& call) const;

 private:
  LstmResult run(const Tensor& input, const LstmState& hx, const RecurrentCall& call) const;

  Function function_;
  LSTMOptions options_;
};

class RNN : public RNNBase {
 public:
  RNN(int64_t input_size, int64_t hidden_size, const RNNOptions& options = {});
  RnnResult operator()(Tensor input, const Tensor& hx = {}, const RecurrentCall& call = {}) const;
};

class GRU : public RNNBase {
 public:
  GRU(int64_t input_size, int64_t hidden_size, const GRUOptions& options = {});
  RnnResult operator()(Tensor input, const Tensor& hx = {}, const RecurrentCall& call = {}) const;
};

class LSTM : public RNNBase {
 public:
  LSTM(int64_t input_size, int64_t hidden_size, const LSTMOptions& options = {});
  LstmResult operator()(Tensor input, const LstmState& hx = {}, const RecurrentCall& call = {}) const;
};

struct CellOptions {
  bool bias = true;
};

struct RNNCellOptions {
  bool bias = true;
  std::string nonlinearity = "tanh";  ///< Or "relu".
};

/// One step. `forward` gives the hidden state after a state of zeros.
class RNNCellBase : public Module {
 public:
  Tensor forward(Tensor input) override;

  Tensor& weight_ih;
  Tensor& weight_hh;
  // Undefined without a bias.
  Tensor& bias_ih;
  Tensor& bias_hh;

 protected:
  using Function = LstmState (*)(const Tensor&, const LstmState&, const RecurrentWeights&);

  RNNCellBase(const char* layer, Function function, int64_t gates, int64_t input_size, int64_t hidden_size, bool bias);
  RNNCellBase(RNNCellBase&&) = default;
  RNNCellBase& operator=(RNNCellBase&& other) noexcept {
    assign(*this, other, &RNNCellBase::function_);
    return *this;
  }
  LstmState call_with_hooks(Tensor input, const LstmState& hx) const;

 private:
  Function function_;
};

class RNNCell : public RNNCellBase {
 public:
  RNNCell(int64_t input_size, int64_t hidden_size, const RNNCellOptions& options = {});
  Tensor operator()(Tensor input, const Tensor& hx = {}) const { return call_with_hooks(std::move(input), {hx, {}}).h; }
};

class GRUCell : public RNNCellBase {
 public:
  GRUCell(int64_t input_size, int64_t hidden_size, const CellOptions& options = {});
  Tensor operator()(Tensor input, const Tensor& hx = {}) const { return call_with_hooks(std::move(input), {hx, {}}).h; }
};

class LSTMCell : public RNNCellBase {
 public:
  LSTMCell(int64_t input_size, int64_t hidden_size, const CellOptions& options = {});
  LstmState operator()(Tensor input, const LstmState& hx = {}) const { return call_with_hooks(std::move(input), hx); }
};

}  // namespace kiln::nn
