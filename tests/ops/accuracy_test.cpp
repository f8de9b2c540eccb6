// Float32 against float64 over the whole range of float32, in relative terms. Where a bound has slack, PyTorch's
// float32 needs as much.

#include <gtest/gtest.h>
#include <kiln/autograd.h>
#include <kiln/ops.h>
#include <kiln/random.h>
#include <kiln/settings.h>

#include <cmath>
#include <functional>
#include <limits>

namespace kiln {
namespace {

using enum DType;
using Function = std::function<Tensor(Tensor)>;

#define OF_X(...) [=](Tensor x) { return __VA_ARGS__; }

constexpr double kSmallest = std::numeric_limits<float>::min();
constexpr double kLargest = std::numeric_limits<float>::max();
constexpr double kInf = std::numeric_limits<double>::infinity();

/// An absolute error that is allowed for the inputs from `low` to `high`.
struct Slack {
  double error = 0;
  double low = -kInf;
  double high = kInf;
};

struct Sweep {
  const char* name;
  Function function;
  Function in_place;
  Slack value;
  Slack gradient;
  double bound = 1e-6;
  double largest_input = kInf;
};

struct Results {
  std::vector<double> values;
  std::vector<double> gradients;
};

/// The upstream gradient is 1 unless `is_weighted`.
Results results_of(const Function& function, const Tensor& input, DType dtype, bool is_weighted = false) {
  const Tensor x = input.to(dtype).clone().requires_grad_();
  const Tensor y = function(x);
  Generator same_every_time(1);
  const GeneratorScope scope(same_every_time);
  y.backward((is_weighted ? randn(y.shape()) : ones(y.shape())).to(dtype));
  return {y.to_vector<double>(), x.grad().to_vector<double>()};
}

void expect_each_close(const std::vector<double>& got, const std::vector<double>& want, const std::vector<double>& x,
                       double bound, const Slack& slack = {}) {
  for (size_t i = 0; i < want.size(); ++i) {
    if (!(std::abs(want[i]) < kLargest)) continue;
    const double extra = x[i] >= slack.low && x[i] <= slack.high ? slack.error : 0;
    if (std::abs(got[i] - want[i]) <= (bound * std::max(std::abs(want[i]), kSmallest)) + extra) continue;
    FAIL() << "at " << x[i] << ": " << got[i] << " is off by " << (got[i] / want[i]) - 1 << " of " << want[i];
  }
}

/// Relative to the largest of them, for results that are sums of both signs.
void expect_all_close(const std::vector<double>& got, const std::vector<double>& want, double bound) {
  double largest = 0;
  for (const double value : want) largest = std::max(largest, std::abs(value));
  expect_each_close(got, want, want, 0, {(bound * largest) + (1e-6 * kSmallest)});
}

Tensor powers_of_ten(double first, double last) { return pow(10, linspace(first, last, 256)); }

/// In separate tensors, since one extreme value sends its neighbours to another kernel too.
std::vector<Tensor> whole_range() {
  std::vector<Tensor> parts;
  for (const Tensor& part : {powers_of_ten(-37, 0), linspace(0, 12, 512), linspace(12, 85, 256), linspace(85, 105, 256),
                             powers_of_ten(2, 8.9), powers_of_ten(9, 38.5)}) {
    parts.push_back(cat({-part, part}));
  }
  return parts;
}

/// `through` gives the same values by way of another operator.
void check(const Sweep& sweep, const Function& function, const Tensor& input,
           const Function& through = &Tensor::clone) {
  const auto inputs = input.to_vector<double>();
  const Results want = results_of(sweep.function, input, Float64);
  const Function both = OF_X(function(through(std::move(x))));
  const Results got = results_of(both, input, Float32);
  expect_each_close(got.values, want.values, inputs, sweep.bound, sweep.value);
  expect_each_close(got.gradients, want.gradients, inputs, sweep.bound, sweep.gradient);
  const NoGradGuard inference;
  expect_each_close(both(input).to_vector<double>(), want.values, inputs, sweep.bound, sweep.value);
}

std::vector<Sweep> activations() {
  constexpr Slack kNearRoot{2e-7, -2, -0.5};
  constexpr Slack kSubnormalPower{2e-43, -kInf, -87};
  return {
      {"relu", relu, relu_},
      {"relu6", relu6, relu6_},
      {"hardtanh", OF_X(hardtanh(std::move(x))), OF_X(hardtanh_(x))},
      {"leaky_relu", OF_X(leaky_relu(std::move(x))), OF_X(leaky_relu_(x))},
      {"elu", OF_X(elu(std::move(x), {0.5})), OF_X(elu_(x, {0.5}))},
      // This is oneDNN's kernel, as in PyTorch, and its tail is precise only in absolute terms. On AVX-512 it
      // works out twice the result, so both overflow from half of the largest number on.
      {"gelu", OF_X(gelu(std::move(x))), {}, {2e-6, -15, -1}, {2e-6, -15, -0.3}, 5e-6, kLargest / 2},
      // Far out, the rounding of a cube is multiplied by an exponent of up to 87.
      {"gelu tanh", OF_X(gelu(std::move(x), {"tanh"})), {}, {1e-42}, kNearRoot, 3e-5},
      {"silu", silu, silu_, kSubnormalPower, kNearRoot, 1e-5},
      {"mish", mish, mish_, kSubnormalPower, kNearRoot, 1e-5},
      {"softplus", OF_X(softplus(std::move(x)))},
      {"softplus with options", OF_X(softplus(std::move(x), {.beta = -2, .threshold = 3}))},
      // These two gradients come from a result that is close to 1.
      {"sigmoid", sigmoid, sigmoid_, {}, {1e-7, 1}, 5e-6},
      {"tanh", OF_X(tanh(std::move(x))), tanh_, {}, {4e-7}},
      {"hardswish", hardswish, hardswish_},
      {"hardsigmoid", hardsigmoid, hardsigmoid_},
      {"logsigmoid", logsigmoid},
      {"selu", selu, selu_},
      {"celu", OF_X(celu(std::move(x), {0.5})), OF_X(celu_(x, {0.5}))},
      {"softsign", softsign},
  };
}

TEST(Accuracy, OfActivationsAloneInPlaceAndFused) {
  const std::vector<std::pair<const char*, Function>> sources{
      {"alone", &Tensor::clone},
      {"linear", OF_X(linear(x.reshape({-1, 1}), ones({1, 1})))},
      {"conv1d", OF_X(conv1d(x.reshape({1, 1, -1}), ones({1, 1, 1})))},
      {"conv2d", OF_X(conv2d(x.reshape({1, 1, 16, -1}), ones({1, 1, 1, 1})))},
      {"batch_norm", OF_X(batch_norm(x.reshape({-1, 16}), zeros({16}), ones({16}), {}, {}, {.eps = 0}))}};
  for (const Sweep& sweep : activations()) {
    for (const auto& [name, source] : sources) {
      SCOPED_TRACE(std::string(sweep.name) + ", " + name);
      for (const Tensor& x : whole_range()) {
        check(sweep, sweep.function, clamp(x, {}, sweep.largest_input), source);
        if (sweep.in_place) check(sweep, sweep.in_place, x, source);
      }
    }
  }
}

TEST(Accuracy, OfTheFloat64Tails) {
  const auto at = [](const Function& function, double x) { return results_of(function, tensor(x), Float64); };
  EXPECT_DOUBLE_EQ(at(OF_X(softplus(x)), -50).values[0], std::exp(-50));
  EXPECT_DOUBLE_EQ(at(mish, -50).values[0], -50 * std::exp(-50));
  EXPECT_DOUBLE_EQ(at(OF_X(elu(x)), -0x1p-80).values[0], -0x1p-80);
  EXPECT_DOUBLE_EQ(at(OF_X(elu(x)), -50).gradients[0], std::exp(-50));
  EXPECT_NEAR(at(OF_X(gelu(x, {"tanh"})), -8).values[0] / -3.107782937e-21, 1, 1e-8);
  EXPECT_DOUBLE_EQ(at(OF_X(binary_cross_entropy(x, zeros_like(x))), 0x1p-80).values[0], 0x1p-80);
  const Results logits = at(OF_X(binary_cross_entropy_with_logits(x, zeros_like(x))), -50);
  EXPECT_DOUBLE_EQ(logits.values[0], std::exp(-50));
  EXPECT_DOUBLE_EQ(logits.gradients[0], std::exp(-50));
  EXPECT_EQ(var(full({1000}, 0.1, {.dtype = Float64})).item<double>(), 0);
}

TEST(Accuracy, OfTanhsGradientWhereItSaturates) {
  // Half an ulp of the result, twice, and the rounding of its square.
  const Sweep sweep{"tanh", OF_X(tanh(x)), {}, {}, {1e-7}};
  check(sweep, sweep.function, linspace(3, 10, 1024));
}

TEST(Accuracy, OfMathAndLossesElementByElement) {
  const auto with_logits = [](double target, const Tensor& pos_weight = {}) -> Function {
    return OF_X(binary_cross_entropy_with_logits(x, full_like(x, target), {{}, "none", pos_weight}));
  };
  const std::vector<Sweep> sweeps{{"exp", OF_X(exp(x))},
                                  {"log", OF_X(log(abs(x)))},
                                  {"sqrt", OF_X(sqrt(abs(x)))},
                                  {"pow", OF_X(pow(abs(x), 0.25))},
                                  {"prelu", OF_X(prelu(x.reshape({-1, 16}), full({16}, 0.25, {.dtype = x.dtype()})))},
                                  {"mse", OF_X(mse_loss(x, zeros_like(x), {"none"}))},
                                  {"smooth_l1", OF_X(smooth_l1_loss(x, zeros_like(x), {"none"}))},
                                  {"huber", OF_X(huber_loss(x, zeros_like(x), {"none", 0x1p40}))},
                                  {"logits of 0", with_logits(0)},
                                  {"logits of 1", with_logits(1)},
                                  {"weighted logits", with_logits(1, tensor(3.0))},
                                  {"logits of a quarter", with_logits(0.25), {}, {}, {1e-7, -2, 0}}};
  for (const Sweep& sweep : sweeps) {
    SCOPED_TRACE(sweep.name);
    for (const Tensor& x : whole_range()) check(sweep, sweep.function, x);
  }
  const Tensor probabilities = cat({powers_of_ten(-37, -0.3), 1 - powers_of_ten(-7, -0.3)});
  for (const double target : {0, 1}) {
    const Sweep sweep{"bce", OF_X(binary_cross_entropy(x, full_like(x, target), {.reduction = "none"}))};
    check(sweep, sweep.function, probabilities);
  }
}

TEST(Accuracy, OfMathematicalFunctions) {
  // Outside a function's domain, float64 gives NaN, and the sweep passes over those.
  constexpr Slack kSubnormal{kSmallest};  // A divisor overflows.
  constexpr Slack kLogitsRoot{2e-7, 0.3, 0.7};
  const std::vector<Sweep> sweeps{{"sin", OF_X(x.sin())},
                                  {"cos", OF_X(x.cos())},
                                  {"tan", OF_X(x.tan())},
                                  {"asin", OF_X(x.asin())},
                                  {"acos", OF_X(x.acos())},
                                  {"atan", OF_X(x.atan()), {}, {}, kSubnormal},
                                  {"atan2", OF_X(atan2(0.5, x)), {}, {}, kSubnormal},
                                  {"sinh", OF_X(x.sinh())},
                                  {"cosh", OF_X(x.cosh())},
                                  // The rounding of the square is multiplied by an exponent of up to 87.
                                  {"erf", OF_X(x.erf()), {}, {}, {}, 1e-5},
                                  {"erfinv", OF_X(x.erfinv()), {}, {}, {}, 1e-5},
                                  {"log1p", OF_X(x.log1p())},
                                  {"expm1", OF_X(x.expm1())},
                                  {"log2", OF_X(x.log2())},
                                  {"log10", OF_X(x.log10()), {}, {}, kSubnormal},
                                  {"exp2", OF_X(x.clamp_max(127.5).exp2())},
                                  {"rsqrt", OF_X(x.rsqrt())},
                                  {"reciprocal", OF_X(x.reciprocal())},
                                  {"lgamma", OF_X(x.lgamma())},
                                  {"digamma", OF_X(x.digamma())},
                                  {"logit", OF_X(x.logit()), {}, kLogitsRoot},
                                  {"logaddexp", OF_X(logaddexp(x, 0))},
                                  {"remainder", OF_X(x % 0.75)},
                                  {"power of a number", OF_X(pow(1.5, x))}};
  for (const Sweep& sweep : sweeps) {
    SCOPED_TRACE(sweep.name);
    for (const Tensor& x : whole_range()) check(sweep, sweep.function, x);
  }
  EXPECT_TRUE(equal(log10(pow(10, arange(11.0))), arange(11.0)));
  EXPECT_TRUE(equal(log2(exp2(arange(-140.0, 128.0))), arange(-140.0, 128.0)));
}

struct Spread {
  double mean;
  double deviation;

