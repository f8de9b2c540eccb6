#include <gtest/gtest.h>
#include <kiln/kiln.h>

using namespace kiln;

namespace {

#include "recipes.inc"

TEST(Recipes, EarlyStoppingGoesBackToTheBestEpoch) {
  nn::Linear model(1, 1);
  const std::vector<double> losses{3, 4, 1, 2, NAN, 0};
  size_t epoch = 0;
  const double best = train_with_early_stopping(
      model, [&] { model.weight.detach().fill_(++epoch); }, [&] { return losses.at(epoch - 1); }, 2);
  EXPECT_EQ(best, 1);
  EXPECT_EQ(epoch, 5);
  EXPECT_EQ(model.weight.item(), 3);
}

TEST(Recipes, TheAverageLagsBehindTheWeights) {
  nn::Sequential model{nn::Linear(1, 1, {.bias = false})};
  const Tensor weight = model.parameters()[0];
  weight.detach().zero_();
  optim::SGD optimizer({weight}, {.lr = 0.25});
  data::DataLoader loader(data::TensorDataset(ones({1, 1}), ones({1, 1})), {});
  train_with_average(model, optimizer, loader, 2);  // The steps go to 0.5 and 0.75.
  EXPECT_NEAR(weight.item(), (0.99 * 0.5) + (0.01 * 0.75), 1e-6);
}

TEST(Recipes, MasksFollowTheirImages) {
  manual_seed(0);
  const Tensor labels = randint(1, 200, {16, 12, 12});
  int64_t padded = 0;
  for (auto [images, masks] : segmentation_loader(labels.unsqueeze(1).to(DType::UInt8), labels, 12)) {
    EXPECT_TRUE(equal(round(images.squeeze(1) * 255).to(DType::Int64), where(masks == 255, 0, masks)));
    padded += sum(masks == 255).item<int64_t>();
  }
  EXPECT_GT(padded, 0);
}

TEST(Recipes, ALinearCriticIsPenalizedByItsWeightsNorm) {
  nn::Linear critic(2, 1);
  critic.weight.detach().copy_(tensor({{3.0F, 4.0F}}));
  const Tensor penalty = gradient_penalty(critic, randn({5, 2}), randn({5, 2}));
  EXPECT_NEAR(penalty.item(), 16, 1e-4);
  penalty.backward();
  EXPECT_TRUE(allclose(critic.weight.grad(), tensor({{4.8F, 6.4F}})));
}

TEST(Recipes, AFrozenPartKeepsItsWeightsAndStatistics) {
  manual_seed(0);
  auto model = nn::load_exported(KILN_TESTS_DIR "/nn/exported/net.pt2");
  StateDict before = model.state_dict();
  for (auto& [name, values] : before) values = values.clone();
  optim::SGD optimizer(freeze(model, "body"), {.lr = 0.1});
  sum(model(randn({4, 3, 6, 6}))).backward();
  optimizer.step();
  for (const auto& [name, values] : model.state_dict())
    EXPECT_EQ(equal(values, before.at(name)), !name.starts_with("head.")) << name;
}

}  // namespace
