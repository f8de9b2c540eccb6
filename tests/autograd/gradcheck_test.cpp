#include <kiln/autograd.h>
#include <kiln/gtest.h>
#include <kiln/ops.h>
#include <kiln/random.h>

#include <cmath>

#include "expect_error.h"
#include "expect_tensor.h"

namespace kiln {
namespace {

using testing::HasSubstr;
using testing::Not;

/// The identity, with `spoil` applied to its gradient.
Tensor spoiled(const Tensor& x, const std::function<Tensor(const Tensor&)>& spoil) {
  return autograd::apply(
      "spoiled", {x}, [&](auto&) { return x; },
      [spoil](auto&, const Tensor& grad) { return std::vector{spoil(grad)}; });
}

Tensor scaled_gradient(const Tensor& x, const Operand& factor) {
  return spoiled(x, [factor](const Tensor& grad) { return grad * factor; });
}

Tensor own_square(const Tensor& x) { return x * x; }

class Gradcheck : public testing::Test {
 protected:
  void SetUp() override { manual_seed(0); }
};

TEST_F(Gradcheck, TakesAnyKindOfCallable) {
  const Tensor a = randn({3, 4});
  const Tensor b = randn({4});
  EXPECT_THAT(square, HasCorrectGradients({a}));
  EXPECT_THAT([](Tensor x, const Tensor& y) { return x *= y; }, HasCorrectGradients({a, b}));
  EXPECT_THAT([](auto x, auto y) { return std::vector({x * y, argmax(x), exp(y)}); }, HasCorrectGradients({a, b}));
  EXPECT_THAT([](const auto& x) { return cross_entropy(x[0], x[1]); }, HasCorrectGradients({a, tensor({0, 3, 1})}));
  EXPECT_THAT([&](const Tensor& x) { return x * b; }, HasCorrectGradients({b}));
  EXPECT_THAT(square, HasCorrectGradients({a.to(DType::Float64).t()}));
  EXPECT_ERROR("cannot be called with 2 tensors", gradcheck(square, {a, b}));
  EXPECT_ERROR("no floating-point input", gradcheck(square, {arange(3)}));
  EXPECT_ERROR("no floating-point tensor", gradcheck([](const Tensor& x) { return x > 0; }, {a}));
  EXPECT_ERROR("must be positive", gradcheck(square, {a}, {.eps = 0}));
}

TEST_F(Gradcheck, CatchesOnePercentAtAnyScale) {
  for (const double input_scale : {1e-6, 1.0, 1e6}) {
    for (const double output_scale : {1e-12, 1.0, 1e12}) {
      const Tensor x = randn({20}) * input_scale;
      const auto off_by = [&](double factor) {
        return [=](const Tensor& v) { return own_square(scaled_gradient(v, factor)) * output_scale; };
      };
      EXPECT_THAT(off_by(1), HasCorrectGradients({x}));
      EXPECT_THAT(off_by(1.01), Not(HasCorrectGradients({x})));
    }
  }
}

TEST_F(Gradcheck, CatchesOnePercentInASmallGradientBesideLargeOnes) {
  const auto small_input = [](const Tensor& a, const Tensor& b) { return a + 1e-4 * scaled_gradient(b, 1.01); };
  EXPECT_EQ(gradcheck(small_input, {randn({5}), randn({5})}).input, "input 1");
  EXPECT_FALSE(gradcheck(small_input, {randn({5}), randn({5})}));
  EXPECT_FALSE(gradcheck([](const Tensor& x) { return own_square(scaled_gradient(x, tensor({1, 1.01}))); },
                         {tensor({1, 1e-3})}));
}

TEST_F(Gradcheck, ReportsTheWorstElement) {
  const Tensor factors = tensor({{1, 1.01, 1}, {1, 1, 2}});
  const auto function = [&](const Tensor& a, const Tensor& b) { return a * scaled_gradient(b, factors); };
  const std::vector inputs{ones({2, 3}), ones({2, 3})};
  const GradcheckResult result = gradcheck(function, inputs);
  EXPECT_FALSE(result);
  EXPECT_EQ(result.checked, 12);
  EXPECT_NEAR(result.analytic / result.numeric, 2, 1e-6);
  testing::StringMatchResultListener explanation;
  EXPECT_FALSE(testing::ExplainMatchResult(HasCorrectGradients(inputs), function, &explanation));
  EXPECT_THAT(explanation.str(), HasSubstr("failed on 12 elements. The worst is input 1 at [1, 2]: backward gives "));
}

TEST_F(Gradcheck, CatchesWhatAnUpstreamOfOnesWouldHide) {
  const auto transposed = [](const Tensor& x) { return spoiled(x, [](const Tensor& grad) { return grad.t(); }); };
  EXPECT_FALSE(gradcheck(transposed, {randn({3, 3})}));
}

TEST_F(Gradcheck, CatchesMissingAndNanGradients) {
  EXPECT_FALSE(gradcheck([](const Tensor& x) { return x.detach() * 2; }, {randn({3})}));
  EXPECT_FALSE(gradcheck([](const Tensor& x) { return scaled_gradient(x, std::nan("")); }, {randn({3})}));
  EXPECT_FALSE(gradcheck([](const Tensor& x) { return log(x); }, {tensor({1.0, -1.0})}));
  EXPECT_FALSE(gradcheck([](const Tensor& x) { return sqrt(x * x); }, {tensor({1.0, 0.0})}));
}

TEST_F(Gradcheck, SamplesALargeInputButFindsAFloat32FaultAnywhere) {
  const Tensor x = randn({5000});
  const GradcheckResult result = gradcheck(square, {x}, {.max_elements = 10});
  EXPECT_TRUE(result) << result;
  EXPECT_LE(result.checked, 12);
  const auto one_wrong = [](const Tensor& v) {
    return spoiled(v, [](const Tensor& grad) {
      if (grad.dtype() == DType::Float32) grad[4321] *= 1.01;
      return grad;
    });
  };
  const GradcheckResult wrong = gradcheck(one_wrong, {x}, {.max_elements = 10});
  EXPECT_FALSE(wrong);
  EXPECT_EQ(wrong.index, Shape{4321});
}

TEST_F(Gradcheck, CopesWithKinksAndTiesButIsNotFooledByThem) {
  const std::vector<std::function<Tensor(const Tensor&)>> functions{
      [](const Tensor& x) { return abs(x); }, [](const Tensor& x) { return clamp(x, 0); },
      [](const Tensor& x) { return amax(x); }, [](const Tensor& x) { return norm(x); }};
  for (const auto& function : functions) {
    const GradcheckResult result = gradcheck(function, {zeros({6})});
    EXPECT_TRUE(result) << result;
    EXPECT_FALSE(gradcheck([&](const Tensor& x) { return function(scaled_gradient(x, 1.01)); }, {zeros({6})}));
  }
  EXPECT_EQ(gradcheck(functions[1], {tensor({0.0, 1, 0, -1})}).kinks, 2);
  const auto wild_at_zero = [](const Tensor& x) { return maximum(scaled_gradient(x, where(x == 0, 100, 1)), 0); };
  EXPECT_FALSE(gradcheck(wild_at_zero, {tensor({0.0, 1})}));
}

TEST_F(Gradcheck, CopesWithPolesFlatPointsAndCancellation) {
  EXPECT_THAT([](const Tensor& x) { return log(x); }, HasCorrectGradients({tensor({1e-9, 1, 100})}));
  EXPECT_THAT([](const Tensor& x) { return pow(x, 3); }, HasCorrectGradients({zeros({3})}));
  const auto centered = [](const Tensor& x, const Tensor& bias) { return x + bias - mean(x + bias, 0); };
  EXPECT_THAT(centered, HasCorrectGradients({randn({50, 3}), randn({3})}));
  EXPECT_THAT([](const Tensor& x) { return sum(exp(x) / sum(exp(x))); }, HasCorrectGradients({randn({7})}));
}

TEST_F(Gradcheck, ReplaysRandomNumbersAndLeavesTheGeneratorAlone) {
  const Tensor x = randn({30});
  const uint64_t position = default_generator().position();
  EXPECT_THAT([](const Tensor& v) { return v * (rand_like(v) > 0.5) * randn({30}); }, HasCorrectGradients({x}));
  EXPECT_EQ(default_generator().position(), position);
}

TEST_F(Gradcheck, ChecksOnlyTheMarkedInputsIfThereAreAny) {
  const auto function = [](const Tensor& a, const Tensor& b) { return a * b.detach(); };
  EXPECT_FALSE(gradcheck(function, {randn({2}), randn({2})}));
  const NoGradGuard no_grad;
  EXPECT_TRUE(gradcheck(function, {randn({2}, {.requires_grad = true}), randn({2})}));
}

struct Scale {
  Tensor gain = tensor({2.0, 3.0}, {.requires_grad = true});
  Tensor calls = tensor(0);
  Tensor level = ones({2});
  double fault = 1;

