#pragma once

#include <kiln/nn/attention.h>
#include <kiln/nn/containers.h>

/// The transformer's decoder layer, its two stacks of layers, and the whole. The masks are those of MultiheadAttention.
namespace kiln::nn {

using TransformerDecoderLayerOptions = TransformerEncoderLayerOptions;

struct TransformerDecoderCall {
  Tensor tgt_mask;
  Tensor memory_mask;
  Tensor tgt_key_padding_mask;
  Tensor memory_key_padding_mask;
  bool tgt_is_causal = false;
  bool memory_is_causal = false;
};

class TransformerDecoderLayer : public Module {
 public:
  TransformerDecoderLayer(int64_t d_model, int64_t nhead, const TransformerDecoderLayerOptions& options = {});
  Tensor operator()(Tensor tgt, const Tensor& memory, const TransformerDecoderCall& call = {});

  MultiheadAttention& self_attn;
  MultiheadAttention& multihead_attn;
  Linear& linear1;
  Dropout& dropout;
  Linear& linear2;
  LayerNorm& norm1;
  LayerNorm& norm2;
  LayerNorm& norm3;
  Dropout& dropout1;
  Dropout& dropout2;
  Dropout& dropout3;

 private:
  Tensor (*activation_)(Tensor);
  bool norm_first_;
};

/// Clones of one layer, and perhaps a normalization after the last.
class TransformerStack : public Module {
 public:
  /// Null if there is none.
  Module* norm() const { return has_child("norm") ? child_named("norm").module.get() : nullptr; }

  ModuleList& layers = add("layers", ModuleList());

 protected:
  TransformerStack() = default;
  Tensor normalized(Tensor x) const { return norm() != nullptr ? (*norm())(std::move(x)) : x; }
};

struct TransformerEncoderCall {
  Tensor mask;
  Tensor src_key_padding_mask;
  bool is_causal = false;
};

class TransformerEncoder : public TransformerStack {
 public:
  TransformerEncoder(const TransformerEncoderLayer& encoder_layer, int64_t num_layers);
  template <std::derived_from<Module> Norm>
  TransformerEncoder(const TransformerEncoderLayer& encoder_layer, int64_t num_layers, Norm last_norm)
      : TransformerEncoder(encoder_layer, num_layers) {
    add("norm", std::move(last_norm));
  }
  Tensor operator()(Tensor src, const TransformerEncoderCall& call);
  using Module::operator();
  Tensor forward(Tensor input) override;

 private:
  TransformerEncoder();
  Tensor encode(Tensor src, const TransformerEncoderCall& call);
};

class TransformerDecoder : public TransformerStack {
 public:
  TransformerDecoder(const TransformerDecoderLayer& decoder_layer, int64_t num_layers);
  template <std::derived_from<Module> Norm>
  TransformerDecoder(const TransformerDecoderLayer& decoder_layer, int64_t num_layers, Norm last_norm)
      : TransformerDecoder(decoder_layer, num_layers) {
    add("norm", std::move(last_norm));
  }
  Tensor operator()(Tensor tgt, const Tensor& memory, const TransformerDecoderCall& call = {});

 private:
  TransformerDecoder();
};

struct TransformerOptions {
  int64_t d_model = 512;
  int64_t nhead = 8;
  int64_t num_encoder_layers = 6;
  int64_t num_decoder_layers = 6;
  int64_t dim_feedforward = 2048;
  double dropout = 0.1;
  std::string activation = "relu";  ///< Or "gelu".
  double layer_norm_eps = 1e-5;
  bool batch_first = false;
  bool norm_first = false;
  bool bias = true;
};

struct TransformerCall {
  Tensor src_mask;
  Tensor tgt_mask;
  Tensor memory_mask;
  Tensor src_key_padding_mask;
  Tensor tgt_key_padding_mask;
  Tensor memory_key_padding_mask;
  bool src_is_causal = false;
  bool tgt_is_causal = false;
  bool memory_is_causal = false;
};

class Transformer : public Module {
 public:
  explicit Transformer(const TransformerOptions& options = {});
  Tensor operator()(Tensor src, Tensor tgt, const TransformerCall& call = {});

  /// [sz, sz], with -inf above the diagonal and 0 elsewhere. `is_causal` does the same in less time.
  static Tensor generate_square_subsequent_mask(int64_t sz, DType dtype = DType::Float32);

  TransformerEncoder& encoder;
  TransformerDecoder& decoder;
};

}  // namespace kiln::nn
