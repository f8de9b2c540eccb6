#include <kiln/kiln.h>

#include "expect_error.h"
#include "residual_network.h"
#include "scratch_folder.h"

namespace kiln {
namespace {

double relative_error(const Tensor& actual, const Tensor& expected) {
  return norm(actual - expected).item() / norm(expected).item();
}

class Quantize : public testing::Test {
 protected:
  Quantize() { model.eval(); }

  NoGradGuard no_grad;
  ResidualNetwork model;
  Tensor x = randn({8, 3, 16, 16});
  ScratchFolder folder;
};

TEST_F(Quantize, StaysCloseToFloat32OnEveryPath) {
  const Tensor other = randn({3, 3, 12, 20});
  const Tensor expected = model(x).clone();
  const Tensor expected_other = model(other).clone();
  nn::quantize(model, {x, other});
  EXPECT_EQ(model.wide.weight.dtype(), DType::Int8);
  EXPECT_EQ(model.wide.weight_scale.shape(), Shape({32}));
  for (const bool onednn : {false, true}) {
    for (const bool fusion : {false, true}) {
      set_onednn_enabled(onednn);
      set_fusion_enabled(fusion);
      EXPECT_LT(relative_error(model(x), expected), 0.04) << onednn << fusion;
      EXPECT_LT(relative_error(model(other), expected_other), 0.04) << onednn << fusion;
    }
  }
}

// Without VNNI, two neighbouring products of 255 and 127 overflow 16 bits.
TEST_F(Quantize, TheLargestProductsDoNotSaturate) {
  nn::Conv2d convolution(64, 16, 3, {.bias = false});
  nn::Linear linear(64, 16, {.bias = false});
  const std::pair<nn::Quantizable*, Tensor> layers[] = {{&convolution, ones({1, 64, 5, 5})}, {&linear, ones({3, 64})}};
  for (const auto& [layer, input] : layers) {
    layer->weight.fill_(1).slice(0, 0, 8).fill_(-1);
    const Tensor expected = (*layer)(input).clone();
    nn::quantize(*layer, {input});
    EXPECT_LT(relative_error((*layer)(input), expected), 0.01);
  }
}

TEST_F(Quantize, EachChannelHasItsOwnScale) {
  nn::Conv1d layer(8, 2, 3, {.padding = 2, .dilation = 2, .groups = 2, .bias = false});
  layer.weight[1] *= 1e-4;
  const Tensor input = randn({4, 8, 30});
  const Tensor expected = layer(input).clone();
  nn::quantize(layer, {input});
  EXPECT_LT(relative_error(layer(input).select(1, 1), expected.select(1, 1)), 0.03);
}

TEST_F(Quantize, ActivationsStayInt8BetweenLayers) {
  nn::Sequential layers{nn::Conv2d(3, 16, 3),  nn::BatchNorm2d(16), nn::ReLU(),          nn::MaxPool2d(2),
                        nn::Conv2d(16, 16, 3), nn::ReLU(),          nn::Conv2d(16, 4, 1)};
  nn::quantize(layers, {x});
  layers(x).materialize();
  profiler::start();
  layers(x).materialize();
  profiler::stop();
  profiler::write_trace(folder.path("trace"));
  const std::string trace = folder.read("trace");
  EXPECT_THAT(trace, testing::HasSubstr("\"quantize\""));
  EXPECT_EQ(trace.find("quantize\""), trace.rfind("quantize\"")) << profiler::table();
}

TEST_F(Quantize, SavesAndLoads) {
  nn::quantize(model, {x}, {.exclude = {"head"}});
  save(model.state_dict(), folder.path("int8"));
  ResidualNetwork served(1);
  EXPECT_ERROR("int8", served.load_state_dict(load(folder.path("int8"))));
  nn::load_quantized(served, load(folder.path("int8")));
  EXPECT_TRUE(served.hidden.is_quantized());
  EXPECT_FALSE(served.head.is_quantized());
  EXPECT_TRUE(equal(served(x), model(x)));
}

TEST_F(Quantize, AFailureLeavesTheModelAsItWas) {
  const Tensor before = model(x).clone();
  EXPECT_ERROR("gave no input", nn::quantize(model, std::vector<Tensor>()));
  EXPECT_ERROR("no module \"tail\"", nn::quantize(model, {x}, {.exclude = {"tail"}}));
  EXPECT_ERROR("\"first\" got an input that is not finite", nn::quantize(model, {x / 0}));
  EXPECT_ERROR("no weight_scale", nn::load_quantized(model, model.state_dict()));
  ResidualNetwork other(1);
  nn::quantize(other, {x});
  EXPECT_ERROR("quantized already", nn::quantize(other, {x}));
  StateDict partial = other.state_dict();
  partial.erase("head.bias");
  EXPECT_ERROR("head.bias", nn::load_quantized(model, partial));
  EXPECT_TRUE(equal(model(x), before));
}

TEST_F(Quantize, RefusesToTrain) {
  nn::quantize(model, {x});
  const GradModeGuard grad_mode(true);
  EXPECT_ERROR("an int8 layer has no gradient", sum(model(x.requires_grad_())).backward());
}

TEST_F(Quantize, ALayerWithACoarseGridLeavesItsInputToOtherReaders) {
  struct SharedHead : nn::Module {
    nn::Linear& body = add("body", nn::Linear(8, 8));
    nn::Linear& head = add("head", nn::Linear(8, 8));

    Tensor forward(Tensor input) override {
      const Tensor features = body(input);
      const Tensor small = head(features);
      return features + 0 * (small + head(input * 500));
    }
  } shared;
  const Tensor input = randn({16, 8});
  const Tensor expected = shared(input).clone();
  nn::quantize(shared, {input});
  EXPECT_LT(relative_error(shared(input), expected), 0.04);
}

TEST_F(Quantize, AFileWithABadScaleChangesNothing) {
  nn::Linear saved(4, 2);
  nn::quantize(saved, {randn({3, 4})});
  StateDict state = saved.state_dict();
  state["input_scale"] = zeros({});
  nn::Linear layer(4, 2);
  EXPECT_ERROR("positive input_scale", nn::load_quantized(layer, state));
  for (const float bad : {NAN, INFINITY, -1.0F}) {
    state = saved.state_dict();
    state["weight_scale"] = tensor({1.0F, bad});
    EXPECT_ERROR("weight_scale holds a value that is negative or not finite", nn::load_quantized(layer, state));
  }
  EXPECT_EQ(layer.weight.dtype(), DType::Float32);
}

TEST_F(Quantize, AStateWithNaNAnywhereIsRefusedOnEveryPath) {
  nn::quantize(model, {x}, {.exclude = {"head"}});
  const Tensor before = model(x).clone();
  for (const auto& [name, values] : model.state_dict()) {
    if (values.dtype() == DType::Int8) continue;
    StateDict state = model.state_dict();
    state[name] = full_like(values, NAN, {.dtype = DType::Float32});
    ResidualNetwork fresh(1);
    EXPECT_THROW(nn::load_quantized(fresh, state), Error) << name;
    EXPECT_FALSE(fresh.hidden.is_quantized());
    EXPECT_THROW(model.load_state_dict({{name, state[name]}}, {.strict = false}), Error) << name;
  }
  EXPECT_TRUE(equal(model(x), before));

  nn::Linear layer(2, 2);
  layer.bias[1].fill_(NAN);
  EXPECT_ERROR("the bias of layer \"\" holds NaN", nn::quantize(layer, {ones({1, 2})}));
}

// Without VNNI the weights are halved, so there it takes twice as many.
TEST_F(Quantize, ALayerWhoseSumsCouldPass32BitsStaysInFloat32) {
  nn::Linear linear(67000, 1, {.bias = false});
  nn::Conv2d convolution(16000, 2, 3, {.bias = false});
  const std::pair<nn::Quantizable*, Tensor> layers[] = {{&linear, ones({1, 67000})},
                                                        {&convolution, ones({1, 16000, 3, 3})}};
  for (const auto& [layer, input] : layers) {
    layer->weight.fill_(1);
    nn::quantize(*layer, {input});
    EXPECT_FALSE(layer->is_quantized());
    nn::load_quantized(*layer, layer->state_dict());
    EXPECT_EQ(amin((*layer)(input)).item(), input.numel());
  }
}

TEST_F(Quantize, ALongLayerIsInt8ForAsLongAsItsWeightsAllow) {
  nn::Conv1d layer(70000, 2, 2, {.bias = false});
  layer.weight.zero_().select(1, 0).fill_(1);
  const Tensor input = ones({1, 70000, 2});
  nn::quantize(layer, {input});
  ASSERT_TRUE(layer.is_quantized());
  EXPECT_LT(relative_error(layer(input), full({1, 2, 1}, 2.0)), 0.01);
  layer.weight[1].fill_(-127);
  EXPECT_LT(relative_error(relu(layer(input)).flatten(), tensor({2.0, 0.0})), 0.01);
  EXPECT_NEAR(layer(input)[0][1].item(), -140000, 14);
}

}  // namespace
}  // namespace kiln
