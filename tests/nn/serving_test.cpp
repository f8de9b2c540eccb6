// Inference keeps packed and folded weights. These tests change the originals in every way, and look for stale results.

#include <gtest/gtest.h>
#include <kiln/kiln.h>

#include <future>

#include "residual_network.h"

namespace kiln {
namespace {

Tensor infer(nn::Module& model, const Tensor& x) {
  const NoGradGuard no_grad;
  return model(x).clone();
}

/// The reference kernels keep nothing between calls.
void expect_current(nn::Module& model, const Tensor& x) {
  const Tensor first = infer(model, x);
  const Tensor second = infer(model, x);
  set_onednn_enabled(false);
  const Tensor expected = infer(model, x);
  set_onednn_enabled(true);
  EXPECT_TRUE(allclose(first, expected, {.rtol = 0, .atol = (1e-4 * amax(abs(expected)).item()) + 1e-5}));
  EXPECT_TRUE(equal(first, second));
}

class Serving : public testing::Test {
 protected:
  Serving() { model.eval(); }

  /// `change` must move the result, and inference must follow it.
  void expect_followed(const std::string& what, FunctionRef<void()> change) {
    SCOPED_TRACE(what);
    const Tensor before = infer(model, x);
    change();
    expect_current(model, x);
    EXPECT_FALSE(equal(infer(model, x), before));
  }

  ResidualNetwork model;
  Tensor x = randn({2, 3, 16, 16});
};

TEST_F(Serving, EvaluationFollowsEveryTrainingStep) {
  optim::SGD sgd(model.parameters(), {.lr = 0.05, .momentum = 0.9});
  optim::Adam adam(model.parameters(), {.lr = 0.01});
  for (int step = 0; step < 6; ++step) {
    expect_followed("step " + std::to_string(step), [&] {
      model.train();
      model.zero_grad();
      cross_entropy(model(randn({4, 3, 16, 16})), randint(10, {4})).backward();
      // The last pass changes only the running statistics.
      if (step < 3) sgd.step();
      if (step == 3 || step == 4) adam.step();
      model.eval();
    });
  }
}

TEST_F(Serving, FollowsEveryKindOfWrite) {
  const NoGradGuard no_grad;
  for (const auto& [name, value] : model.state_dict()) {
    if (value.dtype() != DType::Float32) continue;
    expect_followed(name, [&] { value += rand_like(value) / 4; });
  }
  expect_followed("a view", [&] { model.first.weight[0].zero_(); });
  expect_followed("a load", [&] { model.load_state_dict(ResidualNetwork(1).state_dict()); });
  expect_followed("a new tensor", [&] { model.head.weight = randn_like(model.head.weight); });
  const std::span<float> memory = model.first.weight.mutable_data();
  for (const float value : {0.5F, -0.5F}) expect_followed("a pointer", [&] { std::ranges::fill(memory, value); });
}

TEST_F(Serving, NewWeightsAtAnOldAddressAreNew) {
  for (uint64_t seed = 1; seed < 4; ++seed) {
    ResidualNetwork other(seed);
    other.eval();
    expect_current(other, x);
  }
}

TEST_F(Serving, PacksOnceAndFreesWithTheModel) {
  const size_t without = pool::stats().used_bytes;
  {
    ResidualNetwork other(1);
    other.eval();
    infer(other, x);
    const size_t packed = pool::stats().used_bytes;
    infer(other, x);
    std::async(std::launch::async, [&] { infer(other, x); }).get();
    EXPECT_EQ(pool::stats().used_bytes, packed);
  }
  EXPECT_EQ(pool::stats().used_bytes, without);
}

TEST_F(Serving, ThreadsShareAModelWhileSizesChange) {
  std::vector<Tensor> inputs;
  std::vector<Tensor> expected;
  ResidualNetwork twin;
  twin.eval();
  for (int64_t i = 0; i < 6; ++i) {
    inputs.push_back(randn({1 + (i % 3), 3, 8 + (2 * i), 18 - i}));
    expected.push_back(infer(twin, inputs.back()));
  }
  model.set_shape_limit(2);
  std::vector<std::future<void>> clients(4);
  for (size_t client = 0; client < clients.size(); ++client) {
    clients[client] = std::async(std::launch::async, [&, client] {
      for (size_t call = client; call < client + 12; ++call) {
        EXPECT_TRUE(equal(infer(model, inputs[call % 6]), expected[call % 6]));
      }
    });
  }
  for (auto& client : clients) client.get();
  EXPECT_EQ(model.shapes_held(), 2);
}

TEST_F(Serving, AResultHoldsNoActivations) {
  const NoGradGuard no_grad;
  nn::Sequential network{nn::Conv2d(3, 64, 3), nn::ReLU(), nn::Conv2d(64, 1, 1)};
  const Tensor images = ones({4, 3, 34, 34});
  network(images).materialize();
  const size_t before = pool::stats().used_bytes;
  const Tensor result = network(images);
  EXPECT_LE(pool::stats().used_bytes - before, 2 * sizeof(float) * result.numel());
}

}  // namespace
}  // namespace kiln
