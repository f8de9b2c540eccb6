#include <kiln/kiln.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "expect_error.h"

namespace kiln {
namespace {

namespace init = nn::init;

// Compares a layer with the operator that it stands for. An in-place layer must also return its own input.
#define EXPECT_COMPUTES(shape, layer, expression, ...)             \
  do {                                                             \
    auto m = layer;                                                \
    const Tensor x = 3 * randn(shape);                             \
    const Tensor input = x.clone();                                \
    const Tensor output = m(input);                                \
    EXPECT_TRUE(equal(output, expression)) << #layer;              \
    EXPECT_EQ(output.is_same(input), bool{__VA_ARGS__}) << #layer; \
  } while (false)

const Shape kLine{2, 4, 7};
const Shape kImage{2, 4, 7, 6};
const Shape kVolume{2, 4, 5, 6, 4};

TEST(Layers, CallTheirOperators) {
  EXPECT_COMPUTES(kLine, nn::Linear(7, 3), linear(x, m.weight, m.bias));
  EXPECT_COMPUTES(kLine, nn::Linear(7, 3, {.bias = false}), linear(x, m.weight));
  EXPECT_COMPUTES(kLine, nn::Conv1d(4, 2, 3, {.padding = "same"}), conv1d(x, m.weight, m.bias, {.padding = 1}));
  EXPECT_COMPUTES(kImage, nn::Conv2d(4, 6, {3, 2}, {.stride = 2, .padding = {1, 0}, .dilation = {1, 3}, .groups = 2}),
                  conv2d(x, m.weight, m.bias, {.stride = 2, .padding = {1, 0}, .dilation = {1, 3}, .groups = 2}));
  EXPECT_COMPUTES(kVolume, nn::Conv3d(4, 2, 2, {.bias = false}), conv3d(x, m.weight));
  EXPECT_COMPUTES(kLine, nn::ConvTranspose1d(4, 2, 3, {.dilation = 2}),
                  conv_transpose1d(x, m.weight, m.bias, {.dilation = 2}));
  EXPECT_COMPUTES(kImage, nn::ConvTranspose2d(4, 6, 3, {.stride = 3, .padding = 1, .output_padding = 2, .groups = 2}),
                  conv_transpose2d(x, m.weight, m.bias, {.stride = 3, .padding = 1, .output_padding = 2, .groups = 2}));
  EXPECT_COMPUTES(kVolume, nn::ConvTranspose3d(4, 2, 2, {.bias = false}), conv_transpose3d(x, m.weight));
  EXPECT_COMPUTES(kLine, nn::MaxPool1d(2), max_pool1d(x, 2));
  EXPECT_COMPUTES(kImage, nn::MaxPool2d(3, {.stride = 2}), max_pool2d(x, 3, {.stride = 2}));
  EXPECT_COMPUTES(kVolume, nn::MaxPool3d({1, 2, 2}), max_pool3d(x, {1, 2, 2}));
  EXPECT_COMPUTES(kLine, nn::AvgPool1d(2, {.ceil_mode = true}), avg_pool1d(x, 2, {.ceil_mode = true}));
  EXPECT_COMPUTES(kImage, nn::AvgPool2d(2), avg_pool2d(x, 2));
  EXPECT_COMPUTES(kVolume, nn::AvgPool3d(2), avg_pool3d(x, 2));
  EXPECT_COMPUTES(kLine, nn::AdaptiveAvgPool1d(3), adaptive_avg_pool1d(x, 3));
  EXPECT_COMPUTES(kImage, nn::AdaptiveAvgPool2d({2, 3}), adaptive_avg_pool2d(x, {2, 3}));
  EXPECT_COMPUTES(kVolume, nn::AdaptiveAvgPool3d(1), adaptive_avg_pool3d(x, 1));
  EXPECT_COMPUTES(kImage, nn::LocalResponseNorm(3, {.k = 2}), local_response_norm(x, 3, {.k = 2}));
  EXPECT_COMPUTES(kImage, nn::Flatten(), x.reshape({2, -1}));
  EXPECT_COMPUTES(kImage, nn::Flatten(0, 1), x.reshape({8, 7, 6}));
  EXPECT_COMPUTES(kLine, nn::Identity(), x, true);
  EXPECT_COMPUTES(kLine, nn::GELU({.approximate = "tanh"}), gelu(x, {.approximate = "tanh"}));
  EXPECT_COMPUTES(kLine, nn::Softplus({.beta = 2}), softplus(x, {.beta = 2}));
}

TEST(Layers, NormalizeAndResize) {
  EXPECT_COMPUTES(kImage, nn::LayerNorm({7, 6}, {.eps = 0.5}), layer_norm(x, {7, 6}, {}, {}, {0.5}));
  EXPECT_COMPUTES(kImage, nn::GroupNorm(2, 4, {.eps = 0.5}), group_norm(x, 2, {}, {}, {0.5}));
  EXPECT_COMPUTES(kLine, nn::PReLU(4, {.init = 0.5}), leaky_relu(x, {0.5}));
  EXPECT_COMPUTES(kLine, nn::Softmax(1), softmax(x, 1));
  EXPECT_COMPUTES(kLine, nn::LogSoftmax(-1), log_softmax(x, 2));
  EXPECT_COMPUTES(kImage, nn::Unflatten(-1, {-1, 2}), x.reshape({2, 4, 7, 3, 2}));
  EXPECT_COMPUTES(kImage, nn::Upsample({.scale_factor = 2}), interpolate(x, {.size = {14, 12}}));
  EXPECT_COMPUTES(kImage, nn::ZeroPad2d({1, 2, 3, 0}), pad(x, {1, 2, 3, 0}));
  EXPECT_COMPUTES(kLine, nn::ConstantPad1d(2, 5), pad(x, {2, 2}, {.value = 5}));
  EXPECT_COMPUTES(kImage, nn::ReflectionPad2d(1), pad(x, {1, 1, 1, 1}, {"reflect"}));
  EXPECT_COMPUTES(kVolume, nn::ReplicationPad3d(1), pad(x, {1, 1, 1, 1, 1, 1}, {"replicate"}));
  EXPECT_COMPUTES(kLine, nn::CircularPad1d({0, 3}), pad(x, {0, 3}, {"circular"}));
  EXPECT_ERROR("Pad2d: padding must be one number or a list of 4", nn::ZeroPad2d({1, 2}));
  EXPECT_ERROR("GroupNorm: num_groups must be positive and divide", nn::GroupNorm(3, 4));
}

TEST(Layers, DropOnlyInTraining) {
  nn::Sequential model{nn::Dropout(0.2), nn::Dropout2d(), nn::Dropout(0.2, {.inplace = true})};
  const Tensor x = ones({8, 8, 4, 4});
  EXPECT_NEAR(mean((model(x) != 0).to(DType::Float32)).item(), 0.8 * 0.5 * 0.8, 0.2);
  model.eval();
  EXPECT_TRUE(model(x).is_same(x));
  EXPECT_ERROR("Dropout: p must be from 0 to 1, but is 20", nn::Dropout(20));
}

TEST(Layers, LeaveThePaddingRowAtZero) {
  nn::Embedding table(3, 2, {.padding_idx = -1});
  const Tensor rows = table(tensor({2, 0, 0}));
  sum(rows).backward();
  EXPECT_TRUE(equal(rows[0], zeros({2})));
  EXPECT_TRUE(equal(table.weight.grad(), tensor({{2.0, 2.0}, {0.0, 0.0}, {0.0, 0.0}})));
  EXPECT_ERROR("padding_idx 3 is outside the 3 rows", nn::Embedding(3, 2, {.padding_idx = 3}));
}

TEST(Losses, CallTheirOperatorsAndKeepWeightsAsBuffers) {
  const Tensor x = rand({2, 3});
  const Tensor y = rand({2, 3});
  const Tensor classes = tensor({2, 0});
  const Tensor weight = rand({3});
  EXPECT_TRUE(equal(nn::MSELoss()(x, y), mse_loss(x, y)));
  EXPECT_TRUE(equal(nn::L1Loss({.reduction = "sum"})(x, y), l1_loss(x, y, {"sum"})));
  EXPECT_TRUE(equal(nn::SmoothL1Loss({.beta = 0.2})(x, y), smooth_l1_loss(x, y, {.beta = 0.2})));
  EXPECT_TRUE(equal(nn::HuberLoss({.delta = 0.2})(x, y), huber_loss(x, y, {.delta = 0.2})));
  EXPECT_TRUE(equal(nn::BCELoss()(x, y), binary_cross_entropy(x, y)));
  EXPECT_TRUE(equal(nn::KLDivLoss()(x, y), kl_div(x, y)));
  EXPECT_TRUE(equal(nn::NLLLoss({.weight = weight})(x, classes), nll_loss(x, classes, {weight})));
  EXPECT_TRUE(nn::BCEWithLogitsLoss({.pos_weight = weight}).state_dict().contains("pos_weight"));
  const nn::CrossEntropyLoss criterion({.weight = weight});
  criterion.to(DType::Float64);
  EXPECT_TRUE(allclose(criterion(x.to(DType::Float64), classes), cross_entropy(x, classes, {weight})));
}

TEST(MultiheadAttention, AttendsToItsOneInputAndRefusesMistakes) {
  nn::MultiheadAttention attention(4, 2, {.dropout = 0.5});
  const Tensor x = randn({3, 2, 4});
  EXPECT_FALSE(allclose(attention(x), attention(x)));
  attention.eval();
  EXPECT_TRUE(allclose(attention(x), attention(x, x, x).output, {.atol = 1e-5}));
  EXPECT_FALSE(attention(x, x, x, {.need_weights = false}).weights.defined());
  EXPECT_EQ(attention(zeros({3, 0, 4})).shape(), Shape({3, 0, 4}));
  EXPECT_ERROR("multiple of num_heads, but they are 4 and 3", nn::MultiheadAttention(4, 3));
  EXPECT_ERROR("must be [L, N, 4], [S, N, 4] and [S, N, 4]", attention(x, x.transpose(0, 1), x));
  EXPECT_ERROR("attn_mask must have shape [3, 3] or [4, 3, 3]", attention(x, x, x, {.attn_mask = zeros({3})}));
  EXPECT_ERROR("key_padding_mask must have shape [2, 3]", attention(x, x, x, {.key_padding_mask = zeros({3, 2})}));
  EXPECT_ERROR("must be bool or floating-point", attention(x, x, x, {.attn_mask = full({3, 3}, 1)}));
  EXPECT_ERROR("but is \"swish\"", nn::TransformerEncoderLayer(4, 2, {.activation = "swish"}));
}

TEST(MultiheadAttention, GivesNoWeightToAQueryWithNothingToAttendTo) {
  manual_seed(0);
  // With the causal mask, the first query of the first sequence sees only padding. So do all of the second.
  const Tensor padding = tensor({{true, false, false}, {true, true, true}});
  for (const DType dtype : {DType::Float32, DType::Float64}) {
    for (const Tensor& mask : {padding, where(padding, -INFINITY, 0.0)}) {
      const Tensor x = randn({2, 3, 4}, {.dtype = dtype, .requires_grad = true});
      const auto expect_finite_gradients = [&](const Tensor& output, nn::Module& module) {
        sum(output * output).backward();
        for (const Tensor& parameter : module.parameters()) EXPECT_TRUE(all(isfinite(parameter.grad())).item<bool>());
        EXPECT_TRUE(all(isfinite(x.grad())).item<bool>());
      };
      for (const double dropout : {0.0, 0.5}) {
        nn::MultiheadAttention attention(4, 2, {.dropout = dropout, .batch_first = true});
        attention.to(dtype);
        for (const bool need_weights : {false, true}) {
          const auto [output, weights] =
              attention(x, x, x, {.key_padding_mask = mask, .need_weights = need_weights, .is_causal = true});
          EXPECT_EQ(amax(abs(cat({output[0].slice(0, 0, 1), output[1]}))).item(), 0);
          EXPECT_TRUE(!need_weights || amax(cat({weights[0].slice(0, 0, 1), weights[1]})).item() == 0);
          expect_finite_gradients(output, attention);
        }
        nn::TransformerEncoderLayer layer(4, 2, {.dim_feedforward = 8, .dropout = dropout, .batch_first = true});
        layer.to(dtype);
        expect_finite_gradients(layer(x, {.src_key_padding_mask = mask, .is_causal = true}), layer);
      }
    }
  }
}

TEST(Layers, ActivationsWorkInPlaceOnRequest) {
  for (const bool inplace : {false, true}) {
    EXPECT_COMPUTES(kLine, nn::ReLU({.inplace = inplace}), relu(x), inplace);
    EXPECT_COMPUTES(kLine, nn::ReLU6({.inplace = inplace}), relu6(x), inplace);
    EXPECT_COMPUTES(kLine, nn::Hardtanh({-2, 3, inplace}), hardtanh(x, {-2, 3}), inplace);
    EXPECT_COMPUTES(kLine, nn::LeakyReLU({0.2, inplace}), leaky_relu(x, {0.2}), inplace);
    EXPECT_COMPUTES(kLine, nn::ELU({0.5, inplace}), elu(x, {0.5}), inplace);
    EXPECT_COMPUTES(kLine, nn::SiLU({.inplace = inplace}), silu(x), inplace);
    EXPECT_COMPUTES(kLine, nn::Mish({.inplace = inplace}), mish(x), inplace);
    EXPECT_COMPUTES(kLine, nn::Sigmoid({.inplace = inplace}), sigmoid(x), inplace);
    EXPECT_COMPUTES(kLine, nn::Tanh({.inplace = inplace}), tanh(x), inplace);
    EXPECT_COMPUTES(kLine, nn::Hardswish({.inplace = inplace}), hardswish(x), inplace);
    EXPECT_COMPUTES(kLine, nn::Hardsigmoid({.inplace = inplace}), hardsigmoid(x), inplace);
  }
}

TEST(Layers, StartAsPyTorchsDo) {
  manual_seed(0);
  const auto expect_start = [](const auto& layer, const Shape& shape, double fan_in) {
    EXPECT_EQ(layer.weight.shape(), shape);
    for (const Tensor& parameter : layer.parameters()) {
      EXPECT_TRUE(parameter.requires_grad());
      EXPECT_LE(amax(abs(parameter)).item() * std::sqrt(fan_in), 1 + 1e-6);
      EXPECT_GT(amax(abs(parameter)).item() * std::sqrt(fan_in), 0.9);
    }
  };
  expect_start(nn::Linear(25, 100), {100, 25}, 25);
  expect_start(nn::Conv2d(8, 100, {3, 2}, {.groups = 2}), {100, 4, 3, 2}, 24);
  expect_start(nn::ConvTranspose1d(8, 100, 3, {.groups = 2}), {8, 50, 3}, 150);
}

TEST(BatchNorm, TracksStatisticsOnlyInTraining) {
  nn::BatchNorm1d moving(1);
  nn::BatchNorm1d cumulative(1, {.momentum = std::nullopt});
  for (nn::BatchNorm1d* layer : {&moving, &cumulative}) {
    (*layer)(tensor({{0.0}, {2.0}}));
    (*layer)(tensor({{2.0}, {8.0}}));
    EXPECT_THROW((*layer)(ones({2, 3})), Error);
    layer->eval();
    (*layer)(tensor({{50.0}}));
    EXPECT_EQ(layer->num_batches_tracked.item<int64_t>(), 2);
  }
  EXPECT_FLOAT_EQ(moving.running_mean.item(), 0.59F);
  EXPECT_FLOAT_EQ(moving.running_var.item(), 2.79F);
  EXPECT_FLOAT_EQ(cumulative.running_mean.item(), 3);
  EXPECT_FLOAT_EQ(cumulative.running_var.item(), 10);
  EXPECT_NEAR(cumulative(tensor({{13.0}})).item(), std::sqrt(10), 1e-5);

  nn::BatchNorm1d bare(1, {.affine = false, .track_running_stats = false});
  bare.eval();
  EXPECT_TRUE(bare.state_dict().empty());
  EXPECT_TRUE(allclose(bare(tensor({{2.0}, {8.0}})), tensor({{-1.0}, {1.0}})));
}

TEST(Layers, RefuseMistakes) {
  EXPECT_ERROR("Linear", nn::Linear(-1, 2));
  EXPECT_ERROR("Conv2d: groups", nn::Conv2d(4, 6, 3, {.groups = 4}));
  EXPECT_ERROR("ConvTranspose3d: groups", nn::ConvTranspose3d(4, 6, 3, {.groups = 0}));
  EXPECT_ERROR("kernel_size must be one positive number or 2, but is [3, 3, 3]", nn::Conv2d(1, 1, {3, 3, 3}));
  EXPECT_ERROR("kernel_size", nn::Conv1d(1, 1, 0));
  EXPECT_ERROR("BatchNorm2d: the input must have 4 dimensions, but has shape [2, 4, 7]",
               nn::BatchNorm2d(4)(ones(kLine)));
  EXPECT_ERROR("2 or 3 dimensions", nn::BatchNorm1d(4)(ones(kImage)));
  EXPECT_ERROR("xavier_normal_: the tensor must have at least 2", init::xavier_normal_(ones({3})));
  EXPECT_ERROR("fan_out", init::kaiming_normal_(ones({3, 3}), {.mode = "in"}));
  EXPECT_ERROR("\"swish\"", init::calculate_gain("swish"));
  EXPECT_ERROR("floating-point", init::uniform_(arange(3)));
  EXPECT_ERROR("in order", init::uniform_(ones({1}), 1, 0));
  EXPECT_ERROR("std must be positive", init::trunc_normal_(ones({1}), {.std = 0}));
}

TEST(Init, DrawsFromTheStatedDistributions) {
  manual_seed(0);
  const auto expect_moments = [](const Tensor& values, double center, double deviation) {
    EXPECT_TRUE(values.is_leaf());
    EXPECT_NEAR(mean(values).item(), center, 0.02 * deviation);
    EXPECT_NEAR(std::sqrt(var(values).item()), deviation, 0.02 * deviation);
  };
  const Tensor weight = empty({200, 50, 4}, {.requires_grad = true});  // fan_in 200, fan_out 800
  expect_moments(init::uniform_(weight, 1, 3), 2, 1 / std::sqrt(3));
  expect_moments(init::normal_(weight, -1, 2), -1, 2);
  expect_moments(init::xavier_uniform_(weight), 0, std::sqrt(0.002));
  expect_moments(init::xavier_normal_(weight, init::calculate_gain("tanh")), 0, std::sqrt(0.002) * 5 / 3);
  expect_moments(init::kaiming_uniform_(weight, {.a = 1}), 0, std::sqrt(0.005));
  expect_moments(init::kaiming_normal_(weight), 0, 0.1);
  expect_moments(init::kaiming_normal_(weight, {.mode = "fan_out", .nonlinearity = "relu"}), 0, 0.05);
  expect_moments(init::trunc_normal_(weight, {.std = 0.02}), 0, 0.02);
  expect_moments(init::trunc_normal_(weight), 0, 0.8796);
  EXPECT_LE(amax(abs(weight)).item(), 2);
  expect_moments(init::trunc_normal_(weight, {.a = 10, .b = 20}), 10.0981, 0.0972);
}

TEST(Init, KeepsTheFloat32StreamOfASeed) {
  using testing::ElementsAre;
  using testing::FloatEq;
  manual_seed(7);
  EXPECT_THAT(rand({2}).to_vector(), ElementsAre(0.524345934F, 0.302138984F));
  EXPECT_THAT(randn({2}).to_vector(), ElementsAre(FloatEq(0.00184942747F), FloatEq(0.424246728F)));
  EXPECT_THAT(init::trunc_normal_(empty({2})).to_vector(), ElementsAre(0.402222008F, -0.380796403F));
  EXPECT_THAT(init::orthogonal_(empty({2, 2}))[0].to_vector(),
              ElementsAre(FloatEq(0.970574975F), FloatEq(-0.240799159F)));
}

TEST(Init, DrawsFloat64WithAllItsBits) {
  const auto drawn = [](Tensor (*fill)(const Tensor&), DType dtype) {
    manual_seed(0);
    return fill(empty({20000}, {.dtype = dtype}));
  };
  for (const auto fill : {+[](const Tensor& x) { return rand_like(x); }, +[](const Tensor& x) { return randn_like(x); },
                          +[](const Tensor& x) { return init::uniform_(x, -1, 1); },
                          +[](const Tensor& x) { return init::trunc_normal_(x); }}) {
    const Tensor values = drawn(fill, DType::Float64);
    EXPECT_TRUE(allclose(values, drawn(fill, DType::Float32), {.atol = 1e-4}));
    // With 24 bits, about a dozen would come twice.
    const Tensor sorted = sort(values).values;
    EXPECT_GT(amin(sorted.slice(0, 1) - sorted.slice(0, 0, -1)).item<double>(), 0);
    // A product of two float32 has at most 48 significant bits.
    const auto all = values.to_vector<double>();
    EXPECT_GT(std::ranges::count_if(all, [](double value) { return (std::bit_cast<uint64_t>(value) & 0x1fU) != 0; }),
              15000);
  }
}

TEST(Init, RefusesNumbersBeyondTheType) {
  EXPECT_ERROR("1e+39 does not fit in float32", init::uniform_(empty({1}), 0, 1e39));
  EXPECT_ERROR("300 does not fit in int8", init::constant_(empty({1}, {.dtype = DType::Int8}), 300));
}

TEST(Init, FillsPatterns) {
  EXPECT_TRUE(equal(init::eye_(ones({3, 2}).t()), eye(2, 3)));
  EXPECT_TRUE(equal(init::ones_(zeros({2}, {.requires_grad = true})), ones({2})));
  EXPECT_TRUE(equal(init::zeros_(ones({2})), zeros({2})));
  const Tensor wide = init::orthogonal_(empty({3, 2, 4}), 2).flatten(1);
  const Tensor tall = init::orthogonal_(empty({8, 3}), 2).t();
  for (const Tensor& rows : {wide, tall}) EXPECT_TRUE(allclose(linear(rows, rows), 4 * eye(3), {.atol = 1e-5}));
}

}  // namespace
}  // namespace kiln
