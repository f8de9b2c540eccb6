// Memory and work stay in proportion to the job. benchmarks/growth_bench.cpp has the times.

#include <kiln/gtest.h>
#include <kiln/profiler.h>

#include <nlohmann/json.hpp>

#include "draws.h"
#include "expect_error.h"
#include "expect_tensor.h"
#include "memory_use.h"
#include "scratch_folder.h"
#include "tensor_arrays.h"

namespace kiln::draws {
namespace {

constexpr size_t kMegabyte = size_t{1} << 20;
constexpr TensorOptions kLearned{.requires_grad = true};

/// The elements of all the kernels that `work` runs.
int64_t elements_for(FunctionRef<void()> work) {
  const ScratchFolder folder;
  profiler::start();
  work();
  profiler::stop();
  profiler::write_trace(folder.path("trace.json"));
  const auto trace = nlohmann::json::parse(folder.read("trace.json"));
  int64_t total = 0;
  for (const auto& event : trace.at("traceEvents")) {
    const auto shape = nlohmann::json::parse(event.at("args").value("shape", "[]"));
    total += Shape(shape.get<std::vector<int64_t>>()).numel();
  }
  return total;
}

TEST(Growth, BackwardThroughManyPartsIsLinear) {
  constexpr int64_t kSteps = 100;
  using Part = std::function<Tensor(const Tensor&, int64_t)>;
  const std::vector<Part> parts{
      [](const Tensor& x, int64_t t) { return x[t]; },
      [](const Tensor& x, int64_t t) { return x.narrow(0, t, 1); },
      [](const Tensor& x, int64_t t) { return chunk(x, kSteps)[t]; },
      [](const Tensor& x, int64_t t) { return x.t().select(1, t); },
      [](const Tensor& x, int64_t t) { return x.slice(1, 0, 32).unsqueeze(0).select(1, t); },
      [](const Tensor& x, int64_t t) { return x.flatten().slice(0, 32 * t, 32 * (t + 1)); },
      [](const Tensor& x, int64_t t) { return x.expand({7, kSteps, 32})[t % 7][t]; },
      [](const Tensor& x, int64_t t) { return embedding(tensor(t), x); },
      [](const Tensor& x, int64_t t) { return index_select(x.t(), 1, tensor(t)); },
      [](const Tensor& x, int64_t t) { return gather(x, 0, full({1, 32}, t)); },
  };
  for (size_t i = 0; i < parts.size(); ++i) {
    const Tensor x = zeros({kSteps, 32}, kLearned);
    Tensor loss = zeros({});
    for (int64_t t = 0; t < kSteps; ++t) loss = loss + sum(parts[i](x, t)) * t;
    EXPECT_LT(elements_for([&] { loss.backward(); }), 10 * x.numel()) << "case " << i;
    EXPECT_TRUE(equal(x.grad(), (arange(kSteps) * 1.0).unsqueeze(1).expand(x.shape()))) << "case " << i;
  }
}

TEST(Growth, BackwardThroughManyWritesToOneBufferIsLinear) {
  constexpr int64_t kSteps = 100;
  const Tensor x = ones({kSteps, 32}, kLearned);
  const Tensor sums = zeros({kSteps, 32});
  const Tensors rows = chunk(sums, kSteps);
  for (int64_t t = 0; t < kSteps; ++t) {
    sums[t].copy_(x[t]);
    if (t > 0) rows[t] += rows[t - 1];
  }
  EXPECT_LT(elements_for([&] { sum(sums).backward(); }), 20 * x.numel());
  EXPECT_TRUE(equal(x.grad(), (kSteps - arange(kSteps) * 1.0).unsqueeze(1).expand(x.shape())));
}

TEST(Growth, MatmulRepeatsNoLargeOperand) {
  const std::vector<std::array<Shape, 2>> cases{{Shape{256, 256}, {60, 256, 2}},
                                                {Shape{60, 2, 256}, {1, 256, 256}},
                                                {Shape{2, 1, 256, 128}, {2, 60, 128, 1}},
                                                {Shape{30, 2, 1, 256}, {2, 256, 128}},
                                                {Shape{12, 1, 2, 2048}, {12, 2048, 2}}};
  for (const auto& [left, right] : cases) {
    const Tensor a = ones(left, kLearned);
    const Tensor b = ones(right, kLearned);
    EXPECT_LT(pool_bytes_for([&] { sum(matmul(a, b)).backward(); }), 3 * kMegabyte) << left << " by " << right;
  }
  const Tensor expanded = ones({256, 256}).expand({60, 256, 256});
  EXPECT_LT(pool_bytes_for([&] { matmul(expanded, ones({60, 256, 2})); }), 3 * kMegabyte);
}

TEST(Growth, ReadingALittleCopiesNoMore) {
  const Tensor gapped = ones({1, 1, 1024, 1025}).slice(3, 0, 1024);
  const Tensor expanded = ones({1}).expand({1, 3, 1024, 1024});
  for (const Tensor& x : {gapped, expanded}) {
    const Tensor index = tensor({5, 1, 5});
    const std::vector<std::function<Tensor()>> calls{
        [&] { return index_select(x, 2, index); },
        [&] { return index_select(x, 3, index); },
        [&] { return embedding(index, x[0][0]); },
        [&] { return gather(x, 3, index.reshape({1, 1, 1, 3})); },
        [&] { return topk(x.slice(2, 0, 300), 2).values; },
        [&] { return interpolate(x, {.size = 8}); },
        [&] { return interpolate(x, {.size = 8, .mode = "bilinear"}); },
        [&] { return pad(x, {-1020, 1, 1, -1020}, {.mode = "replicate"}); },
    };
    for (size_t i = 0; i < calls.size(); ++i) {
      EXPECT_LT(pool_bytes_for([&] { EXPECT_VALUES(amin(calls[i]()), 1); }), kMegabyte / 2) << "case " << i;
    }
  }
  EXPECT_LT(pool_bytes_for([&] { EXPECT_VALUES(sum(expanded), 3 << 20); }), kMegabyte / 2);
}

TEST(Growth, ALongAxisNeedsNoLongTable) {
  constexpr int64_t kLength = 1 << 21;
  const std::vector<Function> calls{
      [](const Tensors& x) { return pad(x[0], {2, 2}, {.mode = "reflect"}); },
      [](const Tensors& x) { return pad(x[0], {2, 2}, {.mode = "circular"}); },
      [](const Tensors& x) { return pad(x[0].slice(2, 0, 1), {0, kLength}, {.mode = "replicate"}); },
      [](const Tensors& x) { return flip(x[0], 2); },
      [](const Tensors& x) { return interpolate(x[0], {.size = kLength + 1, .mode = "linear"}); },
      [](const Tensors& x) { return interpolate(x[0].slice(2, 0, 4096).unsqueeze(3), {.size = {1, 4096}}); },
      [](const Tensors& x) { return avg_pool1d(x[0], 2); },
      [](const Tensors& x) { return adaptive_avg_pool1d(x[0], kLength - 1); },
  };
  expect_fits_in(7 * kLength * sizeof(float), [&] {
    for (const Function& call : calls) {
      sum(call({ones({1, 1, kLength}, kLearned)})).backward();
      pool::release();
    }
  });
}

TEST(Growth, AnImpossibleResultIsRefusedAtOnce) {
  constexpr int64_t kHuge = 1 << 30;
  expect_fits_in(64 * kMegabyte, [] {
    const Tensor image = ones({1, 1, 4, 4});
    const Tensor column = ones({1}).expand({kHuge, 1});
    const Tensor index = zeros({1}, {.dtype = DType::Int64}).expand({kHuge});
    for (const char* mode : {"nearest", "bilinear", "bicubic", "area"}) {
      EXPECT_ERROR("out of memory", interpolate(image, {.size = {kHuge, 1 << 20}, .mode = mode}));
    }
    for (const char* mode : {"constant", "replicate"}) {
      EXPECT_ERROR("out of memory", pad(image, {0, 1 << 20, 0, kHuge}, {.mode = mode}));
    }
    EXPECT_ERROR("out of memory", conv2d(image, image, {}, {.padding = 1 << 20}));
    EXPECT_ERROR("out of memory", flip(column, 0));
    EXPECT_ERROR("out of memory", sort(column, {.dim = 0}));
    EXPECT_ERROR("out of memory", index_select(image, 0, index));
    EXPECT_ERROR("out of memory", matmul(column, ones({1, 1000})));
    EXPECT_ERROR("out of memory", split(column, 1));
    EXPECT_ERROR("out of memory", chunk(zeros({0}), INT64_MAX));
  });
}

TEST(Growth, UnreadResultsLetGoOfTheirInputs) {
  const Tensor narrow = ones({1, 1024}, kLearned);
  const Tensor wide = ones({200, 1024}, kLearned);
  const Tensor filter = ones({4, 16, 1, 1}, kLearned);
  const auto large = [] { return ones({256, 1024}); };
  const std::vector<std::function<Tensor()>> calls{
      [&] { return linear(large(), narrow); },
      [&] { return linear(large(), wide)[0]; },
      [&] { return relu(linear(large(), wide)); },
      [&] { return relu_(linear(large(), wide)); },
      [&] { return linear(large().slice(0, 0, 2), wide); },
      [&] { return linear(narrow, large()); },
      [&] { return linear(narrow, wide) + large().slice(0, 0, 1).slice(1, 0, 200); },
      [&] { return conv2d(large().reshape({1, 16, 128, 128}), filter); },
      [&] { return batch_norm(large().slice(0, 0, 2), {}, {}, {}, {}, {.training = true}); },
  };
  constexpr size_t kResults = 24;
  for (const bool with_graph : {false, true}) {
    const GradModeGuard mode(with_graph);
    for (size_t i = 0; i < calls.size(); ++i) {
      const Tensor expected = calls[i]().detach().clone();
      const size_t before = pool::stats().used_bytes;
      Tensors results;
      while (results.size() < kResults) results.push_back(calls[i]().detach());
      EXPECT_LT(pool::stats().used_bytes - before, kResults * kMegabyte / 2) << "case " << i;
      EXPECT_TRUE(equal(results.front(), expected) && equal(results.back(), expected)) << "case " << i;
    }
  }
  const size_t before = pool::stats().used_bytes;
  const Tensor only = calls[0]().detach();
  EXPECT_LT(pool::stats().used_bytes - before, kMegabyte / 2);
}

TEST(Growth, ParallelBranchesStillWaitForFusion) {
  const Tensor x = ones({256, 1024});
  const Tensor weight = ones({200, 1024});
  const Tensors branches{linear(x, weight), linear(x, weight), linear(x, weight), linear(x, weight)};
  for (const Tensor& branch : branches) EXPECT_NE(array_of("test", branch).storage->pending(), nullptr);
}

/// A view of `x`, of any kind that can be written to.
Tensor any_view(const Tensor& x) {
  if (x.dim() == 0) return x.unsqueeze(0);
  const int64_t dim = between(0, x.dim() - 1);
  switch (between(0, 4)) {
    case 0:
      return x.select(dim, between(0, x.size(dim) - 1));
    case 1:
      return x.slice(dim, between(0, x.size(dim) - 1), x.size(dim), between(1, 2));
    case 2:
      return x.transpose(0, dim);
    case 3:
      return x.flatten(dim);
    default:
      // The caller adds a dimension, and a tensor has at most eight.
      return x.dim() < 7 ? x.unsqueeze(dim) : x.flatten(dim);
  }
}

TEST(ViewDraws, ChainsOfViewsAndWritesHaveTheirGradients) {
  for_each_seed(20, [] {
    const uint64_t seed = between(0, 1 << 30);
    const auto graph = [seed](const Tensor& x) {
      Generator choices(seed);
      const GeneratorScope scope(choices);
      const Tensor gapped = zeros({4, 3, 7}, {.dtype = x.dtype()}).slice(2, 1, 7, 2).detach();
      Tensors tensors{one_in(3) ? gapped.copy_(x) : x.transpose(0, 2) * 1};
      Tensors terms;
      for (int step = 0; step < 12; ++step) {
        const Tensor view = tensors.emplace_back(any_view(pick(tensors)));
        if (one_in(4)) view *= 2;
        if (one_in(4)) view.copy_(mean(any_view(x)) + view);
        if (one_in(6) && view.requires_grad()) view.retain_grad();
        const Tensor read = any_view(pick(tensors));
        const Tensor repeated = read.expand(join({3}, read.shape()));
        const Tensors parts{read, repeated.slice(0, 1), index_select(repeated, -1, tensor({0, 0})),
                            pad(repeated, {2, 1}, {.mode = "replicate"})};
        terms.push_back(pick(parts).flatten().clone());
      }
      return cat(terms);
    };
    EXPECT_THAT([&](Tensor x) { return graph(x); }, HasCorrectGradients({randn({4, 3, 3})}));
  });
}

TEST(ViewDraws, AViewOnTheWayGetsItsOwnGradient) {
  const Tensor x = zeros({2, 2}, kLearned);
  const Tensor turned = x.t();
  const Tensor loss = sum(turned[0]) + 2 * turned[1][0];
  EXPECT_VALUES(autograd::grad({loss}, {turned}, {.retain_graph = true})[0], 1, 1, 2, 0);
  turned.retain_grad();
  loss.backward();
  EXPECT_VALUES(turned.grad(), 1, 1, 2, 0);
  EXPECT_VALUES(x.grad(), 1, 2, 1, 0);
}

TEST(BroadcastDraws, MatmulMatchesASumOfProducts) {
  for_each_seed(40, [] {
    Shape left = several(3, {1, 3, 4});
    Shape right = left;
    for (int64_t axis = 0; axis < 3; ++axis) (one_in(2) ? left : right)[axis] = pick({int64_t{1}, left[axis]});
    const int64_t depth = pick({1, 40});
    const Tensors inputs{argument(join(left, {pick({1, 9}), depth})),
                         argument(join(right.slice(between(0, 1), 3), {depth, pick({2, 9})}))};
    const Function product = [](const Tensors& x) { return matmul(x[0], x[1]); };
    const Function by_hand = [](const Tensors& x) { return sum(x[0].unsqueeze(-1) * x[1].unsqueeze(-3), -2); };
    expect_close(results_of(product, inputs, DType::Float32, true), results_of(by_hand, inputs, DType::Float64));
    EXPECT_TRUE(product(inputs).is_contiguous());
  });
}

TEST(LongAxes, AgreeAcrossTheBlocksOfTheirTables) {
  manual_seed(0);
  const std::vector<Function> pools{
      [](const Tensors& x) { return avg_pool2d(x[0], {1, 3}); },
      [](const Tensors& x) { return avg_pool2d(x[0], {2, 5}, {.stride = 2, .padding = {1, 2}, .ceil_mode = true}); },
      [](const Tensors& x) { return avg_pool2d(x[0].transpose(2, 3), {3, 1}); },
      [](const Tensors& x) { return adaptive_avg_pool2d(x[0], {1, 20001}); },
      [](const Tensors& x) { return adaptive_avg_pool2d(x[0].slice(3, 0, 7), {2, 20001}); },
      [](const Tensors& x) { return max_pool2d(x[0], {1, 3}, {.stride = 2, .dilation = 2}); },
      [](const Tensors& x) { return max_pool2d(x[0].transpose(2, 3), {3, 1}, {.stride = 2, .dilation = 2}); },
  };
  for (const Function& pool : pools) expect_as_in_float64(pool, {randn({2, 1, 2, 51000}, kLearned)});

  const Tensor ramp = (arange(20000) * 1.0).reshape({1, 1, -1}).requires_grad_();
  const Tensor finer = interpolate(ramp, {.size = 39999, .mode = "linear", .align_corners = true});
  EXPECT_TRUE(equal(finer.flatten(), arange(39999) / 2));
  sum(finer).backward();
  EXPECT_TRUE(equal(ramp.grad().flatten().slice(0, 1, -1), full({19998}, 2.0)));

  const Tensor values = randint(30000, {2, 40000});
  EXPECT_TRUE(equal(topk(values, 50).indices, sort(values, {.descending = true}).indices.slice(1, 0, 50)));
}

}  // namespace
}  // namespace kiln::draws
