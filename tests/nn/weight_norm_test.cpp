#include <gmock/gmock.h>
#include <kiln/kiln.h>

#include <thread>

#include "expect_error.h"

namespace kiln {
namespace {

using namespace nn::utils;
using testing::ElementsAre;
using testing::Key;

TEST(WeightNorm, ReplacesTheWeightAndKeepsTheResult) {
  nn::Conv1d conv(2, 3, 2);
  const Tensor x = randn({4, 2, 5});
  const Tensor before = conv(x);
  EXPECT_THAT(weight_norm(conv).named_parameters(), ElementsAre(Key("bias"), Key("weight_g"), Key("weight_v")));
  EXPECT_EQ(conv.state_dict().at("weight_g").shape(), Shape({3, 1, 1}));
  EXPECT_TRUE(allclose(conv(x), before, {.atol = 1e-6}));

  optim::SGD optimizer(conv.parameters(), {.lr = 0.1});
  conv(x).square().mean().backward();
  optimizer.step();
  nn::Conv1d copy = nn::clone(conv);
  remove_weight_norm(conv);
  EXPECT_THAT(conv.named_parameters(), ElementsAre(Key("weight"), Key("bias")));
  EXPECT_TRUE(conv.weight.is_leaf() && conv.weight.requires_grad());
  EXPECT_LT(conv(x).square().mean().item(), before.square().mean().item());
  EXPECT_TRUE(equal(conv(x), copy(x)));
  EXPECT_TRUE(equal(nn::clone(conv)(x), copy(x)));
  EXPECT_THAT(spectral_norm(conv).named_buffers(), ElementsAre(Key("weight_v"), Key("weight_u")));
}

TEST(SpectralNorm, BringsTheLargestSingularValueToOne) {
  nn::Sequential model{spectral_norm(nn::Linear(2, 2, {.bias = false}), {.n_power_iterations = 20})};
  model.state_dict().at("0.weight_orig").copy_(tensor({{0, 4}, {1, 0}}));
  const Tensor first = model(eye(2));
  // A discriminator is called twice before its backward pass.
  (first + model(eye(2))).sum().backward();
  EXPECT_TRUE(allclose(first, tensor({{0.0, 0.25}, {1.0, 0.0}})));
  EXPECT_TRUE(allclose(model.parameters()[0].grad(), tensor({{0.5, -0.125}, {0.5, 0.5}})));
}

TEST(WeightNorm, WorksOnAnyParameterAndFromManyThreads) {
  nn::GRU gru = weight_norm(nn::GRU(2, 3), {.name = "weight_hh_l0"});
  gru.eval();
  const Tensor x = randn({5, 1, 2});
  const Tensor before = gru(x).output;
  gru.state_dict().at("weight_hh_l0_g") *= 2;
  const Tensor after = gru(x).output;
  EXPECT_FALSE(allclose(after, before));
  std::vector<std::jthread> threads(3);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (int i = 0; i < 20; ++i) EXPECT_TRUE(equal(gru(x).output, after));
    });
  }
}

TEST(WeightNorm, RefusesWhatItCannotDo) {
  nn::Linear layer(2, 2);
  EXPECT_ERROR("no floating-point parameter \"gain\"", weight_norm(layer, {.name = "gain"}));
  EXPECT_ERROR("weight_norm", weight_norm(layer, {.dim = 2}));
  EXPECT_ERROR("no such norm", remove_weight_norm(layer));
  weight_norm(layer);
  EXPECT_ERROR("undefined", layer.forward(ones({2})));
  nn::Linear critic = spectral_norm(nn::Linear(2, 2));
  autograd::checkpoint(critic, ones({2})).sum().backward();
  const Tensor first = autograd::checkpoint(critic, ones({2}));
  EXPECT_ERROR("changed in place", (first + critic(ones({2}))).sum().backward());
  EXPECT_ERROR("already", spectral_norm(layer));
  EXPECT_ERROR("no such norm", remove_spectral_norm(layer));
  EXPECT_ERROR("remove it first", nn::quantize(layer, {ones({1, 2})}));
}

}  // namespace
}  // namespace kiln
