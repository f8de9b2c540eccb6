// What a trace must follow, and what it must refuse.

#include <kiln/kiln.h>

#include <future>

#include "expect_error.h"
#include "onnx_cases.h"

namespace kiln {
namespace {

using Tensors = std::vector<Tensor>;

struct Lambda : nn::Module {
  explicit Lambda(std::function<Tensor(Tensor)> its_function) : function(std::move(its_function)) {}
  Tensor forward(Tensor x) override { return function(std::move(x)); }

  std::function<Tensor(Tensor)> function;
};

/// The example is square, so that its batch size is also that of a constant dimension.
void check(const std::string& name, const std::function<Tensor(Tensor)>& function) {
  SCOPED_TRACE(name);
  manual_seed(0);
  Lambda model(function);
  OnnxCase exported("tracing-" + name, model, [&](Tensors& x) { return Tensors{model(x[0])}; });
  exported.save({randn({4, 4})});
  for (const int64_t batch : {1, 4, 6, 50}) exported.add_call({randn({batch, 4})}, {{"inputs", "input[batch, 4]"}});
}

/// It also expects the file that was there to stay.
void expect_refusal(const std::string& message, nn::Module& model, const onnx::SaveOptions& options = {}) {
  const ScratchFolder folder;
  const std::string path = folder.write("model.onnx", "old");
  EXPECT_ERROR(message, onnx::save(model, {randn({4, 4})}, path, options));
  EXPECT_EQ(folder.read("model.onnx"), "old");
  EXPECT_TRUE(model.is_training());
  EXPECT_TRUE(is_grad_enabled());
}

void expect_refusal(const std::string& message, const std::function<Tensor(Tensor)>& function,
                    const onnx::SaveOptions& options = {}) {
  Lambda model(function);
  expect_refusal(message, model, options);
}

TEST(OnnxTracing, FollowsTheBatchSize) {
  check("divisor", [](Tensor x) { return sum(x, 0) / x.size(0); });
  check("zeros", [](Tensor x) { return cat({x, zeros({x.size(0), 2}), ones({x.size(0), 1})}, 1); });
  check("arange", [](Tensor x) { return x[{arange(x.size(0)), x.argmax(1)}]; });
  check("pairs", [](Tensor x) { return (matmul(x, x.t()) - eye(x.size(0))).flatten(); });
  check("first_rows", [](Tensor x) { return x.slice(0, 0, 3000) + x[-1]; });
  check("all_but_one", [](Tensor x) { return cat({x.narrow(0, 1, x.size(0) - 1), x.narrow(0, 0, 1)}); });
  check("number", [](Tensor x) { return tensor(x.size(0)); });
  check("einsum", [](Tensor x) { return einsum("bi,bj,bk->bik", {x, x, x}); });
  check("repeat", [](Tensor x) { return cat({repeat(arange(4).exp(), {x.size(0), 1}), tile(x, 2)}, 1); });
  check("distances", [](Tensor x) { return cdist(x, eye(4)); });
  check("similarities", [](Tensor x) {
    const Tensor pairs = matmul(x, x.t());
    const Tensor own = pairs.diagonal().clone();
    pairs.diagonal().fill_(0);
    return pairs + own;
  });
  check("none_left", [](Tensor x) { return sum(x.slice(0, 1).view({x.size(0) - 1, 2, 2}), 0); });
  check("linspace", [](Tensor x) { return x * linspace(-1, 2, x.size(0)).unsqueeze(1); });
  check("unchanged", [](Tensor x) { return x; });
}

TEST(OnnxTracing, KeepsTheDigitsOfSmallAndLargeNumbers) {
  check("small_sigmoid", [](Tensor x) { return log(sigmoid(x - 20)); });
  const auto large = [](const Tensor& x) { return floor(x * 64).to(DType::Int64) * 123'000'001; };
  check("large_clamped", [&](Tensor x) { return clamp(large(x), 7, INT64_MAX) + minimum(large(x), large(-x)); });
  check("large_extremes", [&](Tensor x) { return amax(large(x), 1) + amin(large(x), 1) + max(large(x)); });
  check("large_sums", [&](Tensor x) { return sum(large(x), 1, {.keepdim = true}) + cumsum(large(x), 1); });
  check("large_order", [&](Tensor x) { return sort(large(x)).values; });
}

TEST(OnnxTracing, FailsOnInputsWhoseBatchesDiffer) {
  nn::Identity no_state;
  OnnxCase exported("tracing-two_batches", no_state,
                    [](Tensors& x) { return Tensors{x[0] - (sum(x[1], 0) / x[1].size(0))}; });
  exported.save({randn({4, 3}), randn({4, 3})});
  exported.add_call({randn({6, 3}), randn({6, 3})});
  exported.add_call({randn({6, 3}), randn({4, 3})}, {{"fails", "cannot be reshaped"}});
}

TEST(OnnxTracing, KeepsZerosThatArePaddedBeforePooling) {
  check("padded_maximum", [](Tensor x) { return max_pool2d(pad(x.view({-1, 1, 2, 2}), {1, 1, 1, 1}), 2); });
  check("padded_average", [](Tensor x) { return avg_pool2d(pad(x.view({-1, 1, 2, 2}), {1, 1, 1, 1}), 2); });
}

TEST(OnnxTracing, KeepsABatchOfOneThatSqueezeWouldDrop) {
  Lambda model([](Tensor x) { return sum(x, 1, {.keepdim = true}).squeeze(); });
  OnnxCase exported("tracing-squeeze", model, [&](Tensors& x) { return Tensors{model(x[0])}; });
  EXPECT_ERROR("differs at squeeze", exported.save({randn({1, 4})}));
  exported.save({randn({2, 4})});
  exported.add_call({randn({6, 4})}, {{"outputs", "output[batch]"}});

  nn::Linear head(4, 2);
  OnnxCase pooled("tracing-squeeze_and_head", head, [&](Tensors& x) { return Tensors{head(x[0].squeeze())}; });
  pooled.save({randn({2, 4, 1})});
  pooled.add_call({randn({6, 4, 1})});
  expect_refusal("batches of 4 and 1 the model differs", [](Tensor x) {
    const Tensor y = x.unsqueeze(1).squeeze();
    return x.size(0) > 1 ? y - mean(y, 0) : y;
  });
}

TEST(OnnxTracing, FollowsWritesThroughViews) {
  check("columns", [](Tensor x) {
    const Tensor y = zeros({x.size(0), 4});
    const Tensor seen_before = y.t();
    for (int64_t i = 1; i < 4; ++i) y.select(1, i) = y.select(1, i - 1) + x.select(1, i);
    return seen_before * 2;
  });
  check("input", [](Tensor x) {
    x.detach().slice(1, 1, 4, 2).t().mul_(3);
    relu_(x.narrow(1, 0, 2));
    return x;
  });
  check("mask", [](Tensor x) {
    index_put_(x, {x > 1}, 0);
    index_put_(x, {indexing::Slice(), x[0] > 0}, 2, {.accumulate = true});
    return index_put_(x, {x.select(1, 0) < 0}, amax(x));
  });
  check("diagonal", [](Tensor x) {
    const Tensor y = x.view({-1, 2, 2}).exp();
    const Tensor first = y.select(1, 0);
    y.diagonal(0, 1, 2).fill_(-1);
    y += 1;
    return first;
  });
}

TEST(OnnxTracing, TakesWhatDoesNotDependOnTheInputsForConstants) {
  const Tensor matrix =
      tensor({{2.0, 1.0, 0.0, 0.0}, {1.0, 2.0, 0.0, 0.0}, {0.0, 0.0, 1.0, 0.0}, {0.0, 0.0, 0.0, 3.0}});
  check("no_form", [&](Tensor x) { return matmul(x, linalg::cholesky(matrix)) * amax(matrix).item(); });
  check("constant_mask", [&](Tensor x) { return x[{indexing::Slice(), matrix[0] > 0}]; });
  check("pointer", [](Tensor x) {
    Tensor table = zeros({4});
    const Tensor before = x + table;
    table.mutable_data<float>()[2] = 5;
    return before * table;
  });
  check("cache", [cache = Tensor()](Tensor x) mutable {
    if (!cache.defined()) cache = arange(4).exp();
    return x * cache;
  });
}

TEST(OnnxTracing, SeesThroughFunctionsCheckpointsAndAutocast) {
  check("function", [](Tensor x) {
    return autograd::apply(
        "swish", {x}, [&](auto&) { return x * sigmoid(x); }, [](auto&, const Tensor& g) { return Tensors{g}; });
  });
  check("checkpoint", [](Tensor x) { return autograd::checkpoint([](Tensor y) { return tanh(y); }, x); });
  check("distribution", [](Tensor x) { return distributions::Categorical({.logits = x}).log_prob(x.argmin(1)); });

  nn::Linear wide(512, 512);
  OnnxCase exported("tracing-autocast", wide, [&](Tensors& x) { return Tensors{wide(x[0])}; });
  {
    const AutocastGuard autocast;
    exported.save({randn({256, 512})});
  }
  exported.add_call({randn({3, 512})});
}

TEST(OnnxTracing, RefusesToReadValues) {
  expect_refusal("item() reads a value", [](Tensor x) { return sum(x).item() > 0 ? x : -x; });
  expect_refusal("to_vector() reads a value", [](Tensor x) { return tensor(x.to_vector()); });
  expect_refusal("allclose reads a value", [](Tensor x) { return allclose(x, zeros_like(x)) ? x : -x; });
  expect_refusal("equal reads a value", [](Tensor x) { return equal(zeros_like(x), x) ? x : -x; });
  expect_refusal("data() reads a value", [](Tensor x) { return x * x.data<float>()[0]; });
  expect_refusal("item() reads a value", [](Tensor x) {
    const Tensor y = zeros({2});
    const Tensor first = y[0];
    y += x[0][0];
    try {
      return x * first.item();
    } catch (const Error&) {
      return x;
    }
  });
}

TEST(OnnxTracing, RefusesOperatorsByName) {
  expect_refusal("cumprod has no ONNX form", [](Tensor x) { return cumprod(x, 1); });
  expect_refusal("lgamma has no ONNX form", [](Tensor x) { return lgamma(x); });
  expect_refusal("nonzero has no ONNX form", [](Tensor x) { return x * nonzero(x > 0).size(0); });
  expect_refusal("randn_like draws random numbers", [](Tensor x) { return x + randn_like(x); });
  expect_refusal("dropout draws random numbers", [](Tensor x) { return dropout(x); });
  expect_refusal("to is bfloat16", [](Tensor x) { return x.to(DType::BFloat16); });
  expect_refusal("a backward pass has no ONNX form", [](Tensor x) {
    const GradModeGuard grad_mode(true);
    return autograd::grad({sum(square(x.requires_grad_()))}, {x})[0];
  });
  nn::Sequential int8{nn::Linear(4, 4)};
  nn::quantize(int8, {randn({4, 4})});
  int8.train();
  expect_refusal("quantized linear has no ONNX form", int8);
}

TEST(OnnxTracing, RefusesABatchSizeThatItCannotFollow) {
  expect_refusal("the batch size 4 cannot be told from a constant", [](Tensor x) { return x.view({4, 2, 2}); });
  expect_refusal("the batch size 4 cannot be told from a constant", [](Tensor x) { return x + ones({4, 4}); });
  expect_refusal("a number in div changes with the batch size", [](Tensor x) { return x / std::sqrt(x.size(0)); });
  expect_refusal("a number in slice changes",
                 [](Tensor x) { return x.narrow(0, 0, std::min<int64_t>(x.size(0), 100)); });
  expect_refusal("the model differs at", [](Tensor x) { return stack(unbind(x)); });
  expect_refusal("batches of 4 and 1 the model differs", [](Tensor x) { return x.size(0) == 1 ? x : -x; });
  expect_refusal("the model differs at", [](Tensor x) { return x.size(0) > 500 ? x : -x; });
  expect_refusal("the model differs at", [](Tensor x) { return x.size(0) % 16 == 0 ? x : -x; });
  expect_refusal("batches of 4 and 16 the model differs", [](Tensor x) {
    Tensors parts;
    for (int64_t i = 0; i < x.size(0); i += 12)
      parts.push_back(exp(x.slice(0, i, i + 12).unsqueeze(2) * ones({1 << 18})));
    return cat(parts);
  });

  Lambda fixed([](Tensor x) { return stack(unbind(x), 1); });
  OnnxCase exported("tracing-fixed", fixed, [&](Tensors& x) { return Tensors{fixed(x[0])}; });
  exported.save({randn({3, 4})}, {.dynamic_batch = false});
  exported.add_call({randn({3, 4})}, {{"inputs", "input[3, 4]"}, {"outputs", "output[4, 3]"}});
}

TEST(OnnxTracing, RefusesStateAndLeavesItAlone) {
  Tensor total = zeros({4});
  Lambda adds([&](Tensor x) { return x + total.slice(0, 0, 4).add_(sum(x, 0)); });
  total = adds.add_buffer("total", total);
  expect_refusal("add_ writes to total", adds);
  expect_refusal("batch_norm updates its running statistics",
                 [&](Tensor x) { return batch_norm(x, total, ones({4}), {}, {}, {.training = true}); });
  EXPECT_TRUE(equal(total, zeros({4})));

  const onnx::SaveOptions fixed{.dynamic_batch = false};
  expect_refusal("of the same shapes differ at mul", [calls = 0](Tensor x) mutable { return x * ++calls; }, fixed);
  expect_refusal(
      "of the same shapes differ", [last = zeros({4, 4})](Tensor x) mutable { return x + std::exchange(last, x); },
      fixed);
  expect_refusal(
      "computes on another thread", [](Tensor x) { return std::async(std::launch::async, [&] { return -x; }).get(); },
      fixed);
  expect_refusal(
      "computes on another thread",
      [](Tensor x) { return x * std::async(std::launch::async, [&] { return sum(x).item(); }).get(); }, fixed);
}

TEST(OnnxTracing, RefusesAModelOverTwoGigabytes) {
  Tensor table;
  Lambda model([&](Tensor x) { return embedding(x.argmax(1), table); });
  table = model.add_buffer("table", zeros({1, 512}).expand({1 << 20, 512}));
  expect_refusal("an ONNX file holds at most 2 GB", model);
}

TEST(OnnxTracing, RefusesBadArguments) {
  nn::Linear layer(4, 2);
  expect_refusal("there are 2 input_names for 1 inputs", layer, {.input_names = {"a", "b"}});
  expect_refusal("two tensors have the name \"weight\"", layer, {.output_names = {"weight"}});
  expect_refusal("valid UTF-8", layer, {.input_names = {"\xff"}});
  expect_refusal("there are 2 batch_dims for 1 inputs", layer, {.batch_dims = {0, 0}});
  expect_refusal("returns no tensor", [](Tensor) { return Tensor(); });
  EXPECT_ERROR("undefined", onnx::save(layer, {Tensor()}, "unused.onnx"));
  EXPECT_ERROR("weight of shape [2, 4]", onnx::save(layer, {randn({2, 3})}, "unused.onnx"));
  EXPECT_ERROR("/no/such/folder", onnx::save(layer, {randn({2, 4})}, "/no/such/folder/model.onnx"));
}

}  // namespace
}  // namespace kiln
