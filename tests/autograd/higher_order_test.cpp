// Gradients of gradients. The operator tables check each operator's second derivatives.

#include <kiln/gtest.h>
#include <kiln/kiln.h>

#include "expect_error.h"
#include "expect_tensor.h"

namespace kiln {
namespace {

using Tensors = std::vector<Tensor>;
using autograd::grad;
using ::testing::HasSubstr;
using ::testing::Not;

Tensor leaf(std::initializer_list<double> values) {
  return tensor(std::vector(values)).to(DType::Float32).requires_grad_();
}
Tensor slope(const Tensor& y, const Tensor& x) { return grad({sum(y)}, {x}, {.create_graph = true})[0]; }

TEST(HigherOrder, GoesToAnyOrder) {
  const Tensor x = zeros({1}, {DType::Float64, true});
  // The tangent numbers, with alternating signs.
  Tensor y = tanh(x);
  for (const double expected : {1, 0, -2, 0, 16, 0, -272, 0}) {
    y = slope(y, x);
    EXPECT_NEAR(y.item<double>(), expected, 1e-9);
  }
  const Tensor base = leaf({2});
  Tensor power = pow(base, 9);
  for (int order = 0; order < 8; ++order) power = slope(power, base);
  EXPECT_FLOAT_EQ(power.item(), 362880 * 2);
}

TEST(HigherOrder, ThirdDerivativesOfANetworkAreRight) {
  manual_seed(0);
  const auto network = [](const Tensor& x, const Tensor& w) {
    const Tensor y = layer_norm(silu(max_pool2d(conv2d(x, w), 2, {.stride = 1})).flatten(1), 8);
    return slope(cross_entropy(y, tensor({1, 5})), x);
  };
  EXPECT_THAT(network, HasCorrectSecondGradients({randn({2, 1, 4, 4}), randn({2, 1, 2, 2})}, {.max_elements = 8}));
}

TEST(HigherOrder, BackwardLeavesGradientsWithAGraph) {
  const Tensor x = leaf({2});
  for (int round = 0; round < 2; ++round) sum(pow(x, 3)).backward({.create_graph = true});
  const Tensor first = x.grad();
  EXPECT_VALUES(first, 24);
  x.set_grad({});
  sum(first).backward();
  EXPECT_VALUES(x.grad(), 24);
  EXPECT_FALSE(x.grad().requires_grad());
}

TEST(HigherOrder, AGradientWithAGraphDoesNotKeepItsLeafAlive) {
  const size_t before = pool::stats().used_bytes;
  {
    const Tensor x = ones({1 << 20}, {.requires_grad = true});
    sum(exp(x)).backward({.create_graph = true});
  }
  EXPECT_EQ(pool::stats().used_bytes, before);
}

TEST(HigherOrder, AFlatDerivativeGivesZerosWithoutRunningTheGraphBehindIt) {
  const Tensor x = leaf({1, -1});
  const Tensor bias = leaf({0.5});
  const Tensor w = leaf({3});
  const Tensor penalty = sum(pow(slope(relu(x + bias) * w, x), 2));
  profiler::start();
  penalty.backward();
  profiler::stop();
  EXPECT_THAT(profiler::table(), Not(HasSubstr("add ")));
  EXPECT_VALUES(w.grad(), 6);
  EXPECT_VALUES(bias.grad(), 0);
}

TEST(HigherOrder, EachGradientIsATensorOfItsOwn) {
  const Tensor a = leaf({1});
  const Tensor b = leaf({2});
  const Tensors both = grad({sum(pow(a + b, 2))}, {a, b}, {.create_graph = true});
  const Tensors back = grad({sum(2 * both[0] + 3 * both[1])}, both);
  EXPECT_VALUES(back[0], 2);
  EXPECT_VALUES(back[1], 3);
}

TEST(HigherOrder, FollowsViewsAndWritesInPlace) {
  const auto function = [](const Tensor& x, const Tensor& y) {
    const Tensor whole = (x * x).t().contiguous().t();
    const Tensor column = whole.select(1, 0);
    whole[1] *= y;
    whole.slice(1, 1, 3).copy_(exp(y.slice(0, 0, 2)));
    return Tensors{pow(whole, 2), column * column.expand({2, 2})};
  };
  EXPECT_THAT(function, HasCorrectSecondGradients({randn({2, 3}), randn({3})}));
}

TEST(HigherOrder, OneTensorMayBeSeveralInputsOfAnOperator) {
  const auto function = [](const Tensor& x) { return scaled_dot_product_attention(x, x, tanh(x)); };
  EXPECT_THAT(function, HasCorrectSecondGradients({randn({1, 2, 3, 4})}));
}

TEST(HigherOrder, ConvolutionsAndLinearLayersStayOnTheFastKernels) {
  nn::Sequential critic{nn::Conv2d(16, 16, 3, {.padding = 1}),
                        nn::Tanh(),
                        nn::Conv2d(16, 16, 4, {.stride = 2}),
                        nn::Tanh(),
                        nn::ConvTranspose2d(16, 16, 2),
                        nn::Flatten(),
                        nn::Linear(1024, 1)};
  const Tensor x = randn({4, 16, 16, 16}, {.requires_grad = true});
  profiler::start();
  sum(pow(slope(critic(x), x), 2)).backward();
  profiler::stop();
  EXPECT_THAT(profiler::table(), HasSubstr("kiln:winograd"));
  EXPECT_THAT(profiler::table(), Not(HasSubstr("eigen")));
}

TEST(HigherOrder, PassesTheChecks) {
  nn::Sequential model{nn::Conv2d(2, 4, 3), nn::BatchNorm2d(4), nn::GELU(),
                       nn::MaxPool2d(2),    nn::Flatten(),      nn::Linear(16, 3)};
  const Tensor x = randn({4, 2, 6, 6}, {.requires_grad = true});
  const auto second = [&] {
    return grad({sum(pow(slope(cross_entropy(model(x), tensor({0, 1, 2, 0})), x), 2))}, {x})[0];
  };
  const Tensor expected = second();
  set_checks({.nan = true, .reference = true});
  const Tensor checked = second();
  set_checks({});
  EXPECT_TRUE(allclose(checked, expected, {.rtol = 1e-3, .atol = 1e-6}));
}

/// x^3, with the backward half that is given.
Tensor cube(const Tensor& x, const autograd::BackwardFunction& backward) {
  const auto forward = [&](autograd::ForwardContext& context) {
    context.save_for_backward({x, x * x});
    return x * x * x;
  };
  return autograd::apply("cube", {x}, forward, backward);
}

TEST(UserFunctions, AreDifferentiatedAgainIfWrittenWithOperators) {
  const auto function = [](const Tensor& x) {
    return cube(x, [](auto& context, const Tensor& g) { return Tensors{mul_(g, 3) * pow(context.saved(0), 2)}; });
  };
  EXPECT_THAT(function, HasCorrectSecondGradients({randn({5})}));
}

TEST(UserFunctions, RefuseASecondDerivativeThatTheGraphCannotSee) {
  const std::vector<std::pair<const char*, autograd::BackwardFunction>> halves{
      {"it saved a tensor that is neither",
       [](auto& context, const Tensor& g) { return Tensors{3 * g * context.saved(1)}; }},
      {"its backward function does not",
       [](auto& context, const Tensor& g) { return Tensors{3 * g * std::pow(context.saved(0).item(), 2)}; }},
      {"its backward function does not",
       [](auto& context, const Tensor& g) { return Tensors{3 * g.detach() * pow(context.saved(0).detach(), 2)}; }}};
  for (const auto& [reason, half] : halves) {
    const Tensor x = leaf({2});
    const Tensor first = slope(cube(x, half), x);
    EXPECT_VALUES(first, 12);
    EXPECT_ERROR(std::string("cube: it cannot be differentiated again, because ") + reason, sum(first + x).backward());
  }
}

TEST(UserFunctions, MayUseARawKernelThroughAnotherFunction) {
  const auto slope_of_cube = [](const Tensor& x) {
    const auto forward = [&](autograd::ForwardContext& context) {
      context.save_for_backward({x});
      return full({1}, 3 * std::pow(x.item(), 2));
    };
    return autograd::apply("slope", {x}, forward,
                           [](auto& context, const Tensor& g) { return Tensors{6 * g * context.saved(0)}; });
  };
  set_checks({.reference = true});
  const Tensor x = leaf({2});
  const Tensor y =
      cube(x, [&](auto& context, const Tensor& g) { return Tensors{g * relu(slope_of_cube(context.saved(0)))}; });
  EXPECT_VALUES(slope(slope(y, x), x), 12);
  set_checks({});
}

TEST(UserFunctions, GradgradcheckFindsAWrongSecondDerivative) {
  const auto function = [](const Tensor& x) {
    return cube(x, [](auto& context, const Tensor& g) {
      return Tensors{3 * g * context.saved(0) * context.saved(0).detach()};
    });
  };
  EXPECT_THAT(function, HasCorrectGradients({randn({5})}));
  EXPECT_THAT(function, Not(HasCorrectSecondGradients({randn({5})})));
}

/// The index of the largest value, exp(x) and x * exp(x).
Tensors growth(const Tensor& x) {
  return autograd::apply_many(
      "growth", {x},
      [&](auto& context) {
        Tensors results{argmax(x), exp(x), x * exp(x)};
        context.save_for_backward({results[1], results[2]});
        return results;
      },
      [](auto& context, const Tensors& g) {
        EXPECT_FALSE(g[0].defined());
        return Tensors{(g[1] + g[2]) * context.saved(0) + g[2] * context.saved(1)};
      });
}

TEST(UserFunctions, MayHaveSeveralResults) {
  EXPECT_THAT(growth, HasCorrectGradients({randn({4})}));
  EXPECT_THAT(growth, HasCorrectSecondGradients({randn({4})}));
  EXPECT_THAT([](const Tensor& x) { return growth(x)[2]; }, HasCorrectSecondGradients({randn({4})}));
  const Tensor x = leaf({0, 0});
  const Tensors results = growth(x);
  EXPECT_FALSE(results[0].requires_grad());
  results[2].retain_grad();
  sum(5 * results[2]).backward();
  EXPECT_VALUES(results[2].grad(), 5, 5);
  EXPECT_VALUES(x.grad(), 5, 5);
}

TEST(Functional, JacobianAndHessian) {
  const Tensor x = tensor({1.0, 2.0});
  EXPECT_VALUES(autograd::jacobian([](const auto& v) { return v * sum(v); }, x), 4, 1, 2, 5);
  EXPECT_VALUES(autograd::hessian([](const Tensor& v) { return v[0] * pow(v[1], 3); }, x), 0, 12, 12, 12);
  const auto blocks =
      autograd::jacobian([](const Tensor& a, const Tensor& b) { return Tensors{a * b, a}; }, {x, tensor({3.0})});
  EXPECT_VALUES(blocks[0][0], 3, 0, 0, 3);
  EXPECT_EQ(blocks[0][1].shape(), Shape({2, 1}));
  EXPECT_VALUES(blocks[1][1], 0, 0);
  const auto mixed = autograd::hessian([](const Tensor& a, const Tensor& b) { return sum(a * a * b); }, {x, x});
  EXPECT_VALUES(mixed[0][1], 2, 0, 0, 4);
  EXPECT_VALUES(mixed[1][1], 0, 0, 0, 0);
  EXPECT_FALSE(x.requires_grad());
}

TEST(Functional, ProductsAgreeWithTheMatrices) {
  manual_seed(0);
  nn::Sequential model{nn::Linear(3, 4), nn::Tanh()};
  const Tensor x = randn({3});
  const Tensor u = randn({4});
  const Tensor v = randn({3});
  const NoGradGuard no_grad;
  const Tensor jacobian = autograd::jacobian(model, x);
  const auto [value, pulled] = autograd::vjp(model, x, u);
  EXPECT_TRUE(allclose(value, model(x), {.atol = 1e-6}));
  EXPECT_FALSE(value.requires_grad());
  EXPECT_TRUE(allclose(pulled, matmul(u, jacobian), {.atol = 1e-6}));
  EXPECT_TRUE(allclose(autograd::jvp(model, x, v).second, matmul(jacobian, v), {.atol = 1e-6}));
  const auto energy = [&](const Tensor& at) { return sum(model(at)); };
  EXPECT_TRUE(allclose(autograd::hvp(energy, x, v).second, matmul(autograd::hessian(energy, x), v), {.atol = 1e-6}));
}

TEST(Functional, ResultsCanBeDifferentiated) {
  const auto function = [](const Tensor& x, const Tensor& v) {
    const auto f = [](const Tensor& at) { return softmax(at, 0); };
    const auto g = [&](const Tensor& at) { return sum(pow(f(at), 2)); };
    constexpr autograd::FunctionalOptions kGraph{.create_graph = true};
    return Tensors{autograd::jacobian(f, x, kGraph), autograd::jvp(f, x, v, kGraph).second,
                   autograd::hvp(g, x, v, kGraph).second};
  };
  EXPECT_THAT(function, HasCorrectGradients({randn({3}), randn({3})}));
}

TEST(Functional, RefusesBadCalls) {
  const Tensor x = ones({2});
  const auto twice = [](const Tensor& v) { return 2 * v; };
  EXPECT_ERROR("hessian: the function must return one number", autograd::hessian(twice, x));
  EXPECT_ERROR("vjp: v may be left out only", autograd::vjp(twice, x));
  EXPECT_ERROR("jvp: tensor 0 of v must have shape [2]", autograd::jvp(twice, x, ones({3})));
  EXPECT_ERROR("cannot be changed in place", autograd::jacobian(relu_, leaf({-2}), {.create_graph = true}));
  EXPECT_ERROR("must be floating-point", autograd::jacobian(twice, arange(2)));
  EXPECT_ERROR("does not depend on input 1",
               autograd::jacobian([](const Tensor& a, const Tensor&) { return a; }, {x, x}, {.strict = true}));
}

}  // namespace
}  // namespace kiln
