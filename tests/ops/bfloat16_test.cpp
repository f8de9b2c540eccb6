// bfloat16 as a type. operator_table_test.cpp runs every operator in it.

#include <gmock/gmock.h>
#include <kiln/kiln.h>

#include <bit>
#include <cmath>
#include <future>
#include <limits>

#include "draws.h"
#include "expect_tensor.h"
#include "passes.h"
#include "scratch_folder.h"

namespace kiln::draws {
namespace {

constexpr DType kNarrow = DType::BFloat16;
constexpr float kInfinity = std::numeric_limits<float>::infinity();
const Shape kLarge{64, 1030};

TEST(BFloat16, RoundsToTheNearestAndATieToTheEven) {
  const Tensor x =
      tensor({1 + 0x1p-8F, 1 + 0x3p-8F, 1 + 0x1p-8F + 0x1p-20F, -257.0F, 3.4e38F, -kInfinity, NAN, 1e-40F});
  EXPECT_THAT(x.to(kNarrow).to_vector(),
              testing::Pointwise(testing::NanSensitiveFloatEq(),
                                 {1.0F, 1 + 0x1p-6F, 1 + 0x1p-7F, -256.0F, kInfinity, -kInfinity, NAN, 0x1p-133F}));
  EXPECT_TRUE(std::signbit(tensor(-0.0F).to(kNarrow).item()));
  EXPECT_EQ(tensor({259, 1}).to(kNarrow).to_vector<int64_t>(), (std::vector<int64_t>{260, 1}));
}

TEST(BFloat16, EveryLoopRoundsEveryUpperHalfAlike) {
  std::vector<float> values;
  for (uint32_t upper = 0; upper <= UINT16_MAX; ++upper) {
    for (const uint32_t lower : {0U, 1U, 0x7fffU, 0x8000U, 0x8001U})
      values.push_back(std::bit_cast<float>((upper << 16U) | lower));
  }
  std::vector<float> expected;
  expected.reserve(values.size());
  for (const float value : values) expected.push_back(BFloat16(value));
  const Tensor x = tensor(values);
  const Tensor stored = x.to(kNarrow);
  stored.materialize();
  for (const Tensor& y : {stored, x.to(kNarrow).to(DType::Float32), stack({x, x}, 1).select(1, 0).to(kNarrow)}) {
    EXPECT_TRUE(allclose(y, tensor(expected), {.rtol = 0, .atol = 0, .equal_nan = true}));
    EXPECT_TRUE(equal(isnan(y), isnan(x)));
  }
}

TEST(BFloat16, IsMadePrintedAndReadLikeAnyType) {
  const TensorOptions type{.dtype = kNarrow};
  EXPECT_EQ(to_string(tensor({0.1, 2.5}, type)), "tensor([0.1001, 2.5000], dtype=bfloat16)");
  EXPECT_VALUES(arange(255, 259, type), 255, 256, 256, 258);
  EXPECT_VALUES(eye(2, type), 1, 0, 0, 1);
  const Tensor uniform = rand({20000}, type);
  EXPECT_LT(amax(uniform).item(), 1);
  EXPECT_NEAR(mean(uniform, {}, {.dtype = DType::Float32}).item(), 0.5, 0.01);
  EXPECT_NEAR(kiln::std(randn({20000}, type)).item(), 1, 0.03);
  EXPECT_THROW(randperm(300, type), Error);

  std::array values{BFloat16(1), BFloat16(2)};
  const Tensor blob = from_blob(values.data(), {2});
  blob *= 3;
  EXPECT_EQ(blob.data<BFloat16>()[1], 6.0F);
  EXPECT_EQ(size_of(blob.dtype()), 2);
}

TEST(BFloat16, PromotesAsInPyTorch) {
  const Tensor x = ones({2}, {kNarrow});
  for (const Tensor& y : {x * 2.5, x + tensor(1.0F), x - tensor({1, 2}), exp(x), sum(x), x / x, tensor({1, 2}) * x[0],
                          softmax(x, 0), mse_loss(x, x)}) {
    EXPECT_EQ(y.dtype(), kNarrow);
  }
  for (const Tensor& y : {x + ones({2}), cat({x, ones({2})}), x[0] * tensor(1.0F), mse_loss(x, ones({2}))})
    EXPECT_EQ(y.dtype(), DType::Float32);
  EXPECT_EQ((x + ones({2}, {DType::Float64})).dtype(), DType::Float64);
  EXPECT_TRUE((full({}, 0.1, {kNarrow}) == 0.1).item<bool>());
}

TEST(BFloat16, LongSumsDoNotStall) {
  const Tensor x = ones({4096}, {kNarrow});
  EXPECT_EQ(sum(x).item(), 4096);
  EXPECT_EQ(cumsum(x, 0)[-1].item(), 4096);
  EXPECT_EQ(dot(x, x).item(), 4096);
  const Tensor scale = ones({}, {.requires_grad = true});
  (ones({4099}, {kNarrow}) * scale).sum().backward();
  EXPECT_EQ(scale.grad().item(), 4099);
}

TEST(BFloat16, SamplesAreDrawnWithAllTheBitsOfFloat32) {
  manual_seed(0);
  const Tensor first = multinomial(ones({1000, 1000}, {DType::BFloat16}), 2).select(1, 0);
  EXPECT_NEAR(mean(first.to(DType::Float32)).item(), 499.5, 40);
  const Tensor draws = distributions::Bernoulli({.logits = full({200000}, 6.5, {DType::BFloat16})}).sample();
  EXPECT_NEAR(sum(draws == 0).item(), 300, 70);
}

TEST(BFloat16, AMaskOfTheLowestFloatStaysFinite) {
  constexpr float kLowest = std::numeric_limits<float>::lowest();
  const Tensor scores = zeros({2}, {kNarrow});
  const Tensor hidden = ones({2}, {DType::Bool});
  for (const Tensor& masked :
       {masked_fill(scores, hidden, kLowest), where(hidden, kLowest, scores), full_like(scores, kLowest)}) {
    EXPECT_VALUES(softmax(masked, 0), 0.5, 0.5);
  }
}

TEST(BFloat16, FusionChangesNoBitOfARunOfFormulas) {
  const Tensor x = randn(kLarge, {kNarrow, true});
  const Tensor row = randn({kLarge[1]});
  const auto run = [&] {
    manual_seed(3);
    x.set_grad({});
    const Tensor y = (dropout((x + 256) - 256 + gelu(x), {.p = 0.3}) * row).to(kNarrow) * x;
    y.backward(x.detach());
    return cat({y, x.grad()});
  };
  const Tensor fused = run();
  EXPECT_THAT(passes_of([&] { (exp(x) * x + row).materialize(); }), testing::ElementsAre("add forward"));
  const FusionOff off;
  EXPECT_TRUE(equal(fused, run()));
}

TEST(BFloat16, AFileWidensItUnlessAskedToKeepIt) {
  const ScratchFolder folder;
  const std::string path = folder.path("narrow.safetensors");
  const Tensor x = randn({3, 5}, {kNarrow});
  save({{"x", x.t()}, {"y", ones({1})}}, path);
  const StateDict widened = std::async(load, path).get();
  const StateDict kept = load(path, TensorFileOptions{.keep_bfloat16 = true});
  EXPECT_EQ(widened.at("x").dtype(), DType::Float32);
  EXPECT_EQ(kept.at("x").dtype(), kNarrow);
  EXPECT_EQ(kept.at("y").dtype(), DType::Float32);
  for (const StateDict* state : {&widened, &kept}) EXPECT_EQ(state->at("x").to_vector(), x.t().to_vector());
  data::write_npy(x, folder.path("narrow.npy"));
  EXPECT_EQ(data::read_npy(folder.path("narrow.npy")).to_vector(), x.to_vector());
}

TEST(BFloat16, AWholeModelTrainsInIt) {
  manual_seed(0);
  nn::Sequential model(nn::Conv2d(2, 8, 3), nn::BatchNorm2d(8), nn::ReLU(), nn::Flatten(), nn::Linear(32, 3));
  model.to(kNarrow);
  optim::AdamW optimizer(model.parameters(), {.lr = 0.02});
  const Tensor x = randn({12, 2, 4, 4}, {kNarrow}) + 2;
  const Tensor labels = randint(3, {12});
  Tensor loss;
  for (int step = 0; step < 40; ++step) {
    optimizer.zero_grad();
    loss = cross_entropy(model(x), labels);
    loss.backward();
    nn::utils::clip_grad_norm_(model.parameters(), 0.5);
    optimizer.step();
  }
  EXPECT_EQ(loss.dtype(), kNarrow);
  EXPECT_LT(loss.item(), 0.05);
  EXPECT_EQ(model.state_dict().at("1.running_mean").dtype(), kNarrow);
  EXPECT_GT(amax(abs(model.state_dict().at("1.running_mean"))).item(), 0.1);
}

}  // namespace
}  // namespace kiln::draws
