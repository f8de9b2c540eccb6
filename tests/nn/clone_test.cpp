// Deep copies of modules, and their averages.

#include <gmock/gmock.h>
#include <kiln/kiln.h>

#include "expect_error.h"
#include "scratch_folder.h"

namespace kiln {
namespace {

/// It does not say how it is constructed.
struct Block : nn::Module {
  nn::Linear& linear = add("linear", nn::Linear(3, 3));
  nn::Dropout& drop = add("drop", nn::Dropout(0.5));
  Tensor forward(Tensor x) override { return drop(linear(std::move(x))); }
};

struct Net : nn::Module {
  explicit Net(int64_t classes) : head(add("head", nn::Linear(3, classes))) { cloneable<Net>(classes); }
  Tensor forward(Tensor x) override { return head(blocks(std::move(x)) * gain); }

  nn::Sequential& blocks = add("blocks", nn::Sequential{Block(), Block()});
  Tensor gain = add_parameter("gain", randn({3}));
  Tensor& count = add_buffer("count", zeros({}, {.dtype = DType::Int64}));
  nn::Linear& head;
};

void expect_equal_and_apart(nn::Module& copy, nn::Module& source, const Tensor& input) {
  const StateDict copied = copy.state_dict();
  ASSERT_EQ(copied.size(), source.state_dict().size());
  const auto result_of = [&](nn::Module& module) {
    manual_seed(7);
    return module(input).clone();
  };
  const Tensor expected = result_of(source);
  EXPECT_TRUE(equal(result_of(copy), expected));
  for (const auto& [name, tensor] : source.state_dict()) EXPECT_TRUE(equal(copied.at(name), tensor)) << name;
  for (const auto& [name, tensor] : source.state_dict()) tensor.fill_(1);
  EXPECT_TRUE(equal(result_of(copy), expected));
}

TEST(Clone, CopiesValuesModesAndFlagsButNoGradients) {
  Net net(2);
  net.blocks[1].eval();
  net.head.requires_grad_(false);
  net.count.fill_(5);
  net.to(DType::Float64);
  net.set_shape_limit(1);
  const Tensor x = randn({4, 3}).to(DType::Float64);
  sum(net(x)).backward();
  const uint64_t position = default_generator().position();
  Net copy = nn::clone(net);
  EXPECT_EQ(default_generator().position(), position);
  EXPECT_TRUE(copy.blocks.at<Block>(0).drop.is_training());
  EXPECT_FALSE(copy.blocks.at<Block>(1).drop.is_training());
  EXPECT_FALSE(copy.head.weight.requires_grad());
  EXPECT_TRUE(copy.gain.requires_grad());
  EXPECT_FALSE(copy.gain.grad().defined());
  expect_equal_and_apart(copy, net, x);
  EXPECT_EQ(copy.shapes_held(), 1);
}

TEST(Clone, KnowsEveryLayerOfKilns) {
  using namespace nn;
  Sequential images{Conv2d(2, 8, 3, {.padding = 1, .padding_mode = "circular"}),
                    BatchNorm2d(8),
                    InstanceNorm2d(8, {.affine = true}),
                    GroupNorm(2, 8),
                    LocalResponseNorm(3),
                    PReLU(8),
                    PixelShuffle(2),
                    PixelUnshuffle(2),
                    GLU(1),
                    ConvTranspose2d(4, 2, 2),
                    Upsample({.scale_factor = 2}),
                    ZeroPad2d(1),
                    ConstantPad2d(1, 2),
                    ReflectionPad2d(1),
                    ReplicationPad2d(1),
                    CircularPad2d(1),
                    MaxPool2d(2),
                    AvgPool2d(2, {.stride = 1}),
                    AdaptiveMaxPool2d(5),
                    AdaptiveAvgPool2d(3),
                    Dropout2d(0.1),
                    Flatten(),
                    LayerNorm(18),
                    RMSNorm(18),
                    Unflatten(1, {2, 9}),
                    Identity(),
                    LeakyReLU({0.3}),
                    ELU(),
                    CELU({2}),
                    SELU(),
                    GELU(),
                    SiLU(),
                    Mish(),
                    Hardtanh({-2, 2}),
                    Hardswish(),
                    LogSoftmax(1),
                    LogSigmoid(),
                    Softsign(),
                    Softplus(),
                    ReLU(),
                    ReLU6(),
                    Tanh(),
                    Sigmoid(),
                    Hardsigmoid(),
                    Softmax(2),
                    Lambda([](const Tensor& x) { return x * 2; })};
  Sequential copy = nn::clone(images);
  expect_equal_and_apart(copy, images, randn({3, 2, 4, 4}));
  ModuleList tables{Embedding(5, 2), EmbeddingBag(5, 2, {.mode = "max"})};
  for (Module& table : tables) expect_equal_and_apart(*nn::clone(table), table, randint(5, {3, 4}));

  const Tensor weight = tensor({1.0, 2.0});
  const CrossEntropyLoss criterion({.weight = weight, .reduction = "sum"});
  const CrossEntropyLoss other = nn::clone(criterion);
  weight.zero_();
  EXPECT_FLOAT_EQ(other(zeros({1, 2}), tensor({1})).item(), 2 * std::numbers::ln2);
  EXPECT_FLOAT_EQ(nn::clone(MarginRankingLoss({.margin = 3}))(ones({1}), zeros({1}), ones({1})).item(), 2);
}

TEST(Clone, KeepsWhatIsShared) {
  const auto twice = std::make_shared<nn::Linear>(3, 3);
  nn::Sequential model{nn::Linear(3, 3)};
  model.push_back(twice);
  model.push_back(twice);
  twice->weight = model.at<nn::Linear>(0).weight;
  nn::Sequential copy = nn::clone(model);
  EXPECT_EQ(&copy[1], &copy[2]);
  EXPECT_TRUE(copy.at<nn::Linear>(0).weight.is_same(copy.at<nn::Linear>(1).weight));
  EXPECT_EQ(copy.parameters().size(), 3);
  expect_equal_and_apart(copy, model, randn({2, 3}));
}

TEST(Clone, FollowsChangesSinceTheConstruction) {
  Net net(2);
  net.head = nn::Linear(3, 7, {.bias = false});
  net.blocks.at<Block>(0).drop = nn::Dropout(0.9);
  net.blocks.replace(1, nn::Dropout(0.2));
  net.blocks.push_back(nn::Linear(3, 3));
  net.add_buffer("later", ones({2}));
  const Net first = nn::clone(net);
  const auto second = nn::clone(static_cast<const nn::Module&>(first));
  EXPECT_EQ(dynamic_cast<Net&>(*second).head.weight.shape(), Shape({7, 3}));
  expect_equal_and_apart(*second, net, randn({50, 3}));
}

TEST(Clone, CopiesAQuantizedModel) {
  nn::Sequential model{nn::Linear(8, 4)};
  const Tensor x = randn({5, 8});
  nn::quantize(model, {x});
  nn::Sequential copy = nn::clone(model);
  EXPECT_TRUE(copy.at<nn::Linear>(0).is_quantized());
  expect_equal_and_apart(copy, model, x);
}

TEST(Clone, HasItsConstructorsHooksAndTheLaterOnes) {
  struct Counting : nn::Module {
    Counting() {
      cloneable<Counting>();
      handle = register_forward_pre_hook([this](nn::Module&, const Tensor&) { ++calls; });
    }
    Tensor forward(Tensor x) override { return x; }
    RemovableHandle handle;
    int calls = 0;
  };
  Counting source;
  const auto doubling = source.register_forward_hook([](nn::Module&, const Tensor&, const Tensor& y) { return y * 2; });
  const auto copy = nn::clone(static_cast<nn::Module&>(source));
  doubling.remove();
  EXPECT_EQ((*copy)(ones({})).item(), 2);
  EXPECT_EQ(dynamic_cast<Counting&>(*copy).calls, 1);
  EXPECT_EQ(source.calls, 0);

  source.handle.remove();
  Counting without = nn::clone(source);
  EXPECT_EQ(without(ones({})).item(), 1);
  EXPECT_EQ(without.calls, 0);
}

TEST(Clone, TakesANewModuleForATypeThatDoesNotSayHowItIsMade) {
  Block source;
  EXPECT_ERROR("Call `cloneable<Block>(its arguments)` in its constructor", nn::clone(source));
  EXPECT_ERROR("how to construct a Block", nn::clone(nn::Sequential{Block()}));
  Block blank;
  nn::clone_into(blank, source);
  expect_equal_and_apart(blank, source, randn({4, 3}));
}

TEST(Clone, RefusesWhatWouldNotBeACopy) {
  struct Derived : nn::Linear {
    Derived() : Linear(2, 2) {}
  };
  EXPECT_ERROR("how to construct a Derived", nn::clone(Derived()));
  EXPECT_ERROR("the module is a Derived", nn::clone<nn::Linear>(Derived()));
  Net net(2);
  Net other(3);
  EXPECT_ERROR("\"head.weight\" has shape [2, 3], but [3, 3] in the new module", nn::clone_into(other, net));
  EXPECT_ERROR("is part of the original", nn::clone_into(net, net));
  EXPECT_ERROR("in place of the original's Net, the new module has a Linear", nn::clone_into(other.head, net));
  Net longer(2);
  longer.blocks.push_back(Block());
  EXPECT_ERROR("the new Sequential \"blocks\" has other layers", nn::clone_into(longer, net));
  net.head.bias = net.head.bias * 2;
  EXPECT_ERROR("\"head.bias\" is worked out from other tensors", nn::clone(net));
}

TEST(Clone, NeverSharesAConstructorsArguments) {
  struct Table : nn::Module {
    explicit Table(const Tensor& values) : rows(add_parameter("rows", values)) { cloneable<Table>(values); }
    explicit Table(const Tensor* values) : rows(add_parameter("rows", *values)) { cloneable<Table>(values); }
    Tensor forward(Tensor x) override { return x * rows; }
    Tensor rows;
  };
  const Tensor values = randn({3});
  EXPECT_ERROR("the original's own \"rows\"", nn::clone(Table(&values)));
  Table table(values);
  Table copy = nn::clone(table);
  expect_equal_and_apart(copy, table, randn({3}));
}

/// After updates with the gains 1, 2 and 6, and ten times those as the count.
std::pair<float, int64_t> averages(const nn::AveragedModelOptions& options) {
  const Net net(2);
  nn::AveragedModel average(net, options);
  for (const int value : {1, 2, 6}) {
    net.gain.detach().fill_(value);
    net.count.fill_(10 * value);
    average.update_parameters(net);
  }
  EXPECT_EQ(average.n_averaged.item<int64_t>(), 3);
  return {average.module.gain[0].item(), average.module.count.item<int64_t>()};
}

TEST(AveragedModel, AveragesAsPyTorchDoes) {
  using testing::FloatEq;
  using testing::Pair;
  EXPECT_THAT(averages({}), Pair(FloatEq(3), 60));
  EXPECT_THAT(averages({.decay = 0.75}), Pair(FloatEq(2.4375), 60));
  EXPECT_THAT(averages({.decay = 0.75, .use_buffers = true}), Pair(FloatEq(2.4375), 24));
  EXPECT_THAT(averages({.decay = 1}), Pair(FloatEq(1), 60));
}

TEST(AveragedModel, LeavesConstantBuffersAsTheyAre) {
  nn::Sequential model;
  const Tensor indices = model.add_buffer("indices", arange(200));
  const Tensor mask = model.add_buffer("mask", tensor({0.0F, -INFINITY}));
  nn::AveragedModel average(model, {.use_buffers = true});
  for (int i = 0; i < 20; ++i) average.update_parameters(model);
  EXPECT_TRUE(equal(average.module.buffers()[0], indices));
  EXPECT_TRUE(equal(average.module.buffers()[1], mask));
}

TEST(Clone, KeepsABufferThatIsNotSaved) {
  nn::Sequential model{nn::Sequential{nn::ReLU()}, nn::ReLU()};
  model.get_submodule("0.0").add_buffer("table", ones({2}), {.persistent = false});
  const nn::Sequential copy = nn::clone(model);
  EXPECT_THAT(copy.named_buffers(), testing::ElementsAre(testing::Key("0.0.table")));
  EXPECT_TRUE(copy.state_dict().empty());
}

TEST(Clone, FollowsAnActivationOfAnotherType) {
  nn::Sequential model{nn::Lambda(relu)};
  model.at<nn::Lambda>(0) = nn::Tanh();
  EXPECT_TRUE(equal(nn::clone(model)(ones({1})), tanh(ones({1}))));
}

TEST(AveragedModel, ResumesFromACheckpoint) {
  const ScratchFolder folder;
  nn::Linear model(3, 2);
  nn::AveragedModel first(model, {.decay = 0.9});
  first.update_parameters(model);
  EXPECT_THAT(first.state_dict(), testing::ElementsAre(testing::Key("module.bias"), testing::Key("module.weight"),
                                                       testing::Key("n_averaged")));
  Checkpoint().track("ema", first).save(folder.path("state"));
  model = nn::Linear(3, 2);
  nn::AveragedModel second(model, {.decay = 0.9});
  Checkpoint().track("ema", second).load(folder.path("state"));
  first.update_parameters(model);
  second.update_parameters(model);
  const Tensor x = randn({4, 3});
  EXPECT_TRUE(equal(first(x), second(x)));
  EXPECT_FALSE(allclose(first(x), model(x)));
}

TEST(AveragedModel, RefusesAnotherModelAndStaysAsItWas) {
  EXPECT_ERROR("decay must be from 0 to 1, but is 1.5", nn::AveragedModel(nn::Identity(), {.decay = 1.5}));
  nn::AveragedModel average(Net(2));
  const Tensor gain = average.module.gain.detach().clone();
  EXPECT_ERROR("the model has 2 parameters, but its average has 7", average.update_parameters(nn::Linear(3, 2)));
  EXPECT_ERROR("\"head.weight\" of shape [3, 3] where", average.update_parameters(Net(3)));
  EXPECT_TRUE(equal(average.module.gain, gain));
  EXPECT_EQ(average.n_averaged.item<int64_t>(), 0);
}

}  // namespace
}  // namespace kiln
