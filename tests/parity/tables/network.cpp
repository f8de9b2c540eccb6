// The operators of plain networks. A row leaves absent attributes to Kiln's defaults, so those are checked too.

#include <kiln/autograd.h>
#include <kiln/nn/attention.h>
#include <kiln/ops.h>

#include "call.h"

namespace kiln::parity {
namespace {

/// Fills an options struct from the attributes that are named as its fields are.
template <class Options>
Options options(Call& call) {
  Options result;
  KILN_FIELD(activation);
  KILN_FIELD(align_corners);
  KILN_FIELD(alpha);
  KILN_FIELD(antialias);
  KILN_FIELD(approximate);
  KILN_FIELD(attn_mask);
  KILN_FIELD(average_attn_weights);
  KILN_FIELD(batch_first);
  KILN_FIELD(beta);
  KILN_FIELD(bias);
  KILN_FIELD(ceil_mode);
  KILN_FIELD(count_include_pad);
  KILN_FIELD(delta);
  KILN_FIELD(descending);
  KILN_FIELD(dilation);
  KILN_FIELD(dim);
  KILN_FIELD(dim_feedforward);
  KILN_FIELD(divisor_override);
  KILN_FIELD(dropout);
  KILN_FIELD(dropout_p);
  KILN_FIELD(enable_gqa);
  KILN_FIELD(eps);
  KILN_FIELD(groups);
  KILN_FIELD(ignore_index);
  KILN_FIELD(is_causal);
  KILN_FIELD(k);
  KILN_FIELD(kdim);
  KILN_FIELD(keepdim);
  KILN_FIELD(key_padding_mask);
  KILN_FIELD(label_smoothing);
  KILN_FIELD(largest);
  KILN_FIELD(layer_norm_eps);
  KILN_FIELD(log_target);
  KILN_FIELD(max_val);
  KILN_FIELD(min_val);
  KILN_FIELD(mode);
  KILN_FIELD(momentum);
  KILN_FIELD(need_weights);
  KILN_FIELD(negative_slope);
  KILN_FIELD(norm_first);
  KILN_FIELD(output_padding);
  KILN_FIELD(padding);
  KILN_FIELD(padding_idx);
  KILN_FIELD(pos_weight);
  KILN_FIELD(recompute_scale_factor);
  KILN_FIELD(reduction);
  KILN_FIELD(scale);
  KILN_FIELD(scale_factor);
  KILN_FIELD(size);
  KILN_FIELD(src_key_padding_mask);
  KILN_FIELD(src_mask);
  KILN_FIELD(stride);
  KILN_FIELD(threshold);
  KILN_FIELD(training);
  KILN_FIELD(value);
  KILN_FIELD(vdim);
  KILN_FIELD(weight);
  return result;
}

Operator unary(Tensor (*function)(Tensor)) {
  return [=](Call& c) { return function(c.input()); };
}

template <class Options>
Operator unary(Tensor (*function)(Tensor, const Options&)) {
  return [=](Call& c) { return function(c.input(), options<Options>(c)); };
}

template <class Options>
Operator convolution(Tensor (*function)(Tensor, const Tensor&, const Tensor&, const Options&)) {
  return [=](Call& c) { return function(c.input(), c.tensor("weight"), c.optional("bias"), options<Options>(c)); };
}

template <class Options>
Operator pooling(Tensor (*function)(Tensor, const IntOrList&, const Options&)) {
  return [=](Call& c) { return function(c.input(), c.get<IntOrList>("kernel_size"), options<Options>(c)); };
}

Operator adaptive_pooling(Tensor (*function)(Tensor, const IntOrList&)) {
  return [=](Call& c) { return function(c.input(), c.get<IntOrList>("output_size")); };
}

template <class Options>
Operator loss(Tensor (*function)(const Tensor&, const Tensor&, const Options&)) {
  return [=](Call& c) { return function(c.input(), c.tensor("target"), options<Options>(c)); };
}

Operator with_integer(Tensor (*function)(Tensor, int64_t), const char* name) {
  return [=](Call& c) { return function(c.input(), c.get<int64_t>(name)); };
}

/// The output, followed by the weights if they are needed.
Tensor multihead_attention(Call& c) {
  nn::MultiheadAttention layer(c.get<int64_t>("embed_dim"), c.get<int64_t>("num_heads"),
                               options<nn::MultiheadAttentionOptions>(c));
  read_state(c, layer);
  const auto [output, weights] =
      layer(c.tensor("query"), c.tensor("key"), c.tensor("value"), options<nn::MultiheadAttentionCall>(c));
  return weights.defined() ? cat({output.flatten(), weights.flatten()}) : output;
}

Tensor encoder_layer(Call& c) {
  nn::TransformerEncoderLayer layer(c.get<int64_t>("d_model"), c.get<int64_t>("nhead"),
                                    options<nn::TransformerEncoderLayerOptions>(c));
  read_state(c, layer);
  return layer(c.tensor("src"), options<nn::TransformerEncoderLayerCall>(c));
}

// Two whole networks, as cases.py has them.

Tensor convolutional(Call& call) {
  Tensor x = batch_norm(conv2d(call.input(), call.tensor("first"), {}, {.padding = 1}), {}, {}, call.tensor("gain"), {},
                        {.training = true});
  x = local_response_norm(max_pool2d(relu_(std::move(x)), 3, {.stride = 2, .padding = 1}), 3, {.alpha = 0.5});
  x = gelu(group_norm(conv_transpose2d(std::move(x), call.tensor("up"), {}, {.stride = 2}), 2));
  return cross_entropy(linear(avg_pool2d(std::move(x), 4).flatten(1), call.tensor("last")), call.tensor("target"));
}

Tensor laplacian(Call& call) {
  const Tensor x = call.input();
  const auto slope = [&](const Tensor& y) { return autograd::grad({sum(y)}, {x}, {.create_graph = true})[0]; };
  const Tensor slopes =
      slope(linear(silu(linear(tanh(linear(x, call.tensor("first"))), call.tensor("second"))), call.tensor("last")));
  return slope(slopes.select(1, 0)).select(1, 0) + slope(slopes.select(1, 1)).select(1, 1);
}

const Table kTable{
    {"convolutional", convolutional},
    {"laplacian", laplacian},
    {"MultiheadAttention", multihead_attention},
    {"TransformerEncoderLayer", encoder_layer},
    {"adaptive_avg_pool1d", adaptive_pooling(adaptive_avg_pool1d)},
    {"adaptive_avg_pool2d", adaptive_pooling(adaptive_avg_pool2d)},
    {"adaptive_avg_pool3d", adaptive_pooling(adaptive_avg_pool3d)},
    {"avg_pool1d", pooling(avg_pool1d)},
    {"avg_pool2d", pooling(avg_pool2d)},
    {"avg_pool3d", pooling(avg_pool3d)},
    {"batch_norm",
     [](Call& c) {
       return batch_norm(c.input(), c.optional("running_mean"), c.optional("running_var"), c.optional("weight"),
                         c.optional("bias"), options<BatchNormOptions>(c));
     }},
    {"binary_cross_entropy", loss(binary_cross_entropy)},
    {"binary_cross_entropy_with_logits", loss(binary_cross_entropy_with_logits)},
    {"cat", [](Call& c) { return cat({c.input(), c.tensor("other")}, c.get<int64_t>("dim", 0)); }},
    {"conv1d", convolution(conv1d)},
    {"conv2d", convolution(conv2d)},
    {"conv3d", convolution(conv3d)},
    {"conv_transpose1d", convolution(conv_transpose1d)},
    {"conv_transpose2d", convolution(conv_transpose2d)},
    {"conv_transpose3d", convolution(conv_transpose3d)},
    {"cross_entropy", loss(cross_entropy)},
    {"elu", unary(elu)},
    {"embedding", [](Call& c) { return embedding(c.input(), c.tensor("weight"), options<EmbeddingOptions>(c)); }},
    {"flip", [](Call& c) { return flip(c.input(), c.get<IntOrList>("dims")); }},
    {"gelu", unary(gelu)},
    {"group_norm",
     [](Call& c) {
       return group_norm(c.input(), c.get<int64_t>("num_groups"), c.optional("weight"), c.optional("bias"),
                         options<NormalizationOptions>(c));
     }},
    {"hardsigmoid", unary(hardsigmoid)},
    {"hardswish", unary(hardswish)},
    {"hardtanh", unary(hardtanh)},
    {"huber_loss", loss(huber_loss)},
    {"interpolate", [](Call& c) { return interpolate(c.input(), options<InterpolateOptions>(c)); }},
    {"kl_div", loss(kl_div)},
    {"l1_loss", loss(l1_loss)},
    {"layer_norm",
     [](Call& c) {
       return layer_norm(c.input(), c.get<IntOrList>("normalized_shape"), c.optional("weight"), c.optional("bias"),
                         options<NormalizationOptions>(c));
     }},
    {"leaky_relu", unary(leaky_relu)},
    {"linear", [](Call& c) { return linear(c.input(), c.tensor("weight"), c.optional("bias")); }},
    {"local_response_norm",
     [](Call& c) {
       return local_response_norm(c.input(), c.get<int64_t>("size"), options<LocalResponseNormOptions>(c));
     }},
    {"log_softmax", with_integer(log_softmax, "dim")},
    {"matmul", [](Call& c) { return matmul(c.input(), c.tensor("other")); }},
    {"max_pool1d", pooling(max_pool1d)},
    {"max_pool2d", pooling(max_pool2d)},
    {"max_pool3d", pooling(max_pool3d)},
    {"mish", unary(mish)},
    {"mse_loss", loss(mse_loss)},
    {"nll_loss", loss(nll_loss)},
    {"pad", [](Call& c) { return pad(c.input(), c.get<IntOrList>("pad"), options<PadOptions>(c)); }},
    {"prelu", [](Call& c) { return prelu(c.input(), c.tensor("weight")); }},
    {"relu", unary(relu)},
    {"relu6", unary(relu6)},
    {"scaled_dot_product_attention",
     [](Call& c) {
       return scaled_dot_product_attention(c.tensor("query"), c.tensor("key"), c.tensor("value"),
                                           options<AttentionOptions>(c));
     }},
    {"sigmoid", unary(sigmoid)},
    {"silu", unary(silu)},
    {"smooth_l1_loss", loss(smooth_l1_loss)},
    {"softmax", with_integer(softmax, "dim")},
    {"softplus", unary(softplus)},
    {"sort", [](Call& c) { return sort(c.input(), options<SortOptions>(c)).values; }},
    {"tanh", unary(tanh)},
    {"topk", [](Call& c) { return topk(c.input(), c.get<int64_t>("k"), options<TopkOptions>(c)).values; }},
    {"tril", with_integer(tril, "diagonal")},
    {"triu", with_integer(triu, "diagonal")},
};

}  // namespace
}  // namespace kiln::parity
