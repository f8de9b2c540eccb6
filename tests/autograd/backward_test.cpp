#include <kiln/autograd.h>
#include <kiln/ops.h>
#include <kiln/settings.h>

#include <latch>
#include <thread>

#include "expect_error.h"
#include "expect_tensor.h"

namespace kiln {
namespace {

Tensor leaf(TensorData values) { return tensor(std::move(values), {.dtype = DType::Float32, .requires_grad = true}); }

/// The identity, which calls `on_backward` when the pass reaches it.
Tensor watched(const Tensor& x, const std::function<void()>& on_backward) {
  return autograd::apply(
      "watched", {x}, [&](auto&) { return x; },
      [on_backward](auto&, const Tensor& grad) {
        on_backward();
        return std::vector{grad};
      });
}

TEST(Backward, AccumulatesOverPassesAndUses) {
  const Tensor w = leaf({1, 2});
  EXPECT_FALSE(w.grad().defined());
  sum(w * w + w).backward();
  EXPECT_VALUES(w.grad(), 3, 5);
  (w * 2).backward(tensor({10.0, 20.0}));
  EXPECT_VALUES(w.grad(), 23, 45);
  w.set_grad({});
  sum(w).backward();
  EXPECT_VALUES(w.grad(), 1, 1);
}

TEST(Backward, GivesEachLeafAGradientOfItsOwn) {
  const Tensor a = leaf({1, 2});
  const Tensor b = leaf({3, 4});
  const Tensor upstream = ones({2});
  (a + b).backward(upstream);
  a.grad() *= 5;
  EXPECT_VALUES(b.grad(), 1, 1);
  EXPECT_VALUES(upstream, 1, 1);
}

TEST(Backward, RunsASharedNodeOnce) {
  const Tensor w = leaf(3);
  int calls = 0;
  Tensor x = watched(w, [&] { ++calls; });
  for (int i = 0; i < 40; ++i) x = (x + x) / 2;
  x.backward();
  EXPECT_EQ(calls, 1);
  EXPECT_VALUES(w.grad(), 1);
}

TEST(Backward, AddsUpFromManyThreads) {
  const Tensor w = leaf({1, 2});
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (int i = 0; i < 100; ++i) sum(w * w).backward();
    });
  }
  threads.clear();
  EXPECT_VALUES(w.grad(), 800, 1600);
}

TEST(ManyThreads, ReadAViewWhoseBaseWasWritten) {
  constexpr int kThreads = 3;
  for (int round = 0; round < 200; ++round) {
    const Tensor w = leaf({1, 2, 3});
    const Tensor base = w.clone();
    const Tensor view = base.slice(0, 0, 2);
    view.retain_grad();
    base += w;
    std::latch start(kThreads);
    std::vector<std::jthread> threads(kThreads);
    for (int i = 0; i < kThreads; ++i) {
      threads[i] = std::jthread([&, i] {
        start.arrive_and_wait();
        if (i == 0) view.grad();
        sum(view).backward();
      });
    }
    threads.clear();
    EXPECT_VALUES(view.grad(), kThreads, kThreads);
    EXPECT_VALUES(w.grad(), 2 * kThreads, 2 * kThreads, 0);
  }
}

TEST(ManyThreads, UseAPendingResultThatItsMakerPutsAside) {
  const Tensor weight = ones({2, 64});
  for (int round = 0; round < 50; ++round) {
    std::vector<Tensor> later(8);
    const std::jthread user([result = linear(ones({2, 64}), weight)]() mutable {
      EXPECT_VALUES(relu_(std::move(result)) + 1, 65, 65, 65, 65);
    });
    for (Tensor& result : later) result = linear(ones({2, 64}), weight);
  }
}

TEST(Backward, StopsAtNoGradDetachAndFrozenLeaves) {
  const Tensor w = leaf(3);
  const Tensor frozen = leaf(2).requires_grad_(false);
  Tensor constant;
  {
    const NoGradGuard no_grad;
    constant = w * 2;
    const GradModeGuard grad_mode(true);
    EXPECT_TRUE((w * 2).requires_grad());
  }
  EXPECT_TRUE(is_grad_enabled());
  EXPECT_FALSE(constant.requires_grad());
  (w * constant * w.detach() * frozen).backward();
  EXPECT_VALUES(w.grad(), 36);
  EXPECT_FALSE(frozen.grad().defined());
  w.detach().fill_(7);
  EXPECT_VALUES(w, 7);
}

TEST(Backward, KeepsAnInnerGradientOnlyIfAsked) {
  const Tensor first = leaf(3) * 2;
  const Tensor second = first * 5;
  second.retain_grad();
  (second * second).backward();
  EXPECT_FALSE(first.grad().defined());
  EXPECT_VALUES(second.grad(), 60);
}

