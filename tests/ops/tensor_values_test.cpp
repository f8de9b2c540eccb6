// Subscripts, methods and sampling: what a row of the operator tables cannot say.

#include <gmock/gmock.h>
#include <kiln/autograd.h>
#include <kiln/distributions.h>
#include <kiln/ops.h>
#include <kiln/random.h>

#include <numeric>

#include "expect_error.h"
#include "expect_tensor.h"

// A user's program, outside the namespace.
using namespace kiln;            // NOLINT(google-build-using-namespace)
using namespace kiln::indexing;  // NOLINT(google-build-using-namespace)

namespace {

Tensor grid() { return arange(6.0).view({2, 3}); }

TEST(Numbers, StayNumbers) {
  EXPECT_DOUBLE_EQ(pow(0.99, 3), 0.970299);
  EXPECT_DOUBLE_EQ(sin(1.0), 0.8414709848078965);
  const auto are_numbers = [](auto... results) { return (std::is_arithmetic_v<decltype(results)> && ...); };
  EXPECT_TRUE(are_numbers(pow(2, 3), pow(2.0F, 0.5), pow(int64_t{2}, 2U), atan2(1, 2.0), fmod(5, 2), remainder(5.0F, 2),
                          floor(2), round(2.5), log2(8), exp(1), abs(-2), sqrt(int64_t{4}), erf(1.0), div(7, 2).quot,
                          7 % 2, 6 & 3, ~1));
}

TEST(Subscript, AssignsThroughViews) {
  const Tensor x = grid();
  x[0] = 9;
  x[{Slice(), -1}] = tensor({7, 8});
  x[{1, Slice(0, 2)}] += 10;
  EXPECT_VALUES(x, 9, 9, 7, 13, 14, 8);
  x[0][1] = x[1][1];
  x[{Ellipsis, Slice(None, None, -2)}] = tensor({1, 2});
  EXPECT_VALUES(x, 2, 14, 1, 2, 14, 1);
  x.t()[1] *= 0.5;
  x[{0, Slice(1)}] = x[{0, Slice(0, -1)}];
  EXPECT_VALUES(x, 2, 2, 7, 2, 7, 1);
}

TEST(Subscript, AssignsThroughMasksAndLists) {
  const Tensor x = grid();
  x[x > 3] = -1;
  x[x == 0] += 0.5;
  EXPECT_VALUES(x, 0.5, 1, 2, 3, -1, -1);
  x[{tensor({0, 1}), tensor({-1, 0})}] = tensor({8, 9});
  x[{Slice(), {1, 1}}] += 1;
  EXPECT_EQ((x[{Slice(), {0}}]).shape(), Shape({2, 1}));
  EXPECT_VALUES(x, 0.5, 2, 8, 9, 0, -1);
  x.index_put_({Slice(), tensor({1, 1})}, 1, {.accumulate = true});
  EXPECT_VALUES(x, 0.5, 4, 8, 9, 2, -1);
}

TEST(Subscript, InAVariableIsAHandleLikeAnyOther) {
  const Tensor x = grid();
  auto picked = x[x > 3];
  picked += 1;
  EXPECT_VALUES(picked, 5, 6);
  picked = zeros({2});
  Tensor row = x[0];
  row = ones({3});
  EXPECT_TRUE(equal(x, grid()));
}

TEST(Subscript, RefusesAnAssignmentThatWouldChangeNothing) {
  const Tensor x = grid();
  EXPECT_ERROR("would change nothing", x.clone() = 1);
  EXPECT_ERROR("would change nothing", x.index_select(0, tensor({0})) = 1);
}

TEST(Subscript, PassesGradientsToWhatIsAssigned) {
  const Tensor x = grid().requires_grad_();
  const Tensor value = tensor(2.0, {.requires_grad = true});
  const Tensor y = x * 3;
  y[x > 3] = value;
  y[0][0] = value * value;
  y.sum().backward();
  EXPECT_VALUES(x.grad(), 0, 3, 3, 3, 0, 0);
  EXPECT_VALUES(value.grad(), 6);
  EXPECT_ERROR("leaf", x[x > 3] = 0);
}

TEST(Methods, ChainAndLeaveAVariableAsItWas) {
  const Tensor x = grid();
  EXPECT_VALUES(x.softmax(-1).sum(1).sqrt(), 1, 1);
  EXPECT_VALUES(x.neg().abs().max(1).indices, 2, 2);
  EXPECT_VALUES((x > 0) & ~(x % 2 == 0), 0, 1, 0, 1, 0, 1);
  EXPECT_TRUE(equal(x, grid()));
  EXPECT_TRUE(x.add_(1).is_same(x));
  EXPECT_EQ(x.t().strides(), Shape({1, 3}));
}

TEST(Functions, WithOptionsCanStillBePassedByName) {
  const std::vector parts{ones({1}), ones({1}) * 4};
  EXPECT_VALUES(std::accumulate(parts.begin(), parts.end(), zeros({1}), add), 5);
  const auto divide = kiln::div;
  EXPECT_VALUES(divide(parts[0], parts[1]), 0.25);
  EXPECT_VALUES(div(-5, parts[1], {.rounding_mode = "floor"}), -2);
}

TEST(Functions, HoldAtTheirEdges) {
  EXPECT_VALUES(grid().triu_(1).tril_(1), 0, 1, 0, 0, 0, 5);
  EXPECT_VALUES(isclose(tensor(16777217), tensor(16777216), {0, 0}), 0);
  EXPECT_ERROR("2^56", repeat(ones({2}), {1 << 30, 1 << 30, 1 << 30}));
  EXPECT_ERROR("masked_fill", masked_fill(tensor({1}), tensor({true}), tensor(NAN)));
  EXPECT_ERROR("addmm", addmm(ones({1}, {DType::Float64}), ones({1, 1}), ones({1, 1})));
}

TEST(Windows, ThatOverlapNeverSpoilAGradient) {
  const Tensor w = ones({2, 2}).requires_grad_();
  w.set_grad(arange(3.0).unfold(0, 2, 1));
  w.backward(ones({2, 2}));
  EXPECT_VALUES(w.grad(), 1, 2, 2, 3);
  EXPECT_ERROR("overlapping", arange(3.0).unfold(0, 2, 1).detach()[0].mul_(w[0]));
}

TEST(Methods, GiveAnyIntegerThatFits) {
  EXPECT_EQ(tensor(-7).item<int>(), -7);
  EXPECT_EQ(tensor(2.9).item<size_t>(), 2U);
  EXPECT_ERROR("item", tensor(int64_t{1} << 31).item<int>());
  EXPECT_ERROR("item", tensor(-1).item<unsigned>());
  EXPECT_ERROR("item", tensor(NAN).item<int>());
}

TEST(Unpack, NamesExactlyThatManyParts) {
  const auto [a, b, c] = unpack<3>(grid().chunk(3, -1));
  EXPECT_VALUES(cat({c, a, b}), 2, 5, 0, 3, 1, 4);
  EXPECT_ERROR("unpack", unpack<2>(grid().chunk(3, -1)));
}

TEST(FromBlob, NeverWritesToConstantMemory) {
  static constexpr std::array<float, 3> kValues{1, -2, 3};
  const auto blob = [] { return from_blob(kValues.data(), {3}); };
  EXPECT_VALUES(blob().relu() + 1, 2, 1, 4);
  EXPECT_VALUES(blob().scatter(0, tensor({0}), 5), 5, -2, 3);
  Tensor x = blob();
  EXPECT_ERROR("const", x += 1);
  EXPECT_ERROR("const", x[1] = 0);
  EXPECT_ERROR("const", x[x > 0] = 0);
  EXPECT_ERROR("const", x.zero_());
  EXPECT_ERROR("const", x.normal_());
  EXPECT_ERROR("const", x.mutable_data());
}

constexpr int64_t kSamples = 40'000;

/// To four standard errors.
void expect_mean(const Tensor& samples, const Tensor& wanted) {
  const auto [deviation, mean] = std_mean(samples.to(DType::Float64), 0);
  EXPECT_TRUE(((mean - wanted).abs() <= deviation * 4 / std::sqrt(samples.size(0))).all().item<bool>()) << mean;
}

TEST(Sampling, FollowsTheWeights) {
  manual_seed(0);
  const Tensor weights = tensor({0.0, 1.0, 3.0, 0.0, 4.0});
  expect_mean(one_hot(multinomial(weights, kSamples, {.replacement = true}), 5), weights / 8);
  const Tensor pairs = multinomial(weights.expand({kSamples, 5}), 2);
  expect_mean(one_hot(pairs[{Slice(), 0}], 5), weights / 8);
  // The chance of coming second, after either of the others.
  expect_mean(pairs[{Slice(), 1}] == 1, tensor((3.0 / 8 / 5) + (4.0 / 8 / 4)));
  EXPECT_TRUE((pairs[{Slice(), 0}] != pairs[{Slice(), 1}]).all().item<bool>());
  expect_mean(bernoulli((weights / 4).expand({kSamples, 5})), weights / 4);
  const Tensor normals = normal(tensor({1.0, -2.0}).expand({kSamples, 2}), 3);
  expect_mean(normals, tensor({1, -2}));
  expect_mean(normals.square(), tensor({10, 13}));
  EXPECT_ERROR("at least 4 weights above 0", multinomial(weights, 4));
  EXPECT_ERROR("not negative", multinomial(weights - 1, 1));
  EXPECT_ERROR("above 0", multinomial(weights * 0, 1));
  EXPECT_ERROR("from 0 to 1", bernoulli(weights));
}

TEST(Distributions, SampleWhatTheyDescribe) {
  manual_seed(0);
  const auto check = [](const auto& p, const auto& q) {
    const Tensor samples = p.sample({kSamples});
    EXPECT_EQ(samples.shape(), Shape({kSamples, 2}));
    EXPECT_FALSE(samples.requires_grad());
    EXPECT_EQ(p.sample({0}).shape(), Shape({0, 2}));
    expect_mean(-p.log_prob(samples), p.entropy());
    expect_mean(p.log_prob(samples) - q.log_prob(samples), kl_divergence(p, q));
  };
  const Tensor some = tensor({{0.1, 0.7, 0.2}, {0.6, 0.1, 0.3}}, {.requires_grad = true});
  const Tensor pair = some[{Slice(), 0}];
  check(distributions::Normal(pair, pair * 2), distributions::Normal(0, 1));
  check(distributions::Categorical(some), distributions::Categorical({.logits = some}));
  check(distributions::Bernoulli(pair), distributions::Bernoulli({.logits = pair}));
}

TEST(Distributions, PassGradientsThroughRsample) {
  const Tensor loc = tensor(1.0, {.requires_grad = true});
  const Tensor scale = tensor(2.0, {.requires_grad = true});
  const Tensor samples = distributions::Normal(loc, scale).rsample({5});
  samples.sum().backward();
  EXPECT_VALUES(loc.grad(), 5);
  EXPECT_TRUE(allclose(scale.grad(), ((samples - 1) / 2).sum(), {.atol = 1e-5}));
}

TEST(Distributions, LeaveOutAMaskedClass) {
  const Tensor logits = tensor({0.0F, -INFINITY, 0.0F}, {.requires_grad = true});
  const distributions::Categorical masked({.logits = logits});
  const distributions::Categorical even(ones({3}));
  EXPECT_FALSE((masked.sample({1000}) == 1).any().item<bool>());
  EXPECT_VALUES(masked.entropy(), std::numbers::ln2_v<float>);
  EXPECT_VALUES(kl_divergence(masked, even), std::log(1.5F));
  EXPECT_EQ(kl_divergence(even, masked).item(), INFINITY);
  (masked.entropy() + kl_divergence(masked, even)).backward();
  EXPECT_VALUES(logits.grad(), 0, 0, 0);
}

TEST(Distributions, RefuseWhatIsOutsideTheirRange) {
  using namespace distributions;
  EXPECT_ERROR("scale must be positive", Normal(0, 0));
  EXPECT_ERROR("loc must not hold NaN", Normal(tensor(NAN), 1));
  EXPECT_VALUES(Normal(3, 0, {.validate_args = false}).sample(), 3);
  EXPECT_ERROR("either probs or logits", Bernoulli({.probs = ones({1}), .logits = ones({1})}));
  EXPECT_ERROR("from 0 to 1", Bernoulli(tensor(1.5)));
  EXPECT_ERROR("0 or 1", Bernoulli(tensor(0.5)).log_prob(tensor(0.5)));
  EXPECT_ERROR("not all zero", Categorical(zeros({2})));
  EXPECT_ERROR("must not hold NaN", Categorical({.logits = tensor({0.0F, NAN})}));
  EXPECT_ERROR("from 0 to 1", Categorical(ones({2})).log_prob(tensor(2)));
  EXPECT_ERROR("2 and 3 classes", kl_divergence(Categorical(ones({2})), Categorical(ones({3}))));
}

}  // namespace
