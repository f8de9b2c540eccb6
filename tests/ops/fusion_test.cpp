#include <gmock/gmock.h>
#include <kiln/optim/sgd.h>

#include "draws.h"
#include "passes.h"

namespace kiln::draws {
namespace {

/// A seeded network that keeps, shares and overwrites its intermediates. Every tensor in it has one shape.
class RandomGraph {
 public:
  explicit RandomGraph(int64_t channels) : channels_(channels), seed_(between(0, 1 << 30)) {}

  /// Inputs that keep every value far enough from a kink for rounding to leave it on its side.
  Tensors inputs(int64_t side) const {
    for (;;) {
      Tensors drawn = any_inputs(side);
      const NoGradGuard no_grad;
      near_kink_ = false;
      results_of(std::cref(*this), drawn, DType::Float64);
      if (!near_kink_) return drawn;
    }
  }

  Tensor operator()(const Tensors& in) const {
    Generator choices(seed_);
    const GeneratorScope scope(choices);
    Tensor x = in[0] * 1;
    Tensors kept{in[0]};
    for (int step = 0; step < 14; ++step) {
      if (one_in(5)) kept.push_back(x);
      x = next(std::move(x), in, kept);
    }
    // Late reads of what later steps may have written to.
    for (const Tensor& tensor : kept) x = one_in(2) ? std::move(x) + tensor : x;
    return x;
  }

 private:
  Tensors any_inputs(int64_t side) const {
    const auto weight = [&](int64_t inputs, int64_t size) {
      return (randn({channels_, inputs, size, size}) / std::sqrt(size * size * inputs)).requires_grad_();
    };
    return {randn({3, channels_, side, side}, {.requires_grad = true}),
            weight(channels_, 3),
            weight(channels_, 1),
            weight(1, 3),
            (rand({channels_}) + 0.5).requires_grad_(),
            randn({channels_}, {.requires_grad = true})};
  }

  /// Only in float64, where nothing fuses. A distance of exactly 0 comes from clamped values, and is so in float32 too.
  void note(const Tensor& distances) const {
    near_kink_ = near_kink_ || sum(logical_and(distances != 0, abs(distances) < 2e-5)).item() > 0;
  }

  Tensor before_kinks(Tensor x, std::initializer_list<double> kinks = {0}) const {
    if (x.dtype() != DType::Float64) return x;
    for (const double kink : kinks) note(x - kink);
    return x;
  }

  Tensor before_pooling(Tensor x) const {
    if (x.dtype() != DType::Float64) return x;
    const Tensor largest = max_pool2d(x, 3, {.stride = 1, .padding = 1});
    const Tensor padded = pad(x, {1, 1, 1, 1}, {.value = -1});
    for (int tap = 0; tap < 9; ++tap)
      note(largest - padded.narrow(2, tap / 3, x.size(2)).narrow(3, tap % 3, x.size(3)));
    return x;
  }

  Tensor next(Tensor x, const Tensors& in, const Tensors& kept) const {
    const Tensor bias = one_in(3) ? in[5] : Tensor();
    const auto normalize = [&](Tensor value) {
      const TensorOptions type{.dtype = value.dtype()};
      // A large eps, or a channel that has become nearly constant would turn rounding into the whole result.
      return batch_norm(std::move(value), zeros({channels_}, type), ones({channels_}, type), in[4], in[5],
                        {.training = !one_in(3), .eps = 0.1});
    };
    // The results of these two are saved by nothing, so they may be written to.
    const auto fresh = [&]() -> Tensor {
      const int64_t kind = between(1, 4);
      if (kind == 4) return normalize(std::move(x));
      Tensor y =
          conv2d(std::move(x), in[kind], bias, {.padding = kind == 2 ? 0 : 1, .groups = kind == 3 ? channels_ : 1});
      return one_in(2) ? normalize(std::move(y)) : y;
    };
    const Tensor other = pick(kept);
    switch (between(0, 9)) {
      case 0:
        return relu(before_kinks(fresh()));
      case 1:
        return hardtanh_(before_kinks(fresh(), {-1, 2}), {-1, 2});
      case 2:
        return relu_(before_kinks(fresh() += other));
      case 3:
        return tanh(other + fresh());
      case 4:
        return silu_(fresh());
      case 5:
        return max_pool2d(before_pooling(relu_(before_kinks(fresh()))), 3, {.stride = 1, .padding = 1});
      case 6: {
        const Tensor y = before_kinks(fresh());
        const Tensor before = relu(y) + y;
        y.select(1, 0) *= 2;
        return before + y;
      }
      case 7: {
        const Tensor skip = other.clone();
        Tensor total = fresh() + skip;
        skip.zero_();
        return total;
      }
      case 8:
        return relu(before_kinks(fresh()).transpose(2, 3));
      default:
        return fresh();
    }
  }

