#include <kiln/nn/clone.h>
#include <kiln/nn/init.h>
#include <kiln/nn/transformer.h>
#include <kiln/ops.h>

#include <limits>

#include <ranges>

#include "shapes.h"

namespace kiln::nn {
namespace {

using LayerOptions = TransformerEncoderLayerOptions;

auto activation_named(const char* layer, const std::string& name) -> Tensor (*)(Tensor) {
  if (name == "relu") return relu;
  require(name == "gelu", R"({}: activation must be "relu" or "gelu", but is "{}")", layer, name);
  return [](Tensor input) { return gelu(std::move(input)); };
}

MultiheadAttention attention(int64_t d_model, int64_t nhead, const LayerOptions& options) {
  return {d_model, nhead, {.dropout = options.dropout, .bias = options.bias, .batch_first = options.batch_first}};
}

LayerNorm normalization(int64_t d_model, const LayerOptions& options) {
  return LayerNorm(d_model, {.eps = options.layer_norm_eps, .bias = options.bias});
}

Tensor attend(MultiheadAttention& layer, const Tensor& x, const Tensor& memory, const Tensor& mask,
              const Tensor& padding, bool is_causal) {
  return layer(x, memory, memory,
               {.key_padding_mask = padding, .need_weights = false, .attn_mask = mask, .is_causal = is_causal})
      .output;
}

/// x + block(x), with the normalization before the block or after the sum.
Tensor residual(const Tensor& x, LayerNorm& norm, bool norm_first, FunctionRef<Tensor(Tensor)> block) {
  return norm_first ? block(norm(x)) + x : norm(block(x) + x);
}

template <class Layer>
void add_clones(const char* stack, ModuleList& layers, const Layer& layer, int64_t count) {
  require(count >= 1, "{}: num_layers must be at least 1, but is {}", stack, count);
  while (layers.size() < count) layers.push_back(nn::clone(layer));
}

template <class Stack, class Layer>
Stack stack_of(int64_t count, const TransformerOptions& o) {
  const LayerOptions options{o.dim_feedforward, o.dropout,    o.activation, o.layer_norm_eps,
                             o.batch_first,     o.norm_first, o.bias};
  return Stack(Layer(o.d_model, o.nhead, options), count, normalization(o.d_model, options));
}

}  // namespace

TransformerEncoderLayer::TransformerEncoderLayer(int64_t d_model, int64_t nhead, const LayerOptions& options)
    : self_attn(add("self_attn", attention(d_model, nhead, options))),
      linear1(add("linear1", Linear(d_model, options.dim_feedforward, {.bias = options.bias}))),
      dropout(add("dropout", Dropout(options.dropout))),
      linear2(add("linear2", Linear(options.dim_feedforward, d_model, {.bias = options.bias}))),
      norm1(add("norm1", normalization(d_model, options))),
      norm2(add("norm2", normalization(d_model, options))),
      dropout1(add("dropout1", Dropout(options.dropout))),
      dropout2(add("dropout2", Dropout(options.dropout))),
      activation_(activation_named("TransformerEncoderLayer", options.activation)),
      norm_first_(options.norm_first) {
  cloneable<TransformerEncoderLayer>(d_model, nhead, options);
}

Tensor TransformerEncoderLayer::operator()(Tensor src, const TransformerEncoderLayerCall& call) {
  return with_hooks(std::move(src), [&](Tensor x) { return encode(std::move(x), call); });
}

Tensor TransformerEncoderLayer::encode(Tensor src, const TransformerEncoderLayerCall& call) {
  const CallScope scope(*this, {&src});
  src = residual(src, norm1, norm_first_, [&](const Tensor& x) {
    return dropout1(attend(self_attn, x, x, call.src_mask, call.src_key_padding_mask, call.is_causal));
  });
  return residual(src, norm2, norm_first_,
                  [&](Tensor x) { return dropout2(linear2(dropout(activation_(linear1(std::move(x)))))); });
}

Tensor TransformerEncoderLayer::forward(Tensor input) { return encode(std::move(input), {}); }

TransformerDecoderLayer::TransformerDecoderLayer(int64_t d_model, int64_t nhead, const LayerOptions& options)
    : self_attn(add("self_attn", attention(d_model, nhead, options))),
      multihead_attn(add("multihead_attn", attention(d_model, nhead, options))),
      linear1(add("linear1", Linear(d_model, options.dim_feedforward, {.bias = options.bias}))),
      dropout(add("dropout", Dropout(options.dropout))),
      linear2(add("linear2", Linear(options.dim_feedforward, d_model, {.bias = options.bias}))),
      norm1(add("norm1", normalization(d_model, options))),
      norm2(add("norm2", normalization(d_model, options))),
      norm3(add("norm3", normalization(d_model, options))),
      dropout1(add("dropout1", Dropout(options.dropout))),
      dropout2(add("dropout2", Dropout(options.dropout))),
      dropout3(add("dropout3", Dropout(options.dropout))),
      activation_(activation_named("TransformerDecoderLayer", options.activation)),
      norm_first_(options.norm_first) {
  cloneable<TransformerDecoderLayer>(d_model, nhead, options);
}

Tensor TransformerDecoderLayer::operator()(Tensor tgt, const Tensor& memory, const TransformerDecoderCall& call) {
  const CallScope scope(*this, {&tgt, &memory});
  return with_hooks(std::move(tgt), [&](Tensor y) {
    y = residual(y, norm1, norm_first_, [&](const Tensor& x) {
      return dropout1(attend(self_attn, x, x, call.tgt_mask, call.tgt_key_padding_mask, call.tgt_is_causal));
    });
    y = residual(y, norm2, norm_first_, [&](const Tensor& x) {
      return dropout2(
          attend(multihead_attn, x, memory, call.memory_mask, call.memory_key_padding_mask, call.memory_is_causal));
    });
    return residual(y, norm3, norm_first_,
                    [&](Tensor x) { return dropout3(linear2(dropout(activation_(linear1(std::move(x)))))); });
  });
}

// A clone of a stack starts empty, and gets a clone of each layer.
TransformerEncoder::TransformerEncoder() {
  cloneable_by([] { return TransformerEncoder(); });
}

TransformerEncoder::TransformerEncoder(const TransformerEncoderLayer& encoder_layer, int64_t num_layers)
    : TransformerEncoder() {
  add_clones("TransformerEncoder", layers, encoder_layer, num_layers);
}

Tensor TransformerEncoder::operator()(Tensor src, const TransformerEncoderCall& call) {
  return with_hooks(std::move(src), [&](Tensor x) { return encode(std::move(x), call); });
}

Tensor TransformerEncoder::encode(Tensor src, const TransformerEncoderCall& call) {
  const CallScope scope(*this, {&src});
  for (const int64_t i : std::views::iota(int64_t{0}, layers.size())) {
    src = layers.at<TransformerEncoderLayer>(i)(std::move(src), {call.mask, call.src_key_padding_mask, call.is_causal});
  }
  return normalized(std::move(src));
}

Tensor TransformerEncoder::forward(Tensor input) { return encode(std::move(input), {}); }

TransformerDecoder::TransformerDecoder() {
  cloneable_by([] { return TransformerDecoder(); });
}

TransformerDecoder::TransformerDecoder(const TransformerDecoderLayer& decoder_layer, int64_t num_layers)
    : TransformerDecoder() {
  add_clones("TransformerDecoder", layers, decoder_layer, num_layers);
}

Tensor TransformerDecoder::operator()(Tensor tgt, const Tensor& memory, const TransformerDecoderCall& call) {
  const CallScope scope(*this, {&tgt, &memory});
  return with_hooks(std::move(tgt), [&](Tensor x) {
    for (const int64_t i : std::views::iota(int64_t{0}, layers.size()))
      x = layers.at<TransformerDecoderLayer>(i)(std::move(x), memory, call);
    return normalized(std::move(x));
  });
}

Transformer::Transformer(const TransformerOptions& options)
    : encoder(
          add("encoder", stack_of<TransformerEncoder, TransformerEncoderLayer>(options.num_encoder_layers, options))),
      decoder(
          add("decoder", stack_of<TransformerDecoder, TransformerDecoderLayer>(options.num_decoder_layers, options))) {
  for (const Tensor& parameter : parameters()) {
    if (parameter.dim() > 1) init::xavier_uniform_(parameter);
  }
  cloneable<Transformer>(options);
}

Tensor Transformer::operator()(Tensor src, Tensor tgt, const TransformerCall& call) {
  const CallScope scope(*this, {&src, &tgt});
  return with_hooks(std::move(src), [&](Tensor x) {
    const Tensor memory = encoder(std::move(x), {call.src_mask, call.src_key_padding_mask, call.src_is_causal});
    return decoder(std::move(tgt), memory,
                   {call.tgt_mask, call.memory_mask, call.tgt_key_padding_mask, call.memory_key_padding_mask,
                    call.tgt_is_causal, call.memory_is_causal});
  });
}

Tensor Transformer::generate_square_subsequent_mask(int64_t sz, DType dtype) {
  require(is_floating_point(dtype), "generate_square_subsequent_mask: the type must be floating-point, but is {}",
          dtype);
  return triu(full({sz, sz}, -std::numeric_limits<double>::infinity(), {.dtype = dtype}), 1);
}

}  // namespace kiln::nn
