// Modules that do more than call one operator, and distributions.

#include <kiln/distributions.h>
#include <kiln/nn.h>

#include "call.h"

namespace kiln::parity {
namespace {

template <class Options>
Options options(Call& call) {
  Options result;
  KILN_FIELD(affine);
  KILN_FIELD(bias);
  KILN_FIELD(dilation);
  KILN_FIELD(dim);
  KILN_FIELD(elementwise_affine);
  KILN_FIELD(eps);
  KILN_FIELD(groups);
  KILN_FIELD(include_last_offset);
  KILN_FIELD(mode);
  KILN_FIELD(momentum);
  KILN_FIELD(n_power_iterations);
  KILN_FIELD(padding);
  KILN_FIELD(padding_idx);
  KILN_FIELD(padding_mode);
  KILN_FIELD(stride);
  KILN_FIELD(track_running_stats);
  return result;
}

/// With a weight norm or a spectral norm, if the case asks for one.
Tensor run(Call& c, nn::Module&& layer) {
  const auto norm = c.get<std::string>("norm", "");
  if (norm == "weight_norm") nn::utils::weight_norm(layer, options<nn::utils::WeightNormOptions>(c));
  if (norm == "spectral_norm") nn::utils::spectral_norm(layer, options<nn::utils::SpectralNormOptions>(c));
  read_state(c, layer);
  layer.train(c.get("training", true));
  return layer(c.input());
}

template <class Layer, class Options = nn::ConvOptions>
Tensor convolution(Call& c) {
  return run(c, Layer(c.get<int64_t>("in_channels"), c.get<int64_t>("out_channels"), c.get<IntOrList>("kernel_size"),
                      options<Options>(c)));
}

template <int Rank>
Tensor instance_norm_layer(Call& c) {
  return run(c, nn::InstanceNorm<Rank>(c.get<int64_t>("num_features"), options<nn::InstanceNormOptions>(c)));
}

Tensor bags(Call& c) {
  nn::EmbeddingBag layer(c.get<int64_t>("num_embeddings"), c.get<int64_t>("embedding_dim"),
                         options<nn::EmbeddingBagOptions>(c));
  read_state(c, layer);
  return layer(c.input(), c.optional("offsets"), c.optional("per_sample_weights"));
}

Results normal_facts(Call& c) {
  const distributions::Normal p(c.tensor("loc"), c.tensor("scale"));
  const distributions::Normal q(c.tensor("other_loc"), c.tensor("other_scale"));
  const Tensor value = c.tensor("target");
  return {p.log_prob(value), p.entropy(), kl_divergence(p, q), p.variance(), p.cdf(value), p.icdf(value.sigmoid())};
}

template <class Distribution>
Results discrete_facts(Call& c) {
  const Distribution p({c.optional("probs"), c.optional("logits")});
  const Distribution q({c.optional("other_probs"), c.optional("other_logits")});
  return {p.log_prob(c.tensor("target")), p.entropy(), kl_divergence(p, q), p.probs(), p.logits()};
}

const Table kTable{
    {"Bernoulli", discrete_facts<distributions::Bernoulli>},
    {"Categorical", discrete_facts<distributions::Categorical>},
    {"Conv1d", convolution<nn::Conv1d>},
    {"Conv2d", convolution<nn::Conv2d>},
    {"Conv3d", convolution<nn::Conv3d>},
    {"ConvTranspose2d", convolution<nn::ConvTranspose2d, nn::ConvTransposeOptions>},
    {"EmbeddingBag", bags},
    {"InstanceNorm1d", instance_norm_layer<1>},
    {"InstanceNorm2d", instance_norm_layer<2>},
    {"InstanceNorm3d", instance_norm_layer<3>},
    {"Linear",
     [](Call& c) { return run(c, nn::Linear(c.get<int64_t>("in_features"), c.get<int64_t>("out_features"))); }},
    {"Normal", normal_facts},
    {"RMSNorm",
     [](Call& c) { return run(c, nn::RMSNorm(c.get<IntOrList>("normalized_shape"), options<nn::RMSNormOptions>(c))); }},
};

}  // namespace
}  // namespace kiln::parity