  std::vector<std::pair<std::string, Tensor>> named_parameters() const { return {{"gain", gain}}; }
  std::vector<std::pair<std::string, Tensor>> named_buffers() const { return {{"calls", calls}, {"level", level}}; }
  Tensor forward(Tensor x) const {
    level += (calls += 1);
    return abs(x *= scaled_gradient(gain, fault) - 2) * level;
  }
};

TEST_F(Gradcheck, ChecksAModulesParametersAndLeavesNoTrace) {
  Scale module;
  const Tensor x = tensor({4.0, 5.0}, {.requires_grad = true});
  const Tensor earlier = sum(x * module.gain);
  x.set_grad(ones({2}));
  EXPECT_THAT(module, HasCorrectGradients({x}));
  module.fault = 1.01;
  const GradcheckResult result = gradcheck(module, {x});
  EXPECT_FALSE(result);
  EXPECT_EQ(result.input, "gain");
  EXPECT_ERROR("do not broadcast", gradcheck(module, {ones({3})}));

  EXPECT_VALUES(cat({x, x.grad(), module.gain, module.level, module.calls.unsqueeze(0)}), 4, 5, 1, 1, 2, 3, 1, 1, 0);
  EXPECT_FALSE(module.gain.grad().defined());
  earlier.backward();
  EXPECT_VALUES(module.gain.grad(), 4, 5);
}

TEST_F(Gradcheck, FindsOneWrongElementAmongMoreThanItSamples) {
  for (const int64_t wrong : {0, 1234, 4999}) {
    const Tensor factors = ones({5000});
    factors[wrong].fill_(0.99);
    const GradcheckResult result =
        gradcheck([&](const Tensor& x) { return own_square(scaled_gradient(x, factors)); }, {rand({5000}) + 1});
    EXPECT_FALSE(result);
    EXPECT_EQ(result.index, Shape{wrong});
  }
}

}  // namespace
}  // namespace kiln