TEST(Backward, KeepsTheGradientOfAViewThatWasWritten) {
  const Tensor w = leaf({1, 2});
  const Tensor base = w.clone();
  const Tensor view = base.view({1, 2});
  view.retain_grad();
  view *= 2;
  sum(view * 3).backward({.retain_graph = true});
  EXPECT_VALUES(view.grad(), 3, 3);
  base += 1;
  sum(view).backward();
  EXPECT_VALUES(view.grad(), 4, 4);
}

TEST(Backward, AddsToAGradientThatWasSetExpanded) {
  const Tensor w = leaf({1, 1, 1});
  w.set_grad(ones({1}).expand({3}));
  sum(w * arange(3)).backward();
  EXPECT_VALUES(w.grad(), 1, 2, 3);
}

TEST(Backward, RunsAgainOnlyOnARetainedGraph) {
  const Tensor w = leaf({0, 0});
  const Tensor loss = 3 * cross_entropy(exp(w), tensor(0));
  loss.backward({.retain_graph = true});
  loss.backward();
  EXPECT_VALUES(w.grad(), -3, 3);
  EXPECT_ERROR("backward: an earlier backward pass freed the tensors that it saved. Pass {.retain_graph = true}",
               loss.backward());
  EXPECT_VALUES(w.grad(), -3, 3);
}

TEST(Backward, NamesTheOperatorWhoseSavedTensorChanged) {
  const Tensor y = exp(leaf({1, 2}));
  y[0] += 1;
  EXPECT_ERROR("exp backward: a tensor of shape [2] that it saved was changed in place afterwards. Use the operator",
               sum(y).backward());
}

TEST(Backward, RefusesWrongCalls) {
  const Tensor w = leaf({1, 2});
  EXPECT_ERROR("does not require a gradient", ones({}).backward());
  EXPECT_ERROR("shape [2] is not a single number", (w * 2).backward());
  EXPECT_ERROR("must have shape [2], but has [3]", (w * 2).backward(ones({3})));
  EXPECT_ERROR("undefined", Tensor().backward());
  EXPECT_ERROR("only a leaf can stop", (w * 2).requires_grad_(false));
  EXPECT_ERROR("must be float32 of shape [2]", w.set_grad(ones({3})));
  EXPECT_ERROR("cannot be its own gradient", w.set_grad(w));
  EXPECT_ERROR("unsqueeze: a tensor has at most 8 dimensions", ones(Shape::filled(8, 1)).unsqueeze(0));
}

TEST(Backward, FreesSavedTensorsAsItPasses) {
  constexpr size_t kLayers = 8;
  constexpr size_t kBytes = 1 << 20;
  const size_t before = pool::stats().used_bytes;
  std::vector<size_t> used;
  Tensor x = zeros({kBytes / sizeof(float)}, {.requires_grad = true});
  for (size_t i = 0; i < kLayers; ++i) x = exp(-watched(x, [&] { used.push_back(pool::stats().used_bytes); }));
  x = sum(x);
  x.backward();
  ASSERT_EQ(used.size(), kLayers);
  for (size_t i = 1; i < kLayers; ++i) EXPECT_GE(used[i - 1], used[i] + kBytes);
  EXPECT_LT(pool::stats().used_bytes, before + (2 * kBytes));
}

TEST(Backward, SavesNothingForAGradientThatIsNotRequired) {
  const Tensor x = leaf({1, 2}) + 0;
  const Tensor loss = sum(x * tensor({3.0, 4.0}));
  x.detach().zero_();
  EXPECT_NO_THROW(loss.backward());
}

TEST(Backward, RunsAndFreesAMillionNodes) {
  const Tensor w = leaf(0);
  Tensor x = w;
  for (int i = 0; i < 1'000'000; ++i) x = std::move(x) + w;
  x.backward();
  x = Tensor();
  EXPECT_VALUES(w.grad(), 1'000'001);
}

TEST(Grad, ComputesOnlyWhatTheChosenInputsNeed) {
  const Tensor a = leaf(2);
  const Tensor b = leaf(5);
  const auto must_not_run = [] { ADD_FAILURE() << "no chosen input lies behind this node"; };
  const Tensor inner = watched(b, must_not_run) * 2;
  const Tensor product = a * inner;
  const auto gradients = autograd::grad({product * a}, {a, inner, product, a});
  EXPECT_VALUES(stack(gradients), 40, 4, 2, 40);
  EXPECT_FALSE(a.grad().defined() || b.grad().defined());
}

