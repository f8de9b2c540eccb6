#include <kiln/gtest.h>
#include <kiln/kiln.h>

#include "expect_error.h"

namespace kiln {
namespace {

using autograd::checkpoint;
using Tensors = std::vector<Tensor>;

/// The gradients and the state after a step, and the next random number.
Tensors after_a_step(FunctionRef<Tensor(nn::Sequential&, Tensor)> run) {
  manual_seed(0);
  nn::Sequential model;
  for (int i = 0; i < 3; ++i) {
    model.push_back(nn::Sequential{nn::Conv2d(4, 4, 3, {.padding = 1}), nn::BatchNorm2d(4, {.momentum = std::nullopt}),
                                   nn::ReLU({.inplace = true}), nn::Dropout(0.3), nn::MaxPool2d(2)});
  }
  sum(pow(run(model, randn({4, 4, 16, 16})), 2)).backward();
  Tensors all = model.buffers();
  for (const Tensor& parameter : model.parameters()) all.push_back(parameter.grad());
  all.push_back(rand({1}));
  return all;
}

Tensor each_block(nn::Sequential& model, Tensor x) {
  for (nn::Module& block : model) x = checkpoint(block, std::move(x));
  return x;
}

TEST(Checkpointing, ChangesNoGradientStatisticOrRandomNumber) {
  const Tensors expected = after_a_step([](nn::Sequential& model, Tensor x) { return model(std::move(x)); });
  const auto nested = [](nn::Sequential& model, Tensor x) {
    return checkpoint([&model](Tensor input) { return each_block(model, std::move(input)); }, std::move(x));
  };
  for (const Tensors& actual :
       {after_a_step([](auto& model, Tensor x) { return each_block(model, std::move(x)); }), after_a_step(nested)}) {
    for (size_t i = 0; i < expected.size(); ++i)
      EXPECT_TRUE(allclose(actual[i], expected[i], {.rtol = 1e-4, .atol = 1e-3})) << i;
  }
}

TEST(Checkpointing, KeepsOnlyTheInputsAndRunsOnceMore) {
  constexpr int64_t kCount = 1 << 18;
  const Tensor x = ones({kCount}, {.requires_grad = true});
  std::vector<bool> runs;
  const auto deep = [&](Tensor y) {
    runs.push_back(autograd::is_recomputing());
    for (int i = 0; i < 8; ++i) y = tanh(y);
    return sum(y);
  };
  const size_t before = pool::stats().used_bytes;
  const Tensor loss = checkpoint(deep, x);
  EXPECT_LT(pool::stats().used_bytes - before, kCount);
  loss.backward({.retain_graph = true});
  loss.backward();
  EXPECT_EQ(runs, (std::vector{false, true}));
  EXPECT_ERROR("freed the tensors", loss.backward());
}

TEST(Checkpointing, HasDerivativesOfAnyOrderAndSeveralResults) {
  const Tensor captured = randn({3}, {.requires_grad = true});
  const auto function = [&](const Tensor& x, const Tensor& /*captured*/) {
    const auto inner = [&](const Tensor& a, const Tensor& b) {
      const Tensor y = dropout(tanh(a * captured));
      return Tensors{y * b, autograd::grad({sum(y * y)}, {a}, {.create_graph = true})[0]};
    };
    return checkpoint(inner, x, exp(x));
  };
  EXPECT_THAT(function, HasCorrectSecondGradients({randn({3}, {.requires_grad = true}), captured}));
}

TEST(Checkpointing, ATensorThatIsKeptFromTheSecondRunHasNoGraphLeft) {
  Tensor kept;
  sum(checkpoint([&](const Tensor& y) { return kept = exp(y); }, ones({2}, {.requires_grad = true}))).backward();
  EXPECT_ERROR("freed the tensors", sum(kept).backward());
}

TEST(Checkpointing, RefusesASecondRunThatWouldDiffer) {
  nn::BatchNorm1d norm(3);
  const Tensor normalized = sum(checkpoint(norm, randn({4, 3})));
  norm.eval();
  EXPECT_ERROR("called other operators the second time", normalized.backward());

  nn::Sequential model{nn::Linear(3, 3), nn::Dropout(), nn::Tanh()};
  const Tensor x = randn({2, 3}, {.requires_grad = true}) * 1;
  Tensor loss = sum(checkpoint(model, x));
  model.eval();
  EXPECT_ERROR("called other operators the second time", loss.backward());
  loss = sum(checkpoint(model, x));
  model.parameters()[0].detach() *= 2;
  EXPECT_ERROR("changed in place", loss.backward());
  loss = sum(checkpoint(model, x));
  x.detach().zero_();
  EXPECT_ERROR("checkpoint: input 0 was changed in place", loss.backward());
}

}  // namespace
}  // namespace kiln
