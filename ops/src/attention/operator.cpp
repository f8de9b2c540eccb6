#include <kiln/ops/arithmetic.h>
#include <kiln/ops/creation.h>
#include <kiln/ops/dropout.h>
#include <kiln/ops/indexing.h>
#include <kiln/ops/matmul.h>
#include <kiln/ops/reduction.h>
#include <kiln/ops/softmax.h>

#include <cmath>
#include <limits>

#include "array_math.h"
#include "attention/fused.h"
#include "attention/weights.h"
#include "kernels/arguments.h"
#include "kernels/choice.h"
#include "recorder.h"
#include "reference_check.h"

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

Tensor fused(const Shape& batch, const Shape& scores, const Tensor& query, const Tensor& key, const Tensor& value,
             const AttentionOptions& options) {
  const auto batched = [&](const Tensor& tensor) {
    const Array& array = array_of(kOp, tensor);
    return with_whole_rows(array).expand(join(batch, matrix_shape(array)));
  };
  attention::Operands in{batched(query), batched(key), batched(value), optional_array(additive(options.attn_mask))};
  if (in.mask.defined()) {
    Shape rows = in.mask.shape.empty() ? Shape{1} : in.mask.shape;
    rows.back() = scores.back();
    in.mask = with_whole_rows(in.mask.expand(rows)).expand(scores);
  }
  attention::Settings settings{static_cast<float>(scale_of(query, options)), options.is_causal};
  if (options.dropout_p > 0) settings.dropout.emplace(options.dropout_p);

  autograd::Recorder record(kOp, {&query, &key, &value});
  record.save({in.query, in.key, in.value, in.mask});
  return record.finish(attention::forward(in, settings), [settings](autograd::Backward& pass) {
    const auto gradients = attention::backward({pass.saved(0), pass.saved(1), pass.saved(2), pass.saved(3)}, settings,
                                               with_whole_rows(pass.grad()));
    for (size_t i = 0; i < gradients.size(); ++i) pass.set(i, gradients[i]);
  });
}

Tensor masked_scores(const Tensor& query, const Tensor& key, const AttentionOptions& options) {
  Tensor scores = matmul(query, key.transpose(-1, -2)) * scale_of(query, options);
  if (options.attn_mask.defined()) scores = std::move(scores) + additive(options.attn_mask);
  if (options.is_causal) {
    scores = masked_fill(std::move(scores), arange(key.size(-2)) > arange(query.size(-2)).unsqueeze(1), kHidden);
  }
  return scores;
}

}  // namespace

Tensor attention_weights(const Tensor& query, const Tensor& key, const AttentionOptions& options) {
  Tensor scores = masked_scores(query, key, options);
  const Tensor is_blind = all(scores == kHidden, -1, {.keepdim = true});
  Tensor weights = any(is_blind).item<bool>()
                       ? masked_fill(softmax(masked_fill(std::move(scores), is_blind, 0), -1), is_blind, 0)
                       : softmax(std::move(scores), -1);
  return dropout(std::move(weights), {.p = options.dropout_p});
}

Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const AttentionOptions& options) {
  if (reference_check::applies(query)) {
    return reference_check::run(kOp, {query, key, value, options.attn_mask}, [&](const auto& x) {
      AttentionOptions own = options;
      own.attn_mask = x[3];
      return scaled_dot_product_attention(x[0], x[1], x[2], own);
    });
  }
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
  const Shape batch = broadcast_shapes(kOp, broadcast_shapes(kOp, batch_of(q), batch_of(k)), batch_of(v));
  const Shape scores = join(batch, {matrix_shape(q)[0], matrix_shape(k)[0]});
  check_shape(kOp, scores);
  const Array mask = optional_array(options.attn_mask);
  if (mask.defined()) {
    require(mask.dtype == DType::Bool || mask.dtype == DType::Float32 || mask.dtype == q.dtype,
            "{}: attn_mask must be bool or {}, but is {}", kOp, q.dtype, mask.dtype);
    require(broadcast_shapes(kOp, scores, mask.shape) == scores,
            "{}: attn_mask of shape {} does not broadcast to the scores' shape {}", kOp, mask.shape, scores);
  }
  const bool learns_mask = mask.defined() && options.attn_mask.requires_grad() && is_grad_enabled();
  if (is_accelerated(q) && is_accelerated(k) && is_accelerated(v) && !learns_mask && !prefers_onednn()) {
    return fused(batch, scores, query, key, value, options);
  }
  return matmul(attention_weights(query.expand(join(batch, matrix_shape(q))), key, options), value);
}

}  // namespace kiln
