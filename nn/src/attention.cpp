#include <kiln/nn/attention.h>
#include <kiln/nn/init.h>
#include <kiln/ops.h>

#include <limits>

#include "attention_weights.h"
#include "dropout_probability.h"
#include "shapes.h"

namespace kiln::nn {
namespace {

constexpr const char* kLayer = "MultiheadAttention";

bool is_packed(int64_t embed_dim, const MultiheadAttentionOptions& options) {
  return options.kdim.value_or(embed_dim) == embed_dim && options.vdim.value_or(embed_dim) == embed_dim;
}

Tensor projection(bool wanted, int64_t count, int64_t embed_dim, std::optional<int64_t> in_features = {}) {
  check_shape(kLayer, {count, embed_dim, in_features.value_or(embed_dim)});
  return wanted ? init::xavier_uniform_(empty({count * embed_dim, in_features.value_or(embed_dim)})) : Tensor();
}

Tensor additive(const char* name, const Tensor& mask) {
  require(mask.dtype() == DType::Bool || is_floating_point(mask.dtype()),
          "{}: {} must be bool or floating-point, but is {}", kLayer, name, mask.dtype());
  return mask.dtype() == DType::Bool ? where(mask, -std::numeric_limits<double>::infinity(), 0.0) : mask;
}

/// Both masks as one that broadcasts to `scores`, which is [N, heads, L, S].
Tensor joint_mask(const MultiheadAttentionCall& call, const Shape& scores, bool has_batch) {
  Tensor mask;
  if (call.attn_mask.defined()) {
    const Shape shared = scores.slice(2, 4);
    const Shape each = join({scores[0] * scores[1]}, shared);
    const Shape given = call.attn_mask.shape();
    require(given == shared || given == each, "{}: attn_mask must have shape {} or {}, but has {}", kLayer, shared,
            each, given);
    mask = additive("attn_mask", given == shared ? call.attn_mask : call.attn_mask.reshape(scores));
  }
  if (!call.key_padding_mask.defined()) return mask;
  const Shape wanted = has_batch ? Shape{scores[0], scores[3]} : Shape{scores[3]};
  require(call.key_padding_mask.shape() == wanted, "{}: key_padding_mask must have shape {}, but has {}", kLayer,
          wanted, call.key_padding_mask.shape());
  const Tensor padding = additive("key_padding_mask", call.key_padding_mask).reshape({scores[0], 1, 1, scores[3]});
  return mask.defined() ? mask + padding : padding;
}

}  // namespace

MultiheadAttention::MultiheadAttention(int64_t embed_dim, int64_t num_heads, const MultiheadAttentionOptions& options)
    : in_proj_weight(add_parameter("in_proj_weight", projection(is_packed(embed_dim, options), 3, embed_dim))),
      q_proj_weight(add_parameter("q_proj_weight", projection(!in_proj_weight.defined(), 1, embed_dim))),
      k_proj_weight(add_parameter("k_proj_weight", projection(!in_proj_weight.defined(), 1, embed_dim, options.kdim))),
      v_proj_weight(add_parameter("v_proj_weight", projection(!in_proj_weight.defined(), 1, embed_dim, options.vdim))),
      in_proj_bias(add_parameter("in_proj_bias", options.bias ? zeros({3 * embed_dim}) : Tensor())),
      out_proj(add("out_proj", Linear(embed_dim, embed_dim, {.bias = options.bias}))),
      embed_dim_(embed_dim),
      num_heads_(num_heads),
      options_(options) {
  require(embed_dim >= 1 && num_heads >= 1 && embed_dim % num_heads == 0,
          "{}: embed_dim must be a positive multiple of num_heads, but they are {} and {}", kLayer, embed_dim,
          num_heads);
  check_dropout_probability(kLayer, "dropout", options.dropout);
  if (options.bias) init::zeros_(out_proj.bias);
  cloneable<MultiheadAttention>(embed_dim, num_heads, options);
}

/// The queries, keys or values as [N, heads, length, size]. One product for all three would have to join their
/// gradients.
Tensor MultiheadAttention::project(int64_t which, const Tensor& input) const {
  const auto third = [&](const Tensor& all) {
    return all.defined() ? all.narrow(0, which * embed_dim_, embed_dim_) : all;
  };
  const Tensor weight =
      in_proj_weight.defined() ? third(in_proj_weight) : std::array{q_proj_weight, k_proj_weight, v_proj_weight}[which];
  const Tensor heads =
      linear(input, weight, third(in_proj_bias))
          .reshape(join(input.shape().slice(0, input.dim() - 1), {num_heads_, embed_dim_ / num_heads_}));
  if (input.dim() == 2) return heads.transpose(0, 1).unsqueeze(0);
  return options_.batch_first ? heads.transpose(1, 2) : heads.permute({1, 2, 0, 3});
}

MultiheadAttention::Result MultiheadAttention::operator()(const Tensor& query, const Tensor& key, const Tensor& value,
                                                          const MultiheadAttentionCall& call) {
  Result result;
  result.output = with_hooks(query, [&](const Tensor& x) { return (result = attend(x, key, value, call)).output; });
  return result;
}

MultiheadAttention::Result MultiheadAttention::attend(const Tensor& query, const Tensor& key, const Tensor& value,
                                                      const MultiheadAttentionCall& call) {
  const CallScope scope(*this, {&query, &key, &value});
  const int64_t rank = query.dim();
  const int64_t batch_axis = options_.batch_first ? 0 : 1;
  const Shape sizes{embed_dim_, options_.kdim.value_or(embed_dim_), options_.vdim.value_or(embed_dim_)};
  const bool fits = (rank == 2 || rank == 3) && key.dim() == rank && value.dim() == rank &&
                    Shape{query.size(-1), key.size(-1), value.size(-1)} == sizes &&
                    key.shape().slice(0, rank - 1) == value.shape().slice(0, rank - 1) &&
                    (rank == 2 || query.size(batch_axis) == key.size(batch_axis));
  require(fits,
          "{}: query, key and value must be [{}, {}], [{}, {}] and [{}, {}], or all without N, but are {}, {} and {}",
          kLayer, options_.batch_first ? "N, L" : "L, N", sizes[0], options_.batch_first ? "N, S" : "S, N", sizes[1],
          options_.batch_first ? "N, S" : "S, N", sizes[2], query.shape(), key.shape(), value.shape());

  const Tensor q = project(0, query);
  const Tensor k = project(1, key);
  const Tensor v = project(2, value);
  const AttentionOptions options{
      .attn_mask = joint_mask(call, {q.size(0), num_heads_, q.size(2), k.size(2)}, rank == 3),
      .dropout_p = is_training() ? options_.dropout : 0,
      .is_causal = call.is_causal};
  Tensor weights = call.need_weights ? attention_weights(q, k, options) : Tensor();
  const Tensor heads = call.need_weights ? matmul(weights, v) : scaled_dot_product_attention(q, k, v, options);
  if (call.need_weights && call.average_attn_weights) weights = mean(weights, 1);
  if (call.need_weights && rank == 2) weights = weights.squeeze(0);
  const Tensor joined = options_.batch_first ? heads.transpose(1, 2) : heads.permute({2, 0, 1, 3});
  return {out_proj(joined.reshape(query.shape())), weights};
}

Tensor MultiheadAttention::forward(Tensor input) { return attend(input, input, input, {.need_weights = false}).output; }

}  // namespace kiln::nn