  int64_t channels_;
  uint64_t seed_;
  mutable bool near_kink_ = false;
};

/// A gradient that passes through several batch norms is a sum that mostly cancels.
void expect_close_in_norm(const Tensors& got, const Tensors& want) {
  ASSERT_EQ(got.size(), want.size());
  expect_close({got[0]}, {want[0]});
  for (size_t i = 1; i < got.size(); ++i) {
    EXPECT_LE(norm(got[i] - want[i]).item(), (1e-3 * norm(want[i]).item()) + 1e-3) << "gradient " << i;
  }
}

TEST(Fusion, RandomGraphsGiveTheSameResultsWithout) {
  for_each_seed(60, [] {
    const RandomGraph graph(pick({3, 8, 16}));
    const Tensors inputs = graph.inputs(pick({4, 7}));
    const Tensors fused = results_of(graph, inputs, DType::Float32);
    const Tensors inferred = [&] {
      const NoGradGuard no_grad;
      return results_of(graph, inputs, DType::Float32);
    }();
    const FusionOff off;
    const Tensors plain = results_of(graph, inputs, DType::Float32);
    expect_close_in_norm(fused, plain);
    expect_close(inferred, {plain[0]});
    expect_close_in_norm(fused, results_of(graph, inputs, DType::Float64));
  });
}

TEST(Fusion, AResidualBlockIsOneConvolutionInInference) {
  const NoGradGuard no_grad;
  const Tensor mean = randn({16});
  const Tensor variance = rand({16}) + 1;
  const Tensor x = conv2d(randn({2, 3, 12, 12}), randn({16, 3, 1, 1})).clone();
  // Winograd's, the pointwise and the depthwise kernel, and oneDNN's.
  for (const auto& [size, groups] : {std::pair(3, 1), {1, 1}, {3, 16}, {7, 1}}) {
    const Tensor weight = randn({16, 16 / groups, size, size});
    const auto block = [&] {
      relu(batch_norm(conv2d(x, weight, {}, {.padding = size / 2, .groups = groups}), mean, variance, {}, {}) + x)
          .materialize();
    };
    EXPECT_THAT(passes_of(block), testing::ElementsAre("convolution forward"));
    const FusionOff off;
    EXPECT_THAT(passes_of(block), testing::SizeIs(4));
  }
}

TEST(Fusion, AnActivationJoinsALinearLayer) {
  const Tensor x = randn({5, 128});
  const Tensor weight = randn({128, 128});
  EXPECT_THAT(passes_of([&] { gelu(linear(x, weight)).materialize(); }), testing::ElementsAre("linear forward"));
}

TEST(Fusion, AnyFunctionOfOneTensorJoinsAConvolution) {
  const Tensor x = randn({2, 16, 8, 8});
  const Tensor weight = randn({16, 16, 1, 1});
  const Tensor plain = conv2d(x, weight).clone();
  for (const auto function : std::initializer_list<Tensor (*)(Tensor)>{exp, [](Tensor y) { return 1 - std::move(y); },
                                                                       [](Tensor y) { return pow(std::move(y), 2); }}) {
    Tensor result;
    EXPECT_THAT(passes_of([&] { (result = function(conv2d(x, weight))).materialize(); }),
                testing::ElementsAre("convolution forward"));
    EXPECT_TRUE(equal(result, function(plain)));
  }
}

TEST(Fusion, MethodsFuseAsTheFunctionsDo) {
  const Tensor x = conv2d(randn({2, 3, 8, 8}), randn({16, 3, 1, 1})).clone();
  const Tensor weight = randn({16, 16, 1, 1});
  EXPECT_THAT(passes_of([&] { conv2d(x, weight).add(x).relu().materialize(); }),
              testing::ElementsAre("convolution forward"));
  EXPECT_THAT(passes_of([&] { conv2d(x, weight).sin().materialize(); }), testing::ElementsAre("convolution forward"));
}

TEST(Fusion, BatchNormAndReluTakeNoPassInTraining) {
  const Tensor x = randn({4, 16, 8, 8});
  const Tensor weight = randn({16, 16, 1, 1}, {.requires_grad = true});
  const auto block = [&](Tensor y) {
    return relu(batch_norm(conv2d(std::move(y), weight), {}, {}, {}, {}, {.training = true}));
  };
  EXPECT_THAT(passes_of([&] { max_pool2d(block(block(x)), 2); }),
              testing::ElementsAre("convolution forward", "pooling forward"));
  EXPECT_THAT(passes_of([&] { sum(max_pool2d(block(block(x)), 2)).backward(); }),
              testing::Each(
                  testing::Not(testing::AnyOf(testing::StartsWith("activation"), testing::StartsWith("batch_norm")))));
}

TEST(Fusion, ALinearLayersGradientWaitsForTheOptimizer) {
  const Tensor weight = randn({128, 128}, {.requires_grad = true});
  const Tensor x = randn({16, 128});
  optim::SGD optimizer({weight});
  const auto forward_and_backward = [&] {
    optimizer.zero_grad();
    sum(linear(x, weight)).backward();
  };
  EXPECT_THAT(passes_of(forward_and_backward), testing::Not(testing::Contains("linear backward")));
  EXPECT_THAT(passes_of([&] { forward_and_backward(), optimizer.step(); }), testing::Contains("linear backward"));
}

TEST(Fusion, TheUsesOfASharedWeightAddToOneGradient) {
  const auto unrolled = [](const Tensors& in) {
    Tensor state = in[0][0];
    for (int step = 1; step < 5; ++step) state = tanh(linear(in[0][step], in[1]) + matmul(state, in[2]));
    sum(linear(state.detach(), in[1])).backward();
    return linear(state, in[2]);
  };
  for_each_seed(6, [&] {
    const Tensors inputs{randn({5, 8, 70}), (randn({70, 70}) / 8).requires_grad_(),
                         (randn({70, 70}) / 8).requires_grad_()};
    expect_close(results_of(unrolled, inputs, DType::Float32, /*any_layout=*/true),
                 results_of(unrolled, inputs, DType::Float64));
  });
  const Tensor x = randn({8, 128});
  const Tensor weight = randn({128, 128}, {.requires_grad = true});
  EXPECT_THAT(
      passes_of([&] { weight.set_grad({}), sum(linear(linear(linear(x, weight), weight), weight)).backward(); }),
      testing::Not(testing::Contains("add backward")));
}

TEST(Fusion, BatchNormAndReluBetweenConvolutionsTakeNoMemory) {
  const Tensor x = randn({8, 16, 32, 32});
  const Tensor weight = randn({16, 16, 1, 1}, {.requires_grad = true});
  const auto held = [&] {
    const size_t before = pool::stats().used_bytes;
    Tensor y = x;
    for (int layer = 0; layer < 8; ++layer)
      y = relu(batch_norm(conv2d(std::move(y), weight), {}, {}, {}, {}, {.training = true}));
    return static_cast<double>(pool::stats().used_bytes - before) / (4.0 * static_cast<double>(x.numel()));
  };
  EXPECT_LT(held(), 9.5);
  const FusionOff off;
  EXPECT_GT(held(), 15.5);
}

TEST(Fusion, AWriteToAnInputLeavesAPendingResultAsItWas) {
  const Tensor x = ones({2, 4});
  const Tensor weight = ones({3, 4});
  const Tensor y = relu(linear(x, weight));
  weight.fill_(5);
  x.zero_();
  EXPECT_TRUE(equal(y, full({2, 3}, 4.0)));
}

TEST(Fusion, ARetainedGraphGivesTheSameGradientTwice) {
  const RandomGraph graph(16);
  const Tensors inputs = graph.inputs(8);
  const Tensor loss = sum(pow(graph(inputs), 2));
  const Tensor first = autograd::grad({loss}, {inputs[0]}, {.retain_graph = true})[0];
  EXPECT_TRUE(equal(autograd::grad({loss}, {inputs[0]})[0], first));
}

TEST(Fusion, LongChainsNeedNoDeepStack) {
  const Tensor x = ones({2, 2}, {.requires_grad = true});
  const Tensor identity = eye(2);
  const Tensor mean = zeros({2});
  const Tensor variance = ones({2});
  Tensor y = x;
  for (int i = 0; i < 30000; ++i) {
    y = batch_norm(i % 2 == 0 ? linear(std::move(y), identity) : std::move(y), mean, variance, {}, {}, {.eps = 0});
    y = relu(std::move(y));
  }
  sum(y).backward();
  EXPECT_TRUE(equal(y, x));
  EXPECT_TRUE(equal(x.grad(), x));
}

}  // namespace
}  // namespace kiln::draws
