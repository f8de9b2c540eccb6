#include "operator_table.h"

#include <kiln/autograd.h>
#include <kiln/checks.h>
#include <kiln/gtest.h>
#include <kiln/random.h>
#include <kiln/settings.h>

#include <algorithm>
#include <cmath>
#include <optional>

#include "expect_error.h"
#include "forced_autocast.h"
#include "kernel_scope.h"
#include "layouts.h"
#include "tensor_arrays.h"

namespace kiln::table {

Input normal(const Shape& shape) {
  return [=] { return randn(shape, {.requires_grad = true}); };
}

Input uniform(const Shape& shape, double low, double high) {
  return [=] { return uniform_(empty(shape), low, high).requires_grad_(); };
}

Input coarse(const Shape& shape, double scale) {
  return [=] { return (randint(-2, 3, shape) * scale).requires_grad_(); };
}

Input labels(const Shape& shape, int64_t classes) {
  return [=] { return randint(classes, shape); };
}

Input without_grad(Input input) {
  return [input = std::move(input)] { return input().detach(); };
}

Tensor Arguments::operator[](size_t index) const {
  if (index >= tensors_->size()) return {};
  Tensor& tensor = (*tensors_)[index];
  return hands_over_ && tensor.requires_grad() ? std::move(tensor) : tensor;
}

namespace {

/// Where the floating-point arguments come from. The layers change no value, and leave their results pending.
enum class Source : uint8_t { Memory, BatchNorm, Convolution };

Tensor from(Source source, const Tensor& x) {
  if (source == Source::Memory || (x.dtype() != DType::Float32 && x.dtype() != DType::BFloat16) || x.numel() == 0)
    return x;
  if (x.dim() < 2) return from(source, x.reshape({-1, 1})).reshape(x.shape());
  const int64_t channels = x.size(1);
  Tensor y = source == Source::Convolution && x.dim() == 4
                 ? conv2d(x, ones({channels, 1, 1, 1}), {}, {.groups = channels})
                 : batch_norm(x, zeros({channels}), ones({channels}), {}, {}, {.eps = 0});
  EXPECT_EQ(array_of("", y).storage->pending() != nullptr, fusion_enabled() && get_kernels() == Kernels::Auto);
  return y;
}

struct Variation {
  DType dtype = DType::Float32;
  Order input_order = Order::Contiguous;
  Order gradient_order = Order::Contiguous;
  Kernels kernels = get_kernels();
  bool fusion = true;
  Source source = Source::Memory;
  bool hands_over = false;
  bool grad_mode = true;
  std::optional<size_t> only_gradient_of;
  bool create_graph = false;
  bool rounds = false;  ///< The arguments and the upstream gradient are values of bfloat16.
};

class Settings : Scoped {
 public:
  explicit Settings(const Variation& variation) : kernels_(variation.kernels) {
    set_fusion_enabled(fusion_ && variation.fusion);
  }
  ~Settings() { set_fusion_enabled(fusion_); }

