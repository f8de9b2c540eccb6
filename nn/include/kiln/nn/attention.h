#pragma once

#include <kiln/nn/dropout.h>
#include <kiln/nn/linear.h>
#include <kiln/nn/normalization.h>

namespace kiln::nn {

struct MultiheadAttentionOptions {
  double dropout = 0;
  bool bias = true;
  // The sizes of a key and a value, if they are not `embed_dim`.
  std::optional<int64_t> kdim;
  std::optional<int64_t> vdim;
  bool batch_first = false;  ///< Tensors are [N, L, E] in place of [L, N, E].
};

/// A bool mask is true where attention is forbidden. Any other is added to the scores.
struct MultiheadAttentionCall {
  Tensor key_padding_mask;   ///< [N, S].
  bool need_weights = true;  ///< False is faster, and needs no memory for all L * S weights.
  Tensor attn_mask;          ///< [L, S] or [N * num_heads, L, S].
  bool average_attn_weights = true;
  bool is_causal = false;  ///< Needs no `attn_mask`.
};

class MultiheadAttention : public Module {
 public:
  struct Result {
    Tensor output;
    Tensor weights;  ///< [N, L, S], or [N, num_heads, L, S] unless averaged. Undefined unless needed.
  };

  MultiheadAttention(int64_t embed_dim, int64_t num_heads, const MultiheadAttentionOptions& options = {});
  Result operator()(const Tensor& query, const Tensor& key, const Tensor& value,
                    const MultiheadAttentionCall& call = {});
  using Module::operator();
  /// The output of self-attention without a mask.
  Tensor forward(Tensor input) override;

  // The first where keys and values have the size `embed_dim`, and otherwise the next three.
  Tensor& in_proj_weight;
  Tensor& q_proj_weight;
  Tensor& k_proj_weight;
  Tensor& v_proj_weight;
  Tensor& in_proj_bias;
  Linear& out_proj;

 private:
  Result attend(const Tensor& query, const Tensor& key, const Tensor& value, const MultiheadAttentionCall& call);
  Tensor project(int64_t which, const Tensor& input) const;

  int64_t embed_dim_;
  int64_t num_heads_;
  MultiheadAttentionOptions options_;
};

struct TransformerEncoderLayerOptions {
  int64_t dim_feedforward = 2048;
  double dropout = 0.1;
  std::string activation = "relu";  ///< Or "gelu".
  double layer_norm_eps = 1e-5;
  bool batch_first = false;
  bool norm_first = false;
  bool bias = true;
};

/// The masks are those of MultiheadAttention.
struct TransformerEncoderLayerCall {
  Tensor src_mask;
  Tensor src_key_padding_mask;
  bool is_causal = false;
};

class TransformerEncoderLayer : public Module {
 public:
  TransformerEncoderLayer(int64_t d_model, int64_t nhead, const TransformerEncoderLayerOptions& options = {});
  Tensor operator()(Tensor src, const TransformerEncoderLayerCall& call);
  using Module::operator();
  Tensor forward(Tensor input) override;

  MultiheadAttention& self_attn;
  Linear& linear1;
  Dropout& dropout;
  Linear& linear2;
  LayerNorm& norm1;
  LayerNorm& norm2;
  Dropout& dropout1;
  Dropout& dropout2;

 private:
  Tensor encode(Tensor src, const TransformerEncoderLayerCall& call);

  Tensor (*activation_)(Tensor);
  bool norm_first_;
};

}  // namespace kiln::nn
