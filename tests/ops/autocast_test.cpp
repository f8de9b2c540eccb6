#include <gmock/gmock.h>
#include <kiln/kiln.h>

#include <future>

#include "bfloat16_unit.h"
#include "draws.h"
#include "passes.h"

namespace kiln::draws {
namespace {

using testing::HasSubstr;

constexpr DType kNarrow = DType::BFloat16;

bool is_fast() { return bfloat16_unit() != BFloat16Unit::None; }

double distance(const Tensor& got, const Tensor& want) { return (norm(got - want) / norm(want)).item<double>(); }

nn::Sequential small_convnet() {
  return nn::Sequential(nn::Conv2d(3, 16, 3, {.padding = 1, .bias = false}), nn::BatchNorm2d(16), nn::ReLU(),
                        nn::MaxPool2d(2), nn::Conv2d(16, 32, 1), nn::GroupNorm(4, 32), nn::SiLU(),
                        nn::Conv2d(32, 32, 3, {.stride = 2, .padding = 1}), nn::AdaptiveAvgPool2d(1), nn::Flatten(),
                        nn::Linear(32, 5));
}

TEST(Autocast, NestsAndBelongsToItsThread) {
  const Tensor x = ones({2, 2});
  EXPECT_FALSE(is_autocast_enabled());
  const ForcedAutocast autocast;
  {
    const AutocastGuard off(false);
    EXPECT_EQ(matmul(x, x).dtype(), DType::Float32);
    const AutocastGuard on;
    EXPECT_EQ(matmul(x, x).dtype(), kNarrow);
  }
  EXPECT_EQ(matmul(x, x).dtype(), kNarrow);
  EXPECT_EQ(std::async(std::launch::async, [&] { return matmul(x, x).dtype(); }).get(), DType::Float32);
  EXPECT_EQ(matmul(x.to(DType::Float64), x.to(DType::Float64)).dtype(), DType::Float64);
}

TEST(Autocast, IsTakenUpOnlyWhereItIsFaster) {
  const AutocastGuard autocast;
  const DType of_large = is_fast() ? kNarrow : DType::Float32;
  EXPECT_EQ(linear(randn({256, 256}), randn({256, 256}, {.requires_grad = true})).dtype(), of_large);
  EXPECT_EQ(conv2d(randn({8, 64, 32, 32}), randn({128, 64, 3, 3}), {}, {.stride = 2}).dtype(), of_large);
  EXPECT_EQ(linear(randn({200, 5}), randn({48, 5})).dtype(), DType::Float32);
  // Positions times frequencies, as a rotary embedding has them.
  EXPECT_EQ(matmul(randn({256, 1}), randn({1, 40000})).dtype(), DType::Float32);
}

TEST(Autocast, RoundsTheFactorsAndAddsInFloat32) {
  const ForcedAutocast autocast;
  const Tensor x = full({1, 4096}, 1 + 0x1p-9, {.requires_grad = true});
  const Tensor weight = ones({1, 4096}, {.requires_grad = true});
  const Tensor y = linear(x, weight, full({1}, -4095.0));
  EXPECT_EQ(y.item(), 1);

  const Tensor scale = ones({1, 1}, {.requires_grad = true});
  sum(linear(ones({4099, 1}), scale)).backward();
  EXPECT_EQ(scale.grad().item(), 4099);
}

TEST(Autocast, SoftmaxAndLossesAreFloat32) {
  const AutocastGuard autocast;
  const Tensor x = randn({4, 3}, {kNarrow});
  for (const Tensor& y : {softmax(x, 1), log_softmax(x, 1), cross_entropy(x, randint(3, {4})), mse_loss(x, x),
                          cdist(x, x), binary_cross_entropy_with_logits(x, x), triplet_margin_loss(x, x, x)}) {
    EXPECT_EQ(y.dtype(), DType::Float32);
  }
}

TEST(Autocast, BackwardFollowsForwardWhereverItIsCalled) {
  const Tensor x = randn({8, 8}, {.requires_grad = true});
  const auto gradient = [&](const Tensor& y) {
    return autograd::grad({y}, {x}, {.grad_outputs = {x.detach()}, .retain_graph = true})[0];
  };
  const Tensor plain = matmul(x, x);
  const Tensor of_plain = gradient(plain);
  Tensor narrow;
  Tensor checkpointed;
  Tensor of_narrow;
  {
    const ForcedAutocast autocast;
    EXPECT_TRUE(equal(gradient(plain), of_plain));
    narrow = linear(linear(x, x), x);
    checkpointed = autograd::checkpoint([](const Tensor& in) { return linear(linear(in, in), in); }, x);
    of_narrow = gradient(narrow);
  }
  EXPECT_TRUE(equal(gradient(narrow), of_narrow));
  set_bfloat16_forced(true);
  EXPECT_TRUE(equal(gradient(checkpointed), of_narrow));
  set_bfloat16_forced(false);
}

TEST(Autocast, AGradientThatTheUserGivesMayHaveEitherType) {
  const ForcedAutocast autocast;
  const Tensor w = ones({2, 2}, {.requires_grad = true});
  const Tensor y = matmul(w, ones({2, 2}));
  y.register_hook([](const Tensor& gradient) { return gradient * full({2, 2}, 3.0); });
  sum(y).backward();
  EXPECT_TRUE(equal(w.grad(), full({2, 2}, 6.0)));
  w.set_grad(y.detach());
  EXPECT_EQ(w.grad().dtype(), DType::Float32);
  EXPECT_TRUE(equal(w.grad(), full({2, 2}, 2.0)));
}

TEST(Autocast, ANetworkHasTheGradientsOfFloat32InFloat32) {
  for_each_seed(3, [] {
    nn::Sequential model = small_convnet();
    const Tensor x = randn({8, 3, 32, 32});
    const Tensor labels = randint(5, {8});
    const Tensor loss = cross_entropy(model(x), labels);
    const Tensors expected = autograd::grad({loss}, model.parameters());
    const ForcedAutocast autocast;
    const Tensor narrow = cross_entropy(model(x), labels);
    const Tensors gradients = autograd::grad({narrow}, model.parameters());
    EXPECT_NEAR(narrow.item(), loss.item(), 0.01);
    for (size_t i = 0; i < gradients.size(); ++i) {
      EXPECT_EQ(gradients[i].dtype(), DType::Float32);
      EXPECT_LT(distance(gradients[i], expected[i]), 0.15) << i;
    }
  });
}

TEST(Autocast, GradcheckPassesRightGradientsAndFindsWrongOnes) {
  manual_seed(0);
  const ForcedAutocast autocast;
  nn::Sequential model(nn::Linear(6, 16), nn::LayerNorm(16), nn::ReLU(), nn::Linear(16, 16), nn::ReLU(),
                       nn::Linear(16, 3));
  const GradcheckResult first = gradcheck(model, {randn({8, 6})});
  EXPECT_TRUE(first) << first;
  const GradcheckResult second = gradgradcheck([](Tensor x, Tensor w) { return tanh(conv1d(x, w)); },
                                               {randn({2, 3, 5}) / 2, randn({4, 3, 2}) / 2});
  EXPECT_TRUE(second) << second;

  const auto scaled_wrongly = [](double in_bfloat16, double in_float64) {
    return [=](const Tensor& x, const Tensor& w) {
      const Tensor y = linear(x, w);
      const double factor = y.dtype() == kNarrow ? in_bfloat16 : in_float64;
      return autograd::apply(
          "wrong", {y}, [&](auto&) { return y.clone(); },
          [=](auto&, const Tensor& dy) { return Tensors{dy * factor}; });
    };
  };
  const Tensors inputs{randn({4, 5}), randn({3, 5})};
  EXPECT_TRUE(gradcheck(scaled_wrongly(1, 1), inputs));
  EXPECT_FALSE(gradcheck(scaled_wrongly(1.002, 1.002), inputs));
  EXPECT_FALSE(gradcheck(scaled_wrongly(1.15, 1), inputs));
}

TEST(Autocast, BatchNormAndReluStillFuseAndActivationsTakeHalfTheMemory) {
  const Tensor x = randn({16, 64, 32, 32});
  const Tensor weight = randn({64, 64, 1, 1}, {.requires_grad = true});
  const auto layers = [&] {
    Tensor y = x;
    for (int layer = 0; layer < 8; ++layer)
      y = relu(batch_norm(conv2d(std::move(y), weight), {}, {}, {}, {}, {.training = true}));
    return y;
  };
  const auto held = [&] {
    const size_t before = pool::stats().used_bytes;
    const Tensor y = layers();
    return static_cast<double>(pool::stats().used_bytes - before);
  };
  const double in_float32 = held();
  const AutocastGuard autocast;
  EXPECT_LE(held() / in_float32, is_fast() ? 0.57 : 1);
  if (bfloat16_unit() == BFloat16Unit::Tiles) return;  // There the products are oneDNN's, which takes whole arrays.
  EXPECT_THAT(passes_of([&] { max_pool2d(layers(), 2); }),
              testing::ElementsAre("convolution forward", "pooling forward"));
}

TEST(Autocast, EachProductHasItsCachedPrimitives) {
  const KernelScope primitives(Kernels::OneDnn);
  const ForcedAutocast autocast;
  const Tensor x = randn({4, 16, 16}, {.requires_grad = true});
  const Tensor weight = randn({16, 16, 3}, {.requires_grad = true});
  const Tensor matrix = randn({16, 16}, {.requires_grad = true});
  const Tensor gates = (randn({64, 16}) / 8).requires_grad_();
  const std::map<std::string, std::function<Tensor()>> products{
      {"convolution", [&] { return conv1d(x, weight); }},
      {"deconvolution", [&] { return conv_transpose1d(x, weight); }},
      {"linear", [&] { return linear(x, matrix); }},
      {"matmul", [&] { return scaled_dot_product_attention(x, x, x); }},
      {"rnn", [&] { return lstm(x, {}, {{gates, gates}}).output; }}};
  for (const auto& [op, product] : products) {
    EXPECT_EQ(product().dtype(), kNarrow) << op;
    sum(product()).backward();
    cache::reset_stats();
    const std::string profile = profile_of(1, [&] { sum(product()).backward(); });
    EXPECT_THAT(profile, testing::ContainsRegex(op + " +forward"));
    EXPECT_THAT(profile, testing::ContainsRegex(op + " +backward"));
    // The names of the recurrent kernels do not tell.
    if (is_fast() && op != "rnn") {
      EXPECT_THAT(profile, testing::AnyOf(HasSubstr("bf16"), HasSubstr("amx")));
    }
    cache::reset_stats();
    sum(product()).backward();
    EXPECT_EQ(cache::total().misses, 0) << op;
  }
}

TEST(Autocast, AWeightIsRoundedOnceForAllItsUsesAndAgainAfterAStep) {
  const KernelScope primitives(Kernels::OneDnn);
  const Tensor weight = (eye(512) / 2).requires_grad_();
  const Tensor x = ones({32, 512});
  const AutocastGuard autocast;
  const size_t before = pool::stats().used_bytes;
  const Tensor y = linear(linear(linear(x, weight), weight), weight);
  EXPECT_LT(pool::stats().used_bytes - before, 2 * 2 * weight.numel());
  weight.detach() *= 4;
  EXPECT_EQ(y[0][0].item(), 0.125);
  EXPECT_EQ(linear(x, weight)[0][0].item(), 2);
}

}  // namespace
}  // namespace kiln::draws