 private:
  KernelScope kernels_;
  bool fusion_ = fusion_enabled();
};

std::vector<Tensor> make_inputs(const Row& row) {
  manual_seed(1);
  std::vector<Tensor> inputs;
  inputs.reserve(row.inputs.size());
  for (const Input& input : row.inputs) inputs.push_back(input());
  return inputs;
}

/// Everything that one call and its backward pass leave behind. What they did not compute is undefined.
struct Outcome {
  Tensor result;
  std::vector<Tensor> arguments;
  std::vector<Tensor> gradients;
};

Outcome run(const Row& row, const Variation& variation) {
  const Settings settings(variation);
  const GradModeGuard grad_mode(variation.grad_mode);
  const auto typed = [&](const Tensor& x) {
    return (variation.rounds ? x.to(DType::BFloat16) : x).to(variation.dtype);
  };
  std::vector<Tensor> leaves;
  Outcome outcome;
  for (const Tensor& input : make_inputs(row)) {
    const bool learns = input.requires_grad() && variation.only_gradient_of.value_or(leaves.size()) == leaves.size();
    leaves.push_back(is_floating_point(input.dtype()) ? typed(input.detach()).requires_grad_(learns) : input);
    outcome.arguments.push_back(from(variation.source, laid_out(leaves.back(), variation.input_order)));
  }
  outcome.result = row.call({outcome.arguments, variation.hands_over});
  if (outcome.result.requires_grad()) {
    Tensor values = randn(outcome.result.shape());
    // Rounding may take a result across ReLU's kink, so those near it count for little.
    if (variation.rounds) values *= tanh(abs(outcome.result.detach()));
    values = typed(values);
    const Tensor upstream = laid_out(values, variation.gradient_order);
    // The product makes a gradient that the operator may overwrite.
    (variation.hands_over ? outcome.result * 1 : outcome.result)
        .backward(upstream, {.create_graph = variation.create_graph});
    EXPECT_TRUE(equal(upstream, values)) << "backward changed the caller's gradient";
  }
  outcome.result.materialize();
  for (const Tensor& leaf : leaves) outcome.gradients.push_back(leaf.grad());
  return outcome;
}

/// By the rule of the parity cases, or for bfloat16 to a few of its roundings.
void expect_close(const std::string& what, const Tensor& actual, const Tensor& expected, bool is_narrow) {
  ASSERT_TRUE(actual.defined() && expected.defined()) << what;
  ASSERT_EQ(actual.shape(), expected.shape()) << what;
  if (expected.numel() == 0) return;
  const double largest = amax(where(isfinite(expected), abs(expected.detach().to(DType::Float64)), 0)).item<double>();
  const double tolerance = is_narrow ? (0x1p-5 * largest) + 0x1p-8 : (1e-4 * largest) + 1e-5;
  EXPECT_TRUE(allclose(actual, expected, {.rtol = 0, .atol = tolerance, .equal_nan = true}))
      << what << " is\n"
      << actual << "\nbut should be\n"
      << expected;
}

void expect_same_outcome(const Row& row, const Variation& variation) {
  const Outcome expected = run(row, {.rounds = variation.rounds});
  const Outcome actual = run(row, variation);
  expect_close("the result", actual.result, expected.result, variation.rounds);
  const bool is_floating = is_floating_point(expected.result.dtype());
  EXPECT_EQ(actual.result.dtype(), is_floating ? variation.dtype : expected.result.dtype());
  for (size_t i = 0; i < row.inputs.size(); ++i) {
    const std::string name = "argument " + std::to_string(i);
    if (actual.arguments[i].defined())
      expect_close(name + " afterwards", actual.arguments[i], expected.arguments[i], variation.rounds);
    if (variation.grad_mode && variation.only_gradient_of.value_or(i) == i && expected.gradients[i].defined()) {
      expect_close("the gradient of " + name, actual.gradients[i], expected.gradients[i], variation.rounds);
    } else {
      EXPECT_FALSE(actual.gradients[i].defined()) << name;
    }
  }
}

TEST_P(Operator, AgreesWithFloat64) { expect_same_outcome(GetParam(), {.dtype = DType::Float64}); }
TEST_P(Operator, AgreesWithTheReferenceKernel) { expect_same_outcome(GetParam(), {.kernels = Kernels::Reference}); }
TEST_P(Operator, AgreesWithoutAGraph) { expect_same_outcome(GetParam(), {.grad_mode = false}); }

TEST_P(Operator, AgreesInBFloat16) {
  constexpr DType kNarrow = DType::BFloat16;
  expect_same_outcome(GetParam(), {.dtype = kNarrow, .rounds = true});
  expect_same_outcome(GetParam(), {.dtype = kNarrow, .source = Source::BatchNorm, .hands_over = true, .rounds = true});
  expect_same_outcome(GetParam(), {.dtype = kNarrow,
                                   .input_order = Order::Strided,
                                   .gradient_order = Order::Reversed,
                                   .create_graph = true,
                                   .rounds = true});
}

TEST_P(Operator, PassesBothChecksUnderAutocast) {
  const Row& row = GetParam();
  const auto function = [&](std::vector<Tensor>& inputs) {
    const ForcedAutocast autocast;
    // As if it followed a layer.
    if (inputs[0].requires_grad()) inputs[0] = inputs[0].to(DType::BFloat16);
    return row.call({inputs, true});
  };
  if (!run(row, {}).result.requires_grad()) return;
  std::vector<Tensor> inputs = make_inputs(row);
  if (inputs[0].requires_grad()) inputs[0] = inputs[0].detach().to(DType::BFloat16).to(DType::Float32).requires_grad_();
  set_checks({.reference = true});
  EXPECT_NO_THROW(EXPECT_THAT(function, HasCorrectGradients(inputs, {.max_elements = 4})));
  set_checks({});
}

TEST_P(Operator, AgreesOnPendingArgumentsWithAndWithoutFusion) {
  expect_same_outcome(GetParam(), {.fusion = false});
  for (const Source source : {Source::BatchNorm, Source::Convolution}) {
    for (const bool hands_over : {false, true})
      expect_same_outcome(GetParam(), {.source = source, .hands_over = hands_over});
    expect_same_outcome(GetParam(), {.source = source, .hands_over = true, .grad_mode = false});
  }
}

TEST_P(Operator, AgreesWhenItMayReuseMemory) {
  for (const Order order : {Order::Contiguous, Order::ChannelsLast}) {
    expect_same_outcome(GetParam(), {.input_order = order, .gradient_order = order, .hands_over = true});
  }
}

TEST_P(Operator, AgreesInEveryLayout) {
  for (const Order order : {Order::ChannelsLast, Order::Reversed, Order::Strided}) {
    SCOPED_TRACE(testing::Message() << "order " << static_cast<int>(order));
    expect_same_outcome(GetParam(), {.input_order = order});
    expect_same_outcome(GetParam(), {.gradient_order = order});
    expect_same_outcome(GetParam(), {.input_order = order, .gradient_order = order, .kernels = Kernels::Reference});
  }
}

TEST_P(Operator, GivesEachGradientAlone) {
  for (size_t i = 0; i < GetParam().inputs.size(); ++i) expect_same_outcome(GetParam(), {.only_gradient_of = i});
}

TEST_P(Operator, PassesGradcheck) {
  const Row& row = GetParam();
  const Tensor result = run(row, {}).result;
  ASSERT_EQ(result.requires_grad(), is_floating_point(result.dtype()));
  if (!result.requires_grad()) return;
  const auto function = [&](std::vector<Tensor>& inputs) { return row.call({inputs, true}); };
  EXPECT_THAT(function, HasCorrectGradients(make_inputs(row), {.max_elements = 16}));
}

TEST_P(Operator, PassesGradgradcheck) {
  const Row& row = GetParam();
  if (!run(row, {}).result.requires_grad()) return;
  const auto function = [&](std::vector<Tensor>& inputs) { return row.call({inputs, true}); };
  EXPECT_THAT(function, HasCorrectSecondGradients(make_inputs(row), {.max_elements = 8}));
}

TEST_P(Operator, GivesTheSameGradientsWithAGraph) {
  expect_same_outcome(GetParam(), {.create_graph = true});
  expect_same_outcome(
      GetParam(),
      {.gradient_order = Order::Strided, .source = Source::BatchNorm, .hands_over = true, .create_graph = true});
}

TEST_P(Operator, RefusesBadCalls) {
  std::vector<Tensor> inputs = make_inputs(GetParam());
  for (Tensor& input : inputs) input = input.clone();
  for (const auto& bad : GetParam().bad_calls) EXPECT_ERROR(bad.message, bad.call({inputs, false}));
  inputs[0] = Tensor();
  EXPECT_ERROR("undefined", GetParam().call({inputs, false}));
}

}  // namespace
}  // namespace kiln::table
