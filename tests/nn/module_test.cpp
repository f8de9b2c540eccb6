#include <kiln/kiln.h>

#include <thread>

#include "expect_error.h"

namespace kiln {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Key;

struct Block : nn::Module {
  nn::Conv2d& conv = add("conv", nn::Conv2d(2, 2, 3, {.padding = 1, .bias = false}));
  nn::BatchNorm2d& norm = add("norm", nn::BatchNorm2d(2));
  Tensor& gain = add_parameter("gain", ones({2, 1, 1}));
  Tensor& offset = add_buffer("offset", zeros({1}));

  Tensor forward(Tensor x) override { return relu(norm(conv(std::move(x))) * gain) + offset; }
};

struct Siamese : nn::Module {
  nn::Linear& encode = add("encode", nn::Linear(3, 2));

  Tensor operator()(Tensor a, Tensor b) {
    const CallScope scope(*this, {&a, &b});
    return encode(std::move(a)) - encode(std::move(b));
  }
};

nn::Sequential two_layers() { return nn::Sequential{nn::Linear(3, 4), nn::ReLU(), nn::Linear(4, 2)}; }

TEST(Module, NamesItsStateAsPyTorchDoes) {
  nn::Sequential model{nn::Identity(), Block()};
  EXPECT_THAT(model.named_parameters(),
              ElementsAre(Key("1.gain"), Key("1.conv.weight"), Key("1.norm.weight"), Key("1.norm.bias")));
  EXPECT_THAT(model.named_buffers(), ElementsAre(Key("1.offset"), Key("1.norm.running_mean"), Key("1.norm.running_var"),
                                                 Key("1.norm.num_batches_tracked")));
  EXPECT_THAT(model.named_modules(), ElementsAre(Key(""), Key("0"), Key("1"), Key("1.conv"), Key("1.norm")));
  EXPECT_THAT(model.children(), ElementsAre(&model[0], &model[-1]));
  const StateDict state = model.state_dict();
  EXPECT_EQ(state.size(), 8);
  EXPECT_FALSE(state.at("1.gain").requires_grad());
  EXPECT_EQ(state.at("1.norm.num_batches_tracked").dtype(), DType::Int64);
  EXPECT_EQ(state.at("1.norm.num_batches_tracked").shape(), Shape());
}

TEST(Module, ReferencesSurviveAMove) {
  Block block;
  const nn::Conv2d* conv = &block.conv;
  nn::Sequential model{std::move(block)};
  EXPECT_EQ(&model.at<Block>(0).conv, conv);
  sum(model(randn({2, 2, 4, 4}))).backward();
  EXPECT_TRUE(conv->weight.grad().defined());
  model.zero_grad();
  EXPECT_FALSE(conv->weight.grad().defined());
}

TEST(Module, CountsWhatIsSharedOnce) {
  const auto shared = std::make_shared<nn::Linear>(2, 2);
  nn::Sequential model;
  model.push_back(shared);
  model.push_back(shared);
  model.push_back(nn::Linear(2, 2)).weight = shared->weight;
  EXPECT_THAT(model.named_parameters(), ElementsAre(Key("0.weight"), Key("0.bias"), Key("2.bias")));
  EXPECT_EQ(model.children().size(), 2);
  EXPECT_EQ(model.modules().size(), 3);
  EXPECT_EQ(model.state_dict().size(), 6);
  const Tensor x = randn({1, 2});
  EXPECT_TRUE(allclose(model(x), model[2]((*shared)((*shared)(x)))));
}

TEST(Module, ModeFreezingAndTypeReachTheChildren) {
  Block block;
  block.eval();
  EXPECT_FALSE(block.norm.is_training());
  block.train();
  EXPECT_TRUE(block.norm.is_training());

  block.conv.requires_grad_(false);
  sum(block(randn({2, 2, 3, 3}))).backward();
  EXPECT_FALSE(block.conv.weight.grad().defined());

  const Tensor handle = block.gain;
  block.to(DType::Float64);
  EXPECT_EQ(handle.dtype(), DType::Float64);
  EXPECT_EQ(handle.grad().dtype(), DType::Float64);
  EXPECT_TRUE(handle.requires_grad());
  EXPECT_FALSE(block.conv.weight.requires_grad());
  EXPECT_EQ(block.norm.num_batches_tracked.dtype(), DType::Int64);
  EXPECT_EQ(block(randn({2, 2, 3, 3}, {.dtype = DType::Float64})).dtype(), DType::Float64);
}

TEST(Module, LoadsAllOrNothingUnlessToldOtherwise) {
  nn::Sequential model = two_layers();
  nn::Sequential other = two_layers();
  const Tensor x = randn({2, 3});
  const Tensor before = model(x).clone();

  StateDict state = other.state_dict();
  state.erase("0.bias");
  state["extra"] = ones({1});
  state["2.weight"] = ones({4, 2});
  EXPECT_THAT([&] { model.load_state_dict(state); },
              ::testing::ThrowsMessage<Error>(AllOf(HasSubstr("missing: 0.bias"), HasSubstr("unexpected: extra"),
                                                    HasSubstr("2.weight is [4, 2] but must be [2, 4]"))));
  EXPECT_TRUE(equal(model(x), before));

  const nn::IncompatibleKeys keys = model.load_state_dict(state, {.strict = false});
  EXPECT_THAT(keys.missing_keys, ElementsAre("0.bias"));
  EXPECT_THAT(keys.unexpected_keys, ElementsAre("extra"));
  EXPECT_THAT(keys.mismatched_keys, ElementsAre("2.weight"));
  EXPECT_TRUE(equal(model.at<nn::Linear>(0).weight, state["0.weight"]));

  model.load_state_dict(other.state_dict());
  EXPECT_TRUE(equal(model(x), other(x)));
}

TEST(Module, LoadsFromTensorsOverItsOwnMemory) {
  nn::Sequential model{nn::Linear(4, 4), nn::Linear(4, 4)};
  StateDict state = model.state_dict();
  const Tensor first = state.at("0.weight");
  const Tensor second = state.at("1.weight");
  const Tensor swapped = stack({second.detach(), first.detach()});
  state["0.weight"] = from_blob(second.mutable_data().data(), {4, 4});
  state["1.weight"] = from_blob(first.mutable_data().data(), {4, 4});
  model.load_state_dict(state);
  EXPECT_TRUE(equal(stack({first, second}), swapped));
}

TEST(Module, LoadsWeightsWithoutTheBatchCounter) {
  Block block;
  block(randn({2, 2, 3, 3}));
  StateDict state = Block().state_dict();
  state.erase("norm.num_batches_tracked");
  EXPECT_TRUE(block.load_state_dict(state).missing_keys.empty());
  EXPECT_TRUE(equal(block.conv.weight, state["conv.weight"]));
  EXPECT_EQ(block.norm.num_batches_tracked.item(), 1);
}

TEST(Module, RefusesToLoadIntoAnExpandedTensor) {
  nn::Identity module;
  const Tensor first = module.add_buffer("first", zeros({1}));
  module.add_buffer("second", zeros({1}).expand({3}));
  EXPECT_ERROR("\"second\" is expanded", module.load_state_dict({{"first", ones({1})}, {"second", arange(3.0)}}));
  EXPECT_EQ(first.item(), 0);
}

TEST(Module, LoadsItsOwnTensorsInAnotherOrder) {
  nn::BatchNorm1d norm(1);
  StateDict state = norm.state_dict();
  std::swap(state["weight"], state["bias"]);
  norm.load_state_dict(state);
  EXPECT_EQ(norm.weight.item(), 0);
  EXPECT_EQ(norm.bias.item(), 1);
}

TEST(Module, TheOutermostShapeLimitCounts) {
  nn::Sequential model = two_layers();
  model.set_shape_limit(2);
  model[0].set_shape_limit(1);
  for (const int64_t rows : {1, 2, 3, 2}) model(ones({rows, 3}));
  EXPECT_EQ(model.shapes_held(), 2);
  EXPECT_EQ(model[0].shapes_held(), 0);

  EXPECT_THROW(model(ones({1, 7})), Error);
  model[0](ones({5, 3}));
  EXPECT_EQ(model[0].shapes_held(), 1);
  model.set_shape_limit(cache::kUnbounded);
  EXPECT_EQ(model.shapes_held(), 0);
}

TEST(Module, MayTakeOtherArguments) {
  Siamese model;
  model.set_shape_limit(4);
  EXPECT_TRUE(equal(model(ones({2, 3}), ones({2, 3})), zeros({2, 2})));
  model(ones({2, 3}), ones({1, 3}));
  EXPECT_EQ(model.shapes_held(), 2);
  EXPECT_ERROR("does not override", model.forward(ones({2, 3})));
}

TEST(Module, ServesManyThreadsInEvalMode) {
  Block model;
  model.eval();
  model.set_shape_limit(1);
  std::vector<Tensor> inputs;
  for (int64_t side = 3; side < 7; ++side) inputs.push_back(randn({1, 2, side, side}));
  std::vector<Tensor> outputs(inputs.size());
  std::vector<std::jthread> threads;
  threads.reserve(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    threads.emplace_back([&, i] {
      const NoGradGuard no_grad;
      for (int round = 0; round < 3; ++round) outputs[i] = model(inputs[i]).clone();
    });
  }
  threads.clear();
  for (size_t i = 0; i < inputs.size(); ++i) EXPECT_TRUE(allclose(outputs[i], model(inputs[i]), {.atol = 1e-5}));
}

TEST(Sequential, JoinsAndPassesOnTheLastHandle) {
  nn::Sequential model = two_layers() + nn::Sequential{nn::Tanh(), nn::Linear(2, 1)};
  EXPECT_EQ(model.size(), 5);
  EXPECT_TRUE(model.state_dict().contains("4.weight"));

  const auto owner = std::make_shared<float>();
  nn::Sequential outer{nn::Identity(), nn::Sequential(), nn::Lambda([&](Tensor x) {
                         x = Tensor();
                         return tensor(owner.use_count());
                       })};
  Tensor input = from_blob(owner.get(), {1}, {.owner = owner});
  EXPECT_EQ(outer(std::move(input)).item<int64_t>(), 1);
}

TEST(Module, RefusesMistakes) {
  Block block;
  EXPECT_ERROR("\"conv\" was added twice", block.add_buffer("conv", ones({1})));
  EXPECT_ERROR("hold a dot", block.add("a.b", nn::ReLU()));
  EXPECT_ERROR("null pointer", block.add("none", std::shared_ptr<nn::Module>()));
  EXPECT_ERROR("floating-point", block.add_parameter("count", arange(3)));
  EXPECT_ERROR("floating-point", block.to(DType::Int64));
  EXPECT_ERROR("at least 1 shape", block.set_shape_limit(0));
  EXPECT_ERROR("index 3 is out of range for 3 layers", two_layers()[3]);
  EXPECT_ERROR("layer 1 is not of the type", two_layers().at<nn::Linear>(1));
  const auto loop = std::make_shared<nn::Sequential>();
  EXPECT_ERROR("its own parent", loop->push_back(loop));
}

TEST(Module, AnAssignedModuleBringsItsOwnNames) {
  nn::ModuleDict heads;
  heads.add("old", nn::ReLU());
  heads.add_buffer("count", zeros({1}));
  nn::ModuleDict others;
  others.add("first", nn::Tanh());
  const nn::Module& second = others.add("second", nn::ReLU());
  heads = std::move(others);
  EXPECT_EQ(&heads["second"], &second);
  EXPECT_ERROR("there is no layer \"old\"", heads["old"]);
  EXPECT_ERROR("\"first\" was added twice", heads.add_buffer("first", zeros({1})));
  heads.add("count", nn::ReLU());
  EXPECT_THAT(heads.keys(), ElementsAre("first", "second", "count"));
}

TEST(Module, ListsASharedSubtreeOnceHoweverManyPathsLeadToIt) {
  auto level = std::make_shared<nn::Sequential>();
  for (int depth = 0; depth < 60; ++depth) {
    const auto below = std::exchange(level, std::make_shared<nn::Sequential>());
    level->push_back(below);
    level->push_back(below);
  }
  EXPECT_EQ(level->modules().size(), 61);
  EXPECT_EQ(level->named_modules()[3].first, "0.0.0");
}

}  // namespace
}  // namespace kiln