  Tensor draw(const Shape& shape) const { return randn(shape) * deviation + mean; }
  std::string name() const { return testing::PrintToString(std::pair(mean, deviation)); }
};

const std::vector<Spread> kSpreads{{0, 1},   {0, 1e-24},  {0, 1e-4}, {0, 1e11}, {0, 1e15},
                                   {100, 1}, {-1e4, 0.1}, {1e6, 1},  {0, 1e20}, {0, 1e35}};

void check_rows(const Function& function, const Tensor& x, double bound) {
  const Results got = results_of(function, x, Float32, true);
  const Results want = results_of(function, x, Float64, true);
  expect_all_close(got.values, want.values, bound);
  expect_all_close(got.gradients, want.gradients, bound);
}

TEST(Accuracy, OfReductionsAndSoftmax) {
  manual_seed(0);
  const std::vector<std::pair<const char*, Function>> functions{
      {"sum", OF_X(sum(x, 1))},
      {"mean", OF_X(mean(x, 1))},
      {"std", OF_X(kiln::std(x, 1))},
      {"norm", OF_X(norm(x, 2, 1))},
      {"norm of order 3", OF_X(norm(x, 3, 1))},
      {"softmax", OF_X(softmax(x, 1))},
      {"log_softmax", OF_X(log_softmax(x, 1))},
      {"cross_entropy", OF_X(cross_entropy(x, arange(3), {.reduction = "none"}))}};
  for (const Spread& spread : kSpreads) {
    for (const int64_t width : {5, 1500}) {
      const Tensor rows = spread.draw({3, width});
      for (const auto& [name, function] : functions) {
        SCOPED_TRACE(name + spread.name());
        check_rows(function, rows, 2e-6);
      }
      if (spread.deviation < 1e19) check_rows(OF_X(var(x, 1)), rows, 2e-7);
    }
  }
  EXPECT_FLOAT_EQ(var(tensor({1.0, -1.0}).expand({5000, 2}) * 1e18, {}, {.correction = 0}).item(), 1e36F);
}

TEST(Accuracy, OfGradientsThatAreLongSums) {
  using Layer = Tensor (*)(const Tensor&, const Tensor&);
  for (const Layer layer : std::initializer_list<Layer>{
           [](const Tensor& x, const Tensor& w) { return batch_norm(x, {}, {}, {}, w, {.training = true}); },
           [](const Tensor& x, const Tensor& w) { return group_norm(x, 2, {}, w); },
           [](const Tensor& x, const Tensor& w) { return layer_norm(x.transpose(1, 2), 4, {}, w); },
           [](const Tensor& x, const Tensor& w) { return prelu(-ones_like(x), -w); }}) {
    const Tensor weight = ones({4}, {.requires_grad = true});
    const Tensor y = layer(randn({2, 4, 100'005}), weight);
    y.backward(full(y.shape(), 0.1));
    EXPECT_TRUE(allclose(weight.grad(), full({4}, 20'001.0), {.rtol = 5e-5})) << weight.grad();
  }
}

TEST(Accuracy, OfInterpolationsGradientAlongALongAxis) {
  const Tensor x = randn({1, 16, 3001}, {.requires_grad = true});
  sum(interpolate(x, {.size = 9003, .mode = "linear"})).backward();
  EXPECT_TRUE(allclose(x.grad(), full({}, 3.0), {.rtol = 1e-3}));
}

TEST(Accuracy, OfTheLogarithmOfALikelyClass) {
  const Tensor gaps = linspace(0, 20, 256);
  const Tensor logits = stack({zeros_like(gaps), -gaps}, 1);
  const auto want = (-softplus(-gaps.to(Float64))).to_vector<double>();
  // The sum of the powers is rounded next to 1.
  expect_each_close(log_softmax(logits, 1).select(1, 0).to_vector<double>(), want, want, 3e-7, {6e-8});
  EXPECT_LE(amax(log_softmax(logits, 1)).item(), 0);
}

/// Runs with fusion and without, since batch norm has a kernel for each.
class NormAccuracy : public testing::TestWithParam<bool> {
 protected:
  void SetUp() override {
    set_fusion_enabled(GetParam());
    manual_seed(0);
  }
  void TearDown() override { set_fusion_enabled(was_fusing_); }

  const Function layer_ = OF_X(layer_norm(x, x.size(-1)));
  const Function group_ = OF_X(group_norm(x, 2));
  const Function batch_ = OF_X(batch_norm(x, {}, {}, {}, {}, {.training = true}));

 private:
  bool was_fusing_ = fusion_enabled();
};

TEST_P(NormAccuracy, HoldsAtAnyScaleAndMean) {
  for (const Spread& spread : kSpreads) {
    SCOPED_TRACE(spread.name());
    const Tensor rows = spread.draw({2, 4, 301});
    // A mean that is kept in float32 is off by half an ulp.
    const double bound = 1e-6 + (6e-8 * std::abs(spread.mean) / spread.deviation);
    check_rows(layer_, rows, bound);
    check_rows(group_, rows, bound);
    // These need squares that float32 can hold, as in PyTorch.
    if (spread.deviation > 1e17) continue;
    check_rows(batch_, rows, bound);
    check_rows(OF_X(local_response_norm(x, 5)), rows, 2e-6);
    check_rows(OF_X(local_response_norm(x, 3, {.alpha = 1, .beta = 0.5})), rows, 1e-5);
  }
}

TEST_P(NormAccuracy, TakesAConstantToZero) {
  for (const double value : {7.3, 255.1, -101325.3, 1.7e7, 1e30}) {
    const Tensor x = full({2, 4, 5001}, value);
    for (const Function& norm : {layer_, group_, batch_}) EXPECT_EQ(amax(abs(norm(x))).item(), 0) << value;
    EXPECT_EQ(amax(abs(batch_norm(x, full({4}, value), zeros({4})))).item(), 0) << value;
  }
}

TEST_P(NormAccuracy, IsNotThrownByAnOutlierInTheFirstPixel) {
  const Tensor x = randn({1, 2, 20000});
  x.select(2, 0).fill_(1e4);
  for (const Function& norm : {layer_, group_, batch_}) check_rows(norm, x, 2e-6);
}

INSTANTIATE_TEST_SUITE_P(Fusion, NormAccuracy, testing::Bool());

}  // namespace
}  // namespace kiln
