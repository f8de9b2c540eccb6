#include <kiln/ops/arithmetic.h>
#include <kiln/ops/creation.h>
#include <kiln/ops/dropout.h>
#include <kiln/ops/indexing.h>
#include <kiln/ops/matmul.h>
#include <kiln/ops/reduction.h>
#include <kiln/ops/softmax.h>

#include <cmath>
#include <limits>
#include <numeric>

#include "array_math.h"
#include "attention/fused.h"
#include "attention_weights.h"
#include "kernels/arguments.h"
#include "kernels/choice.h"
#include "kernels/pairs.h"
#include "lazy_copy.h"
#include "operator.h"

namespace kiln {
namespace {

constexpr const char* kOp = "scaled_dot_product_attention";
constexpr double kHidden = -std::numeric_limits<double>::infinity();

Shape batch_of(const Array& array) { return array.shape.slice(0, array.rank() - 2); }
Shape matrix_shape(const Array& array) { return array.shape.slice(array.rank() - 2, array.rank()); }

double scale_of(const Tensor& query, const AttentionOptions& options) {
  return options.scale.value_or(1 / std::sqrt(static_cast<double>(std::max<int64_t>(query.size(-1), 1))));
}

Tensor additive(const Tensor& mask) {
  return mask.defined() && mask.dtype() == DType::Bool ? where(mask, 0.0, kHidden) : mask;
}

Array with_whole_rows(const Array& array) {
  return array.shape.back() == 1 || array.strides.back() == 1 ? array : to_contiguous(array);
}

/// `mask` is additive or absent.
Tensor weights_of(const Tensor& query, const Tensor& key, const Tensor& mask, const attention::Settings& settings) {
  Tensor scores = matmul(query, key.transpose(-1, -2));
  scores = scores.to(widened(scores.dtype()));
  scores = std::move(scores) * settings.scale;
  if (mask.defined()) scores = std::move(scores) + mask;
  if (settings.is_causal) {
    scores = masked_fill(std::move(scores), arange(key.size(-2)) > arange(query.size(-2)).unsqueeze(1), kHidden);
  }
  const Tensor is_blind = all(scores == kHidden, -1, {.keepdim = true});
  Tensor weights = (onnx::is_tracing() ? mask.defined() : any(is_blind).item<bool>())
                       ? masked_fill(softmax(masked_fill(std::move(scores), is_blind, 0), -1), is_blind, 0)
                       : softmax(std::move(scores), -1);
  return settings.dropout ? settings.dropout->drop(std::move(weights)) : weights;
}

attention::Settings settings_of(const Tensor& query, const AttentionOptions& options) {
  attention::Settings settings{scale_of(query, options), options.is_causal};
  if (options.dropout_p > 0) onnx::refuse(kOp, "has dropout, which draws random numbers");
  if (options.dropout_p > 0) settings.dropout.emplace(options.dropout_p);
  return settings;
}

/// Its inputs are the query, the key, the value and a mask.
struct Attention final : autograd::Operator {
  Attention(const Shape& of_scores, const attention::Settings& given)
      : Operator(kOp, Kind::Fast), scores(of_scores), settings(given) {
    factors = 0b111;
  }

  bool takes_bfloat16(size_t index, const Array& /*input*/) const override {
    return index < 3 && (gemm::has_fast_pairs() || prefers_onednn());
  }

  bool gains_from_bfloat16(std::span<const Tensor> x) const override {
    // Rounding its operands takes as long as the products save, unless each value is used for many scores.
    constexpr int64_t kShortest = 256;
    return gemm::has_fast_pairs() && std::min(x[0].size(-2), x[1].size(-2)) >= kShortest;
  }

  Array forward(autograd::Forward& call) override {
    const bool is_fast =
        is_accelerated(call.input(0)) && is_accelerated(call.input(1)) && is_accelerated(call.input(2));
    if (!is_fast || call.needs(3) || prefers_onednn()) return {};
    std::array<Array, 4> inputs;
    for (size_t i = 0; i < inputs.size(); ++i) {
      inputs[i] = i < 3 && call.narrows() && gemm::has_fast_pairs() ? narrowed(call.input(i)) : call.input(i);
      call.save_input(i, inputs[i]);
    }
    attention::Result result = attention::forward(operands(inputs), settings);
    if (call.records()) call.save_extra(0, lazy_copy(result.output));
    call.save_extra(1, result.statistics);
    return std::move(result.output);
  }

  Tensor composite(const autograd::Tensors& x) const override {
    return matmul(weights_of(x[0].expand(batched(array_of(kOp, x[0]))), x[1], additive(x[3]), settings), x[2]);
  }

  void backward(autograd::Backward& pass) const override {
    attention::Result result{pass.extra(0), pass.extra(1)};
    see_through_lazy_copy(result.output);
    const auto gradients = attention::backward(operands({pass.input(0), pass.input(1), pass.input(2), pass.input(3)}),
                                               settings, result, with_whole_rows(pass.grad()));
    for (size_t i = 0; i < gradients.size(); ++i) pass.set(i, gradients[i]);
  }

  void vjp(autograd::Backward& pass) const override { pass.differentiate(*this); }
  onnx::Value to_onnx(onnx::Call& c) const override { return c.value_of(composite(c.tensors())); }

  Shape batched(const Array& array) const { return join(scores.slice(0, scores.size() - 2), matrix_shape(array)); }

