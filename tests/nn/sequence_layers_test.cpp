// What the parity cases cannot show of recurrent layers and transformers.

#include <gmock/gmock.h>
#include <kiln/nn.h>
#include <kiln/ops.h>

#include "expect_error.h"

namespace kiln {
namespace {

using ::testing::ElementsAre;

std::vector<std::string> names_in(const nn::Module& module) {
  std::vector<std::string> names;
  for (const auto& [name, parameter] : module.named_parameters()) names.push_back(name);
  return names;
}

TEST(RecurrentLayers, HavePyTorchsParametersInItsOrderAndRange) {
  manual_seed(0);
  EXPECT_THAT(names_in(nn::GRU(2, 3)), ElementsAre("weight_ih_l0", "weight_hh_l0", "bias_ih_l0", "bias_hh_l0"));
  EXPECT_THAT(names_in(nn::LSTMCell(2, 3)), ElementsAre("weight_ih", "weight_hh", "bias_ih", "bias_hh"));
  const nn::LSTM layer(20, 25, {.bias = false, .bidirectional = true, .proj_size = 10});
  EXPECT_THAT(names_in(layer), ElementsAre("weight_ih_l0", "weight_hh_l0", "weight_hr_l0", "weight_ih_l0_reverse",
                                           "weight_hh_l0_reverse", "weight_hr_l0_reverse"));
  for (const Tensor& parameter : layer.parameters()) EXPECT_NEAR(amax(abs(parameter)).item(), 0.195, 0.005);
  EXPECT_EQ(layer.parameter("weight_hr_l0").shape(), Shape({10, 25}));
  EXPECT_ERROR("LSTM: there is no parameter or buffer \"weight_ih_l1\"", layer.parameter("weight_ih_l1"));
}

TEST(RecurrentLayers, RefuseBadSizesAndOptions) {
  EXPECT_ERROR("GRU: input_size, hidden_size and num_layers must be at least 1", nn::GRU(3, 0));
  EXPECT_ERROR("but are 3, 4 and 0", nn::LSTM(3, 4, {.num_layers = 0}));
  EXPECT_ERROR("proj_size", nn::LSTM(3, 4, {.proj_size = 4}));
  EXPECT_ERROR("dropout", nn::RNN(3, 4, {.dropout = -0.1}));
  EXPECT_ERROR("RNNCell: nonlinearity must be", nn::RNNCell(3, 4, {.nonlinearity = "gelu"}));
  EXPECT_ERROR("LSTMCell: hidden_size must be at least 1, but is -1", nn::LSTMCell(3, -1));
  EXPECT_ERROR("LSTM", nn::LSTM(3, int64_t{1} << 62));
}

TEST(RecurrentLayers, DropOutBetweenLayersAndOnlyInTraining) {
  manual_seed(0);
  nn::GRU layer(3, 4, {.num_layers = 2, .dropout = 1});
  const Tensor x = randn({5, 2, 3});
  const auto weights = layer.all_weights();
  const auto [output, h_n] = layer(x);
  EXPECT_TRUE(allclose(output, gru(zeros({5, 2, 4}), {}, {weights[1]}).output));
  EXPECT_TRUE(allclose(h_n[0], gru(x, {}, {weights[0]}).h_n[0]));
  layer.eval();
  EXPECT_TRUE(allclose(layer(x).output, gru(x, {}, weights).output));
}

TEST(RecurrentLayers, GoOnFromTheirStateAndFitInContainers) {
  manual_seed(0);
  nn::Sequential model{nn::LSTM(3, 4), nn::Linear(4, 2)};
  auto& layer = model.at<nn::LSTM>(0);
  layer = nn::LSTM(3, 4, {.num_layers = 2});
  int calls = 0;
  layer.register_forward_hook([&](nn::Module&, const Tensor&, const Tensor&) { ++calls; });
  const Tensor x = randn({9, 2, 3});
  const auto [start, state] = layer(x.slice(0, 0, 4));
  const Tensor pieced = cat({start, layer(x.slice(0, 4), state).output});
  EXPECT_TRUE(allclose(model[1](pieced), model(x), {.atol = 1e-6}));
  EXPECT_EQ(calls, 3);
}

TEST(Transformers, AStackStartsWithEqualLayersThatAreItsOwn) {
  manual_seed(0);
  const nn::TransformerEncoderLayer layer(4, 2, {.dim_feedforward = 6, .dropout = 0});
  nn::TransformerEncoder encoder(layer, 2);
  EXPECT_EQ(encoder.norm(), nullptr);
  ASSERT_EQ(encoder.parameters().size(), 2 * layer.parameters().size());
  const Tensor& weight = encoder.layers.at<nn::TransformerEncoderLayer>(1).linear1.weight;
  EXPECT_TRUE(equal(weight, layer.linear1.weight));
  EXPECT_FALSE(weight.is_same(layer.linear1.weight));
  const Tensor x = randn({3, 2, 4});
  EXPECT_TRUE(equal(encoder(x), encoder.layers[0](encoder.layers[0](x))));
  EXPECT_TRUE(allclose(encoder(x, {.is_causal = true}),
                       encoder(x, {.mask = nn::Transformer::generate_square_subsequent_mask(3)}), {.atol = 1e-6}));
  EXPECT_ERROR("TransformerEncoder: num_layers must be at least 1, but is 0", nn::TransformerEncoder(layer, 0));
}

TEST(Transformers, TheWholeDrawsEachLayerAnewAndDropsOutInTraining) {
  manual_seed(0);
  nn::Transformer model(
      {.d_model = 4, .nhead = 2, .num_encoder_layers = 1, .num_decoder_layers = 2, .dim_feedforward = 6});
  const StateDict state = model.state_dict();
  EXPECT_FALSE(equal(state.at("decoder.layers.0.linear1.weight"), state.at("decoder.layers.1.linear1.weight")));
  EXPECT_EQ(names_in(model).back(), "decoder.norm.bias");
  const Tensor src = randn({5, 2, 4});
  const Tensor tgt = randn({3, 2, 4});
  EXPECT_FALSE(equal(model(src, tgt), model(src, tgt)));
  model.eval();
  EXPECT_TRUE(equal(model(src, tgt), nn::clone(model)(src, tgt)));
  EXPECT_ERROR("MultiheadAttention", model(src, randn({3, 1, 4})));
}

}  // namespace
}  // namespace kiln
