#include <kiln/nn.h>
#include <kiln/ops.h>

#include "expect_error.h"

namespace kiln {
namespace {

using ::testing::ElementsAre;
using ::testing::Key;

struct Classifier : nn::Module {
  nn::Sequential& features =
      add("features", nn::Sequential{nn::Conv2d(1, 16, 3), nn::BatchNorm2d(16), nn::MaxPool2d(2)});
  nn::Linear& fc = add("fc", nn::Linear(64, 100, {.bias = false}));

  Tensor forward(Tensor x) override { return fc(features(std::move(x)).flatten(1)); }
};

TEST(Replacing, AssignsANewHeadToAFrozenModel) {
  Classifier model;
  model.requires_grad_(false);
  const Tensor old_weight = model.fc.weight;
  model.fc = nn::Linear(64, 3);
  EXPECT_EQ(old_weight.shape(), Shape({100, 64}));
  EXPECT_EQ(model.state_dict().at("fc.bias").shape(), Shape{3});
  EXPECT_TRUE(model.parameters().back().is_same(model.fc.bias));

  sum(model(randn({2, 1, 6, 6}))).backward();
  for (const auto& [name, parameter] : model.named_parameters()) {
    EXPECT_EQ(parameter.grad().defined(), name.starts_with("fc.")) << name;
  }
}

TEST(Replacing, TakesTheOptionsAndReachesIntoContainers) {
  Classifier model;
  model.features.at<nn::Conv2d>(0) = nn::Conv2d(3, 16, 3, {.padding = 1});
  model.features.replace(-2, nn::GroupNorm(2, 16)) = nn::GroupNorm(4, 16, {.affine = false});
  EXPECT_EQ(model(ones({2, 3, 4, 4})).shape(), Shape({2, 100}));
  EXPECT_THAT(model.named_parameters(),
              ElementsAre(Key("features.0.weight"), Key("features.0.bias"), Key("fc.weight")));

  model.features = nn::Sequential{nn::Identity(), nn::Sequential{nn::ReLU(), nn::Tanh(), nn::Flatten()}};
  model.features = std::move(model.features.at<nn::Sequential>(1));
  EXPECT_EQ(model.features.size(), 3);
}

TEST(Containers, NameAndFindTheirChildren) {
  nn::ModuleList list{nn::Linear(2, 3), nn::Linear(3, 4, {.bias = false})};
  Tensor x = ones({2});
  for (nn::Module& layer : list) x = layer(x);
  EXPECT_EQ(x.shape(), Shape{4});
  EXPECT_THAT(list.named_parameters(), ElementsAre(Key("0.weight"), Key("0.bias"), Key("1.weight")));
  EXPECT_ERROR("ModuleList: it was called with one tensor", list(x));
  EXPECT_ERROR("ModuleList: index 2 is out of range", list.replace(2, nn::ReLU()));

  nn::ModuleDict heads;
  heads.add("size", nn::Linear(4, 1));
  heads.add("colour", nn::ReLU());
  heads.replace("size", nn::PReLU());
  EXPECT_THAT(heads.keys(), ElementsAre("size", "colour"));
  EXPECT_THAT(heads.named_parameters(), ElementsAre(Key("size.weight")));
  EXPECT_TRUE(heads.contains("colour") && !heads.contains("shape"));
  EXPECT_EQ(heads["size"](tensor(-4.0)).item(), -1);
  EXPECT_ERROR("ModuleDict: there is no layer \"shape\"", heads["shape"]);
  EXPECT_ERROR("layer size is not of the type that was asked for, but a PReLU", heads.at<nn::Linear>("size"));
}

TEST(Summary, ListsTheModulesAndChangesNothing) {
  Classifier model;
  model.features[0].requires_grad_(false);
  model.fc.eval();
  EXPECT_EQ(nn::summary(model, ones({2, 1, 6, 6})),
            "Module      Type         Output         Parameters  Trainable\n"
            "(all)       Classifier   [2, 100]            6,592      6,432\n"
            "features    Sequential   [2, 16, 2, 2]         192         32\n"
            "features.0  Conv2d       [2, 16, 4, 4]         160          0\n"
            "features.1  BatchNorm2d  [2, 16, 4, 4]          32         32\n"
            "features.2  MaxPool2d    [2, 16, 2, 2]           0          0\n"
            "fc          Linear       [2, 100]            6,400      6,400\n");
  EXPECT_EQ(nn::summary(model.fc),
            "Module  Type    Parameters  Trainable\n"
            "(all)   Linear       6,400      6,400\n");
  EXPECT_THROW(nn::summary(model, ones({2})), Error);
  EXPECT_TRUE(model.features[1].is_training());
  EXPECT_FALSE(model.fc.is_training());
  EXPECT_EQ(model.features.at<nn::BatchNorm2d>(1).num_batches_tracked.item<int64_t>(), 0);
}

}  // namespace
}  // namespace kiln