TEST(Grad, TakesSeveralOutputsAndUnusedInputs) {
  const Tensor a = leaf({1, 2});
  const Tensor unused = leaf(0);
  const Tensor y = a * a;
  const auto gradients =
      autograd::grad({y, sum(y)}, {a, unused}, {.grad_outputs = {tensor({1, 10}), {}}, .allow_unused = true});
  EXPECT_VALUES(gradients[0], 4, 44);
  EXPECT_FALSE(gradients[1].defined());
  EXPECT_ERROR("no output depends on input 0", autograd::grad({sum(a)}, {unused}));
  EXPECT_ERROR("input 0 does not require a gradient", autograd::grad({sum(a)}, {ones({})}));
}

TEST(UserFunction, SavesTensorsAndKnowsWhatIsNeeded) {
  const auto product = [](const Tensor& a, const Tensor& b) {
    return autograd::apply(
        "product", {a, b},
        [&](auto& context) {
          EXPECT_FALSE(is_grad_enabled() || context.needs_input_grad(1));
          context.save_for_backward({b});
          return a * b;
        },
        [](auto& context, const Tensor& grad) {
          EXPECT_TRUE(context.needs_input_grad(0) && !context.needs_input_grad(1));
          return std::vector{grad *= context.saved(0), Tensor()};
        });
  };
  const Tensor a = leaf(2);
  const Tensor b = tensor({3.0, 4.0});
  const Tensor upstream = ones({2});
  product(a, b).backward(upstream);
  EXPECT_VALUES(a.grad(), 7);
  EXPECT_VALUES(upstream, 1, 1);
  const Tensor loss = sum(product(a, b));
  b += 1;
  EXPECT_ERROR("product backward: a tensor of shape [2] that it saved was changed", loss.backward());
}

TEST(UserFunction, IsHeldToItsInputs) {
  const Tensor x = leaf({1, 2});
  const auto backward_returning = [&](const std::vector<Tensor>& gradients) {
    sum(autograd::apply("mine", {x}, [&](auto&) { return x * 2; }, [=](auto&, auto&) { return gradients; })).backward();
  };
  EXPECT_ERROR("mine backward: it must return 1 gradients", backward_returning({}));
  EXPECT_ERROR("a gradient of shape [3] for an input of shape [2]", backward_returning({ones({3})}));
  EXPECT_TRUE(is_grad_enabled());
}

TEST(UserFunction, MayWriteOnlyToInputsWithoutAHistory) {
  const auto doubled = [](const Tensor& x) {
    return autograd::apply(
        "doubled", {x}, [&](auto&) { return x *= 2; }, [](auto&, const Tensor& grad) { return std::vector{2 * grad}; });
  };
  const Tensor w = leaf({1, 2});
  EXPECT_ERROR("doubled: the forward function wrote to input 0", doubled(w.clone()));
  EXPECT_VALUES(doubled(w), 2, 4);
  EXPECT_VALUES(doubled(ones({1})), 2);
}

TEST(InPlace, RefusesALeafUnlessTheGraphIsOff) {
  const Tensor w = leaf({1, 2});
  EXPECT_ERROR("add_: a leaf that requires a gradient", w += 1);
  EXPECT_ERROR("mul_: a view of a leaf", w[0] *= 2);
  const NoGradGuard no_grad;
  w[0] += 1;
  EXPECT_VALUES(w, 2, 2);
  EXPECT_TRUE(w.is_leaf() && w.requires_grad());
}

TEST(InPlace, ReachesTheBaseAndItsOtherViews) {
  const Tensor w = leaf({{1, 2}, {3, 4}});
  const Tensor scale = leaf(10);
  const Tensor base = w.t().clone();
  const Tensor earlier_column = base.select(1, 0);
  base[0] *= scale;
  base[1][1].zero_();
  EXPECT_VALUES(base, 10, 30, 2, 0);
  (sum(base) + 100 * sum(earlier_column)).backward();
  EXPECT_VALUES(w.grad(), 1010, 101, 10, 0);
  EXPECT_VALUES(scale.grad(), 104);
}

TEST(InPlace, BringsAConstantIntoTheGraph) {
  const Tensor w = leaf({1, 2});
  const Tensor table = zeros({3, 2});
  const Tensor repeated = table[2].expand({4, 2});
  table[0].copy_(w * w);
  table[2] += w;
  EXPECT_TRUE(table.requires_grad() && repeated.requires_grad());
  (sum(table) + sum(repeated)).backward();
  EXPECT_VALUES(w.grad(), 7, 9);
}

TEST(InPlace, DifferentiatesAnOperandThatItOverwrites) {
  const Tensor w = leaf({2, 3});
  const Tensor x = w.clone();
  x *= x;
  x[0] *= x[1];
  sum(x).backward();
  EXPECT_VALUES(w.grad(), 36, 30);
}

}  // namespace
}  // namespace kiln
