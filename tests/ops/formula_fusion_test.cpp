// Runs of element-wise operators on tensors that are large enough to wait as formulas.

#include <gmock/gmock.h>

#include <thread>

#include "draws.h"
#include "memory_use.h"
#include "passes.h"

namespace kiln::draws {
namespace {

using testing::ElementsAre;
using testing::SizeIs;

/// Smooth and bounded steps, which keep, share, view and overwrite their intermediates, and end in any kind of reader.
class RandomFormulas {
 public:
  Tensors inputs() const {
    const int64_t channels = shape_[1];
    const int64_t width = shape_[3];
    return {argument(shape_),
            argument(shape_),
            argument({width}),
            argument({shape_[0], channels, 1, 1}),
            argument({}),
            (randn({5, width}) / std::sqrt(width)).requires_grad_(),
            (randn({7, channels, 1, 1}) / std::sqrt(channels)).requires_grad_()};
  }

  Tensor operator()(const Tensors& in) const {
    Generator choices(seed_);
    const GeneratorScope scope(choices);
    Tensors kept{in.begin(), in.begin() + 5};
    Tensor x = in[0] * 1;
    for (int64_t steps = between(1, 10); steps > 0; --steps) {
      if (one_in(3)) kept.push_back(x);
      x = next(std::move(x), pick(kept));
    }
    if (one_in(2)) kept.clear();
    // Behind a norm alone, the number's gradient would be a long sum that cancels to zero.
    Tensor result = read(std::move(x), in) * in[4];
    for (const Tensor& late : kept) result = one_in(4) ? std::move(result) + mean(late * late) : result;
    return result;
  }

 private:
  Tensor next(Tensor x, const Tensor& other) const {
    const int64_t dim = between(0, 3);
    switch (between(0, 12)) {
      case 0:
        return std::move(x) + other;
      case 1:
        return tanh(other * std::move(x));
      case 2:
        return x * sigmoid(x - other);
      case 3:
        return std::move(x) / (1 + pow(other, 2));
      case 4:
        return x * rsqrt(mean(x * x, dim, {.keepdim = true}) + 1);
      case 5:
        return sin(std::move(x).transpose(dim, 3) * 0.5).transpose(dim, 3);
      case 6:
        return gelu(std::move(x).reshape({-1, shape_[3]}) - 1).reshape(shape_);
      case 7: {
        const int64_t half = shape_[3] / 2;
        return cat({-x.narrow(3, half, shape_[3] - half), x.narrow(3, 0, half)}, 3) * cos(other);
      }
      case 8: {
        const Tensor input = std::move(x) - other;
        const Tensor waiting = (input + 1) * 0.5;
        input.select(dim, 0) *= 3;
        return waiting - input;
      }
      case 9:
        return (std::move(x) * 0.5) += other;
      case 10:
        return dropout(std::move(x), {.p = 0.25});
      case 11:
        return where(rand(shape_) < 0.5, std::move(x), other);
      default:
        return lerp(std::move(x), other.expand(shape_), 0.25);
    }
  }

  Tensor read(Tensor x, const Tensors& in) const {
    const int64_t dim = between(0, 3);
    switch (between(0, 9)) {
      case 0:
        return mean(x, dim);
      case 1:
        return mean(pow(std::move(x), 2));
      case 2:
        return linear(std::move(x), in[5]);
      case 3:
        return conv2d(std::move(x), in[6], {}, {.stride = pick({1, 2}), .padding = pick({0, 1})});
      case 4:
        return layer_norm(x, {shape_[3]}, in[2], in[2], {0.1});
      case 5:
        return rms_norm(x, {shape_[3]}, in[2], {0.1});
      case 6:
        return group_norm(x, pick({1, shape_[1]}), {}, {}, {0.1}) + in[1];
      case 7:
        return softmax(std::move(x), dim);
      default:
        return x;
    }
  }