  attention::Operands operands(const std::array<Array, 4>& inputs) const {
    Shape shared = scores.slice(0, scores.size() - 2);
    const auto is_shared = [&](const Array& x, int64_t axis) {
      const int64_t own = axis - scores.size() + x.rank();
      return own < 0 || x.shape[own] == 1;
    };
    for (int64_t axis = shared.size() - 1; axis >= 0 && is_shared(inputs[1], axis) && is_shared(inputs[2], axis);
         --axis)
      shared[axis] = 1;
    const auto operand = [&](size_t i) {
      const Array& x = inputs[i];
      return with_whole_rows(x).expand(i == 0 ? batched(x) : join(shared, matrix_shape(x)));
    };
    Array mask = inputs[3];
    if (mask.defined()) {
      Shape rows = mask.shape.empty() ? Shape{1} : mask.shape;
      rows.back() = scores.back();
      mask = with_whole_rows(mask.expand(rows)).expand(scores);
    }
    return {operand(0), operand(1), operand(2), mask};
  }

  Shape scores;
  attention::Settings settings;
};

/// The batch of a key or value, as if each of its heads were there once for each of the query's that it serves.
Shape served_batch(const Array& query, const char* name, const Array& shared) {
  require(query.rank() >= 3 && shared.rank() >= 3,
          "{}: enable_gqa needs a dimension of heads, but query and {} have shapes {} and {}", kOp, name, query.shape,
          shared.shape);
  Shape batch = batch_of(shared);
  const int64_t heads = batch_of(query).back();
  require(batch.back() == heads || (batch.back() > 0 && heads % batch.back() == 0),
          "{}: with enable_gqa, the heads of {} must divide the query's, but they are {} and {}", kOp, name,
          batch.back(), heads);
  batch.back() = heads;
  return batch;
}

/// `shape` with dimension -3 split in two.
Shape with_heads(const Shape& shape, int64_t groups, int64_t each) {
  const int64_t axis = shape.size() - 3;
  return join(join(shape.slice(0, axis), {groups, each}), shape.slice(axis + 1, shape.size()));
}

/// The query's heads in groups, over which key and value are broadcast. These are copied only if their heads differ.
Tensor attend_in_groups(const Tensor& query, const Tensor& key, const Tensor& value, Tensor mask, const Shape& scores,
                        const attention::Settings& settings) {
  const int64_t groups = std::lcm(key.size(-3), value.size(-3));
  const int64_t each = query.size(-3) / groups;
  const auto shared = [&](const Tensor& x) {
    const int64_t heads = x.size(-3);
    if (heads == 1 || heads == groups) return x.unsqueeze(-3);
    return x.unsqueeze(-3)
        .expand(with_heads(x.shape(), heads, groups / heads))
        .reshape(with_heads(x.shape(), groups, 1));
  };
  if (mask.defined() && mask.dim() >= 3) {
    mask = mask.size(-3) == 1 ? mask.unsqueeze(-3) : mask.reshape(with_heads(mask.shape(), groups, each));
  }
  return call(Attention(with_heads(scores, groups, each), settings),
              query.reshape(with_heads(query.shape(), groups, each)), shared(key), shared(value), mask)
      .flatten(-4, -3);
}

}  // namespace

Tensor attention_weights(const Tensor& query, const Tensor& key, const AttentionOptions& options) {
  const Tensor weights = weights_of(query, key, additive(options.attn_mask), settings_of(query, options));
  return is_autocast_enabled() ? weights : weights.type_as(query);
}

Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const AttentionOptions& options) {
  const Array& q = array_of(kOp, query);
  const Array& k = array_of(kOp, key);
  const Array& v = array_of(kOp, value);
  require_floating(kOp, q);
  require_type_of(kOp, q, "key", k);
  require_type_of(kOp, q, "value", v);
  require(q.rank() >= 2 && k.rank() >= 2 && v.rank() >= 2 && q.shape.back() == k.shape.back() &&
              matrix_shape(k)[0] == matrix_shape(v)[0],
          "{}: query, key and value must be [..., L, E], [..., S, E] and [..., S, V], but are {}, {} and {}", kOp,
          q.shape, k.shape, v.shape);
  check_dropout_probability(kOp, "dropout_p", options.dropout_p);
  const Shape key_batch = options.enable_gqa ? served_batch(q, "key", k) : batch_of(k);
  const Shape value_batch = options.enable_gqa ? served_batch(q, "value", v) : batch_of(v);
  const Shape batch = broadcast_shapes(kOp, broadcast_shapes(kOp, batch_of(q), key_batch), value_batch);
  const Shape scores = join(batch, {matrix_shape(q)[0], matrix_shape(k)[0]});
  check_shape(kOp, scores);
  const Array mask = optional_array(options.attn_mask);
  if (mask.defined()) {
    require(mask.dtype == DType::Bool || is_real(mask.dtype) || mask.dtype == q.dtype,
            "{}: attn_mask must be bool or {}, but is {}", kOp, q.dtype, mask.dtype);
    require(broadcast_shapes(kOp, scores, mask.shape) == scores,
            "{}: attn_mask of shape {} does not broadcast to the scores' shape {}", kOp, mask.shape, scores);
  }
  const attention::Settings settings = settings_of(query, options);
  if (key_batch != batch_of(k) || value_batch != batch_of(v)) {
    return attend_in_groups(query, key, value, options.attn_mask, scores, settings);
  }
  return call(Attention(scores, settings), query, key, value, options.attn_mask);
}

}  // namespace kiln
