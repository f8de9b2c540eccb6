#include <kiln/kiln.h>

#include "expect_error.h"
#include "expect_tensor.h"

namespace kiln {
namespace {

TEST(TensorHooks, SeeTheWholeGradientInOrderAndMayReplaceIt) {
  const Tensor x = ones({2}, {.requires_grad = true});
  const Tensor y = x * 3;
  std::vector<float> seen;
  const RemovableHandle doubling = y.register_hook([](const Tensor& grad) { return grad * 2; });
  y.register_hook([&](const Tensor& grad) { seen = grad.to_vector(); });
  y.retain_grad();
  const Tensor loss = sum(y) + y[0];
  loss.backward({.retain_graph = true});
  EXPECT_EQ(seen, (std::vector<float>{4, 2}));
  EXPECT_VALUES(y.grad(), 4, 2);
  EXPECT_VALUES(x.grad(), 12, 6);
  doubling.remove();
  doubling.remove();
  EXPECT_VALUES(autograd::grad({loss}, {x})[0], 6, 3);
}

TEST(TensorHooks, RunOnLeavesAndViewsAndMayWriteToTheirArgument) {
  const Tensor x = ones({2, 2}, {.requires_grad = true});
  const Tensor other = ones({2}, {.requires_grad = true});
  x.register_hook([](const Tensor& grad) { grad += 1; });
  const Tensor view = x.t();
  view.register_hook([](const Tensor& grad) { grad *= 10; });
  sum(view[0] + other).backward();
  EXPECT_VALUES(x.grad(), 11, 1, 11, 1);
  EXPECT_VALUES(other.grad(), 1, 1);
}

TEST(TensorHooks, AreDifferentiatedAndMayRemoveThemselves) {
  const Tensor x = full({1}, 2.0, {.requires_grad = true});
  RemovableHandle handle;
  handle = x.register_hook([&](const Tensor& grad) {
    handle.remove();
    return grad * grad;
  });
  const Tensor first = autograd::grad({sum(x * x)}, {x}, {.create_graph = true})[0];
  EXPECT_VALUES(first, 16);
  EXPECT_VALUES(autograd::grad({sum(first)}, {x})[0], 16);
}

TEST(TensorHooks, RefuseBadUse) {
  EXPECT_ERROR("does not require a gradient", ones({1}).register_hook([](const Tensor&) {}));
  const Tensor x = ones({2}, {.requires_grad = true});
  x.register_hook([](const Tensor& grad) { return grad[0]; });
  EXPECT_ERROR("a hook must return a gradient like", sum(x).backward());
}

TEST(ForwardHooks, SeeAndReplaceInputsAndOutputs) {
  nn::Sequential model{nn::ReLU(), nn::Identity()};
  Tensor seen;
  const auto before = model[0].register_forward_pre_hook([](nn::Module&, const Tensor& x) { return -x; });
  const auto after = model[0].register_forward_hook([&](nn::Module& module, const Tensor& x, const Tensor& y) {
    EXPECT_EQ(&module, &model[0]);
    seen = x;
    return y + 1;
  });
  EXPECT_VALUES(model(tensor({1.0, -2.0})), 1, 3);
  EXPECT_VALUES(seen, -1, 2);
  before.remove();
  after.remove();
  EXPECT_VALUES(model(tensor({1.0, -2.0})), 1, 0);
}

TEST(ForwardHooks, RunOnceForModulesWithOtherArguments) {
  nn::TransformerEncoderLayer layer(4, 2, {.dim_feedforward = 4});
  nn::MSELoss loss;
  int calls = 0;
  const auto count = [&](nn::Module&, const Tensor&, const Tensor&) { ++calls; };
  for (nn::Module* module : std::initializer_list<nn::Module*>{&layer, &layer.self_attn, &loss})
    module->register_forward_hook(count);
  const Tensor x = randn({3, 2, 4});
  loss(layer(x), layer(x, {.is_causal = true}));
  layer.self_attn(x);
  EXPECT_EQ(calls, 6);
}

}  // namespace
}  // namespace kiln
