// What whole models may expect of the caches.

#include <kiln/kiln.h>

#include <atomic>
#include <latch>
#include <thread>

#include "expect_error.h"
#include "fixture.h"

namespace kiln {
namespace {

/// Has a layer for each operator with a cache, and takes any size.
struct Net : nn::Module {
  nn::Conv2d& stem = add("stem", nn::Conv2d(3, 16, 3, {.padding = 1}));
  nn::BatchNorm2d& norm = add("norm", nn::BatchNorm2d(16));
  nn::Conv2d& dense = add("dense", nn::Conv2d(16, 16, 3, {.padding = 1}));
  nn::Conv2d& dilated = add("dilated", nn::Conv2d(16, 16, 3, {.padding = 2, .dilation = 2}));
  nn::Conv2d& down = add("down", nn::Conv2d(16, 32, 3, {.stride = 2, .padding = 1}));
  nn::ConvTranspose2d& up = add("up", nn::ConvTranspose2d(32, 16, 2, {.stride = 2, .groups = 2}));
  nn::Linear& hidden = add("hidden", nn::Linear(16, 24));
  nn::Linear& head = add("head", nn::Linear(24, 4));

  Tensor forward(Tensor x) override {
    x = tanh(dense(relu(norm(stem(std::move(x))))));
    x = relu(dilated(x) + x);
    x = local_response_norm(avg_pool2d(up(silu(down(std::move(x)))), 2), 5);
    x = adaptive_avg_pool2d(max_pool2d(std::move(x), 2), 1).flatten(1);
    return head(gelu(hidden(std::move(x))));
  }
};

Net seeded_net(uint64_t seed) {
  Generator generator(seed);
  const GeneratorScope scope(generator);
  return {};
}

Tensor images(int64_t size) {
  Generator generator(static_cast<uint64_t>(size));
  const GeneratorScope scope(generator);
  return randn({2, 3, 8 + (2 * size), 16});
}

void train_step(Net& model, int64_t size) { sum(model(images(size))).backward(); }

/// Floats as their bits, so that equal means identical.
using Bits = std::vector<uint32_t>;

void append(Bits& bits, const Tensor& tensor) {
  for (const float value : tensor.to_vector()) {
    EXPECT_TRUE(std::isfinite(value));
    bits.push_back(std::bit_cast<uint32_t>(value));
  }
}

struct Plan {
  uint64_t seed = 0;
  int64_t shape_limit = cache::kUnbounded;
  void (*before_backward)() = [] {};
};

/// The state of a model after training on a cycle of three sizes.
Bits trained(const Plan& plan = {}) {
  Net model = seeded_net(plan.seed);
  model.set_shape_limit(plan.shape_limit);
  optim::SGD optimizer(model.parameters(), {.lr = 0.05, .momentum = 0.9});
  for (int64_t step = 0; step < 5; ++step) {
    optimizer.zero_grad();
    const Tensor loss = cross_entropy(model(images(static_cast<int64_t>(plan.seed) + (step % 3))), tensor({1, 3}));
    loss.materialize();
    plan.before_backward();
    loss.backward();
    optimizer.step();
  }
  Bits bits;
  for (const auto& [name, value] : model.state_dict()) append(bits, value);
  return bits;
}

using Models = EmptyCaches;

TEST_F(Models, TrainToTheSameBitsUnderEverySetting) {
  for (const bool fusion : {true, false}) {
    SCOPED_TRACE(fusion);
    set_fusion_enabled(fusion);
    restart(cache::kDefaultLimit);
    const Bits expected = trained();
    EXPECT_GT(cache::total().largest, 2);
    EXPECT_EQ(cache::total().evictions, 0);
    for (const int64_t limit : {0, 1, 2, -1}) {
      restart(limit);
      EXPECT_TRUE(trained() == expected) << "limit " << limit;
      if (limit != cache::kUnbounded) {
        EXPECT_EQ(cache::total().largest, limit);
      }
    }
    for (const int64_t shapes : {1, 2}) {
      restart(cache::kDefaultLimit);
      EXPECT_TRUE(trained({.shape_limit = shapes}) == expected) << shapes << " shapes";
    }
    EXPECT_TRUE(trained({.before_backward = cache::clear}) == expected) << "cleared before backward";
    cache::set_bypass({"convolution", "deconvolution", "batch_norm", "pooling"});
    EXPECT_TRUE(trained() == expected) << "bypassed";
    cache::set_bypass({});
  }
}

TEST_F(Models, CreateNoPrimitiveInASteadyLoop) {
  for (const int64_t shapes : {cache::kUnbounded, int64_t{3}}) {
    Net model = seeded_net(0);
    model.set_shape_limit(shapes);
    for (int64_t step = 0; step < 6; ++step) train_step(model, step % 3);
    cache::reset_stats();
    for (int64_t step = 0; step < 6; ++step) train_step(model, step % 3);
    EXPECT_EQ(cache::total().misses, 0);
    EXPECT_GT(cache::total().hits, 0);
    cache::clear();
  }
}

TEST_F(Models, LeaveNoTensorOrScratchpadInTheCaches) {
  const size_t before = pool::stats().used_bytes;
  trained({.seed = 20});
  EXPECT_GT(cache::total().entries, 0);
  EXPECT_EQ(pool::stats().used_bytes, before);
}

int64_t entries_of(const std::string& op) {
  int64_t entries = 0;
  for (const cache::Stats& stats : cache::stats()) entries += stats.op == op ? stats.entries : 0;
  return entries;
}

// Forward, backward data and backward weights, of the one deconvolution.
constexpr int64_t kPerShape = 3;

TEST_F(Models, KeepTheirLastShapesAndNothingOnceTheyAreGone) {
  set_num_threads(2);
  for (const int64_t shapes : {1, 2}) {
    {
      Net model = seeded_net(0);
      model.set_shape_limit(shapes);
      for (int64_t step = 1; step <= 4; ++step) {
        train_step(model, 20 * step);
        EXPECT_EQ(model.shapes_held(), std::min(step, shapes));
        EXPECT_EQ(entries_of("deconvolution"), kPerShape * std::min(step, shapes));
      }
    }
    EXPECT_EQ(cache::total().entries, 0) << cache::report();
  }
}

TEST_F(Models, KeepWhatAnotherModelStillUses) {
  for (const int64_t other_limit : {int64_t{1}, cache::kUnbounded}) {
    Net model = seeded_net(0);
    Net other = seeded_net(1);
    model.set_shape_limit(1);
    other.set_shape_limit(other_limit);
    train_step(model, 0);
    train_step(other, 0);
    train_step(other, 0);
    train_step(model, 1);
    train_step(model, 2);
    EXPECT_EQ(entries_of("deconvolution"), 2 * kPerShape);
    cache::reset_stats();
    train_step(other, 0);
    EXPECT_EQ(cache::total().misses, 0);
  }
}

TEST_F(Models, RunBackwardAfterTheirShapeHasLeft) {
  const auto gradient = [](int64_t shapes) {
    Net model = seeded_net(0);
    model.set_shape_limit(shapes);
    const Tensor first = model(images(0));
    sum(first + model(images(1))).backward();
    EXPECT_EQ(entries_of("deconvolution"), kPerShape * shapes);
    return model.stem.weight.grad();
  };
  EXPECT_TRUE(equal(gradient(1), gradient(2)));
}

using Threads = EmptyCaches;

TEST_F(Threads, CarryNoShapeLimitOverToTheNextModel) {
  Net limited = seeded_net(0);
  Net unlimited = seeded_net(1);
  limited.set_shape_limit(1);
  std::jthread([&] {
    train_step(limited, 0);
    train_step(unlimited, 1);
    EXPECT_THROW(limited(ones({2, 5, 8, 8})), Error);
    train_step(unlimited, 2);
  }).join();
  limited.set_shape_limit(cache::kUnbounded);
  EXPECT_EQ(entries_of("deconvolution"), 2 * kPerShape);
}

constexpr size_t kThreads = 8;

/// Runs `job(0)` to `job(7)` at once at limit 1, while a ninth thread clears the caches, and then one by one.
void expect_serial_results(FunctionRef<Bits(uint64_t)> job) {
  cache::set_limit(1);
  std::vector<Bits> results(kThreads);
  {
    const std::jthread clearer([](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
        cache::clear();
        EXPECT_LE(cache::total().largest, 1);
        std::this_thread::sleep_for(std::chrono::microseconds(500));
      }
    });
    std::latch start(kThreads);
    std::vector<std::jthread> threads;
    threads.reserve(kThreads);
    for (size_t i = 0; i < kThreads; ++i) {
      threads.emplace_back([&, i] {
        start.arrive_and_wait();
        results[i] = job(i);
      });
    }
  }
  cache::set_limit(cache::kDefaultLimit);
  for (size_t i = 0; i < kThreads; ++i) EXPECT_TRUE(results[i] == job(i)) << "thread " << i;
}

TEST_F(Threads, TrainSeparateModels) {
  for (const bool fusion : {true, false}) {
    restart(1);
    set_fusion_enabled(fusion);
    expect_serial_results([](uint64_t i) { return trained({.seed = i, .shape_limit = i % 2 == 0 ? 1 : -1}); });
  }
}

TEST_F(Threads, RunInferenceOnOneModel) {
  for (const bool fusion : {true, false}) {
    restart(1);
    set_fusion_enabled(fusion);
    // It has not run yet, so the threads also race to pack its weights.
    Net model = seeded_net(0);
    model.eval();
    model.set_shape_limit(2);
    expect_serial_results([&](uint64_t i) {
      const NoGradGuard no_grad;
      Bits bits;
      for (uint64_t step = 0; step < 8; ++step) append(bits, model(images(static_cast<int64_t>((i + step) % 5))));
      return bits;
    });
  }
}

}  // namespace
}  // namespace kiln