  Shape shape_ = pick<Shape>({{2, 16, 32, 33}, {3, 5, 11, 200}, {8, 67, 8, 8}, {1, 2, 3, 5501}, {1900, 3, 2, 3}});
  uint64_t seed_ = between(0, 1 << 30);
};

TEST(FormulaDraws, AnyRunAndReader) {
  for_each_seed(60, [] {
    const RandomFormulas formulas;
    expect_as_in_float64(formulas, formulas.inputs());
  });
}

TEST(FormulaDraws, SecondDerivatives) {
  for_each_seed(8, [] {
    const RandomFormulas formulas;
    Tensors inputs = formulas.inputs();
    inputs[0].requires_grad_();
    const auto slope = [&](const Tensors& in) {
      return autograd::grad({sum(sin(formulas(in)))}, {in[0]}, {.create_graph = true})[0];
    };
    const Tensors fused = results_of(slope, inputs, DType::Float32);
    const FusionOff off;
    expect_close(fused, results_of(slope, inputs, DType::Float32));
  });
}

const Shape kLarge{256, 256};

TEST(Formulas, ARunWithBroadcastsIsOnePass) {
  const Tensor x = randn(kLarge);
  const Tensor row = randn({256});
  const auto run = [&] { (tanh(exp(sin(x) * row)) * sigmoid(x)).materialize(); };
  EXPECT_THAT(passes_of(run), ElementsAre("mul forward"));
  const FusionOff off;
  EXPECT_THAT(passes_of(run), SizeIs(5));
}

TEST(Formulas, AClosingReductionStoresNothing) {
  const Tensor a = randn(kLarge);
  const Tensor b = randn(kLarge);
  const auto bytes = static_cast<size_t>(4 * a.numel());
  EXPECT_LT(pool_bytes_for([&] { mean(pow(a - b, 2)).item(); }), bytes / 2);
  EXPECT_LT(pool_bytes_for([&] { sum(abs(a) * b, 1).materialize(); }), bytes / 2);
}

TEST(Formulas, ResultsThatArePutAsideLetGoOfTheirInputs) {
  const size_t before = pool::stats().used_bytes;
  Tensors results;
  results.reserve(100);
  for (int i = 0; i < 100; ++i) {
    results.push_back((randn(kLarge) * randn(kLarge)) + randn(kLarge));
    if (i % 2 == 0) const Tensor never_read = results.back() * 2;
  }
  EXPECT_LT(pool::stats().used_bytes - before, 130 * 4 * kLarge.numel());
}

TEST(Formulas, ALongRunNeedsNoDeepStack) {
  const Tensor x = zeros(kLarge, {.requires_grad = true});
  Tensor y = x;
  for (int i = 0; i < 10000; ++i) y = 1 + std::move(y);
  sum(y).backward();
  EXPECT_TRUE(equal(y, full(kLarge, 10000.0)));
  EXPECT_TRUE(equal(x.grad(), ones(kLarge)));
}

TEST(Formulas, AWriteThroughAPointerLeavesAWaitingResultAsItWas) {
  const Tensor x = ones(kLarge);
  const auto values = x.mutable_data<float>();
  const Tensor y = (x + 1) * 2;
  values[0] = 7;
  EXPECT_TRUE(equal(y, full(kLarge, 4.0)));
}

TEST(Formulas, ThreadsMayShareAWaitingResult) {
  const Tensor x = ones(kLarge);
  for (int round = 0; round < 20; ++round) {
    const Tensor shared = ((x * 3) + x) - 2;
    const auto read = [&](double factor) { EXPECT_TRUE(equal(shared * factor, full(kLarge, 2 * factor))); };
    const std::jthread other(read, 5);
    read(7);
  }
}

TEST(Formulas, AnInputMayBeRefilledOnceTheResultIsHandedToAnotherThread) {
  const Tensor frame = empty({1024, 1024});
  for (int round = 0; round < 100; ++round) {
    const Tensor scaled = frame.fill_(1) * 2;
    const std::jthread consumer([&] { EXPECT_EQ(amin(scaled).item(), 2); });
    std::this_thread::sleep_for(std::chrono::microseconds(3 * round));
    frame.zero_();
  }
}

TEST(Formulas, FusionChangesNoBitOfTheValuesNorOfADropoutMask) {
  const Tensor x = randn(kLarge);
  const auto run = [&] {
    manual_seed(3);
    return (dropout(exp(x) * x, {.p = 0.3}) + x).clone();
  };
  const Tensor fused = run();
  const FusionOff off;
  EXPECT_TRUE(equal(fused, run()));
}

}  // namespace
}  // namespace kiln::draws
