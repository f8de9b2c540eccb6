// The operators of docs/layers.md.

#include <kiln/ops.h>

#include "call.h"

namespace kiln::parity {
namespace {

template <class Options>
Options options(Call& call) {
  Options result;
  KILN_FIELD(align_corners);
  KILN_FIELD(blank);
  KILN_FIELD(ceil_mode);
  KILN_FIELD(dilation);
  KILN_FIELD(eps);
  KILN_FIELD(full);
  KILN_FIELD(include_last_offset);
  KILN_FIELD(margin);
  KILN_FIELD(mode);
  KILN_FIELD(momentum);
  KILN_FIELD(output_size);
  KILN_FIELD(p);
  KILN_FIELD(padding);
  KILN_FIELD(padding_idx);
  KILN_FIELD(padding_mode);
  KILN_FIELD(per_sample_weights);
  KILN_FIELD(reduction);
  KILN_FIELD(stride);
  KILN_FIELD(swap);
  KILN_FIELD(use_input_stats);
  KILN_FIELD(zero_infinity);
  return result;
}

Results both(const ValuesAndIndices& result) { return {result.values, result.indices}; }
Results both(const Tensor& only) { return only; }

Operator pooling(auto function) {
  return
      [=](Call& c) { return both(function(c.input(), c.get<IntOrList>("kernel_size"), options<MaxPoolOptions>(c))); };
}

Operator adaptive_pooling(auto function) {
  return [=](Call& c) { return both(function(c.input(), c.get<IntOrList>("output_size"))); };
}

Operator unpooling(auto function) {
  return [=](Call& c) {
    return function(c.input(), c.tensor("indices"), c.get<IntOrList>("kernel_size"), options<MaxUnpoolOptions>(c));
  };
}

template <class Options>
Operator loss(Tensor (*function)(const Tensor&, const Tensor&, const Tensor&, const Options&),
              std::array<const char*, 3> names) {
  return [=](Call& c) {
    return function(c.tensor(names[0]), c.tensor(names[1]), c.tensor(names[2]), options<Options>(c));
  };
}

const Table kTable{
    {"adaptive_max_pool1d", adaptive_pooling(adaptive_max_pool1d)},
    {"adaptive_max_pool2d", adaptive_pooling(adaptive_max_pool2d)},
    {"adaptive_max_pool3d", adaptive_pooling(adaptive_max_pool3d)},
    {"adaptive_max_pool1d_with_indices", adaptive_pooling(adaptive_max_pool1d_with_indices)},
    {"adaptive_max_pool2d_with_indices", adaptive_pooling(adaptive_max_pool2d_with_indices)},
    {"adaptive_max_pool3d_with_indices", adaptive_pooling(adaptive_max_pool3d_with_indices)},
    {"affine_grid",
     [](Call& c) { return affine_grid(c.tensor("theta"), c.get<IntOrList>("size"), options<AffineGridOptions>(c)); }},
    {"cosine_embedding_loss", loss(cosine_embedding_loss, {"input1", "input2", "target"})},
    {"ctc_loss",
     [](Call& c) {
       return ctc_loss(c.tensor("log_probs"), c.tensor("targets"), c.tensor("input_lengths"),
                       c.tensor("target_lengths"), options<CtcLossOptions>(c));
     }},
    {"embedding_bag",
     [](Call& c) {
       return embedding_bag(c.input(), c.tensor("weight"), c.optional("offsets"), options<EmbeddingBagOptions>(c));
     }},
    {"fold",
     [](Call& c) {
       return fold(c.input(), c.get<IntOrList>("output_size"), c.get<IntOrList>("kernel_size"),
                   options<FoldOptions>(c));
     }},
    {"gaussian_nll_loss", loss<GaussianNllLossOptions>(gaussian_nll_loss, {"input", "target", "var"})},
    {"grid_sample", [](Call& c) { return grid_sample(c.input(), c.tensor("grid"), options<GridSampleOptions>(c)); }},
    {"instance_norm",
     [](Call& c) {
       return instance_norm(c.input(), c.optional("running_mean"), c.optional("running_var"), c.optional("weight"),
                            c.optional("bias"), options<InstanceNormOptions>(c));
     }},
    {"margin_ranking_loss", loss(margin_ranking_loss, {"input1", "input2", "target"})},
    {"max_pool1d_with_indices", pooling(max_pool1d_with_indices)},
    {"max_pool2d_with_indices", pooling(max_pool2d_with_indices)},
    {"max_pool3d_with_indices", pooling(max_pool3d_with_indices)},
    {"max_unpool1d", unpooling(max_unpool1d)},
    {"max_unpool2d", unpooling(max_unpool2d)},
    {"max_unpool3d", unpooling(max_unpool3d)},
    {"pixel_shuffle", [](Call& c) { return pixel_shuffle(c.input(), c.get<int64_t>("upscale_factor")); }},
    {"pixel_unshuffle", [](Call& c) { return pixel_unshuffle(c.input(), c.get<int64_t>("downscale_factor")); }},
    {"rms_norm",
     [](Call& c) {
       return rms_norm(c.input(), c.get<IntOrList>("normalized_shape"), c.optional("weight"),
                       options<RmsNormOptions>(c));
     }},
    {"triplet_margin_loss", loss(triplet_margin_loss, {"anchor", "positive", "negative"})},
    {"unfold", [](Call& c) { return unfold(c.input(), c.get<IntOrList>("kernel_size"), options<FoldOptions>(c)); }},
};

}  // namespace
}  // namespace kiln::parity
