// What the parity cases cannot hold: random numbers, indices, other types and memory.

#include <kiln/autograd.h>
#include <kiln/eigen.h>
#include <kiln/ops.h>
#include <kiln/random.h>
#include <kiln/settings.h>

#include <cmath>
#include <limits>

#include "expect_error.h"
#include "expect_tensor.h"

namespace kiln {
namespace {

constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
constexpr float kInf = std::numeric_limits<float>::infinity();

TEST(DropoutMask, KeepsEachElementIndependently) {
  manual_seed(3);
  const Tensor all = ones({512, 512});
  const Tensor first = dropout(all, {.p = 0.25});
  EXPECT_FLOAT_EQ(amax(first).item(), 4.0F / 3);
  EXPECT_NEAR(mean((first == 0).to(DType::Float32)).item(), 0.25, 0.004);
  // A covariance of 2^18 independent pairs has a standard deviation of 0.00065.
  const auto covariance = [](const Tensor& a, const Tensor& b) { return mean((a - 1) * (b - 1)).item(); };
  EXPECT_NEAR(covariance(first, dropout(all, {.p = 0.25})), 0, 0.003);
  const Tensor flat = first.flatten();
  for (const int64_t lag : {1, 2, 16, 512, 65536}) {
    EXPECT_NEAR(covariance(flat.slice(0, lag), flat.slice(0, 0, -lag)), 0, 0.003) << lag;
  }
}

TEST(DropoutMask, DependsOnTheSeedAlone) {
  const int threads = get_num_threads();
  std::vector<Tensor> results;
  for (const int count : {1, 3}) {
    set_num_threads(count);
    manual_seed(5);
    results.push_back(dropout(ones({100000})));
  }
  set_num_threads(threads);
  EXPECT_TRUE(equal(results[0], results[1]));
}

TEST(DropoutMask, HandlesTheExtremesAndWholeChannels) {
  const Tensor x = tensor({1.0F, kNan, kInf});
  EXPECT_TRUE(dropout(x, {.p = 0}).is_same(x));
  EXPECT_TRUE(dropout(x, {.training = false}).is_same(x));
  EXPECT_VALUES(dropout(x, {.p = 1}), 0, kNan, kNan);
  manual_seed(1);
  const Tensor y = dropout2d(ones({8, 16, 3, 3}));
  EXPECT_TRUE(equal(amax(y, {2, 3}), amin(y, {2, 3})));
  EXPECT_NEAR(mean(y).item(), 1, 0.3);
  EXPECT_FALSE(equal(y[0], y[1]));
}

TEST(Sorting, KeepsTiesInOrderAndRanksNanHighest) {
  const Tensor x = tensor({2.0F, kNan, -kInf, 2.0F, 5.0F});
  EXPECT_VALUES(topk(x, 4).values, kNan, 5, 2, 2);
  EXPECT_VALUES(topk(x, 4).indices, 1, 4, 0, 3);
  EXPECT_VALUES(topk(x, 2, {.largest = false}).indices, 2, 0);
  EXPECT_VALUES(sort(x).indices, 2, 0, 3, 4, 1);
  EXPECT_EQ(topk(x, 0).values.shape(), Shape{0});
  constexpr int64_t kLarge = int64_t{1} << 60;
  EXPECT_VALUES(sort(tensor({{kLarge + 1}, {kLarge}}), {.dim = 0}).indices, 1, 0);
}

TEST(Lookup, KeepsTheTypeOfItsValues) {
  EXPECT_VALUES(one_hot(tensor({2, 0})), 0, 0, 1, 1, 0, 0);
  const Tensor bytes = tensor({1, 2, 3}, {1, 1, 3}, {.dtype = DType::UInt8});
  for (const Tensor& result : {flip(bytes, -1), pad(bytes, {1, 1}), pad(bytes, {1, 1}, {.mode = "reflect"}),
                               tril(bytes), interpolate(bytes, {.size = 5}), topk(bytes, 1).values}) {
    EXPECT_EQ(result.dtype(), DType::UInt8);
  }
  EXPECT_VALUES(pad(bytes, {2, 1}, {.mode = "reflect"}), 3, 2, 1, 2, 3, 2);
  EXPECT_VALUES(triu(ones({2, 2}, {.dtype = DType::Bool}), 1), 0, 1, 0, 0);
}

TEST(Attention, NeedsNoMemoryForAllItsWeights) {
  const Tensor x = randn({2, 512, 4}, {.requires_grad = true});
  const size_t before = pool::stats().used_bytes;
  const Tensor y = scaled_dot_product_attention(x, x, x, {.dropout_p = 0.1});
  EXPECT_LT(pool::stats().used_bytes - before, 512 * 512);
}

TEST(EigenViews, ShareTheirMemory) {
  Eigen::MatrixXf matrix(2, 3);
  matrix << 1, 2, 3, 4, 5, 6;
  EXPECT_VALUES(from_eigen(matrix), 1, 2, 3, 4, 5, 6);
  EXPECT_VALUES(from_eigen(matrix.block(0, 1, 2, 2)), 2, 3, 5, 6);
  EXPECT_EQ(from_eigen(matrix.row(1)).shape(), Shape{3});
  from_eigen(matrix.row(1)) *= 2;
  EXPECT_EQ(matrix(1, 2), 12);

  Eigen::VectorXd vector = Eigen::VectorXd::Ones(4);
  const double* address = vector.data();
  const Tensor owner = from_eigen(std::move(vector));
  EXPECT_EQ(as_eigen<double>(owner).data(), address);

  const Tensor table = zeros({2, 3});
  as_mutable_eigen(table)(0, 2) = 7;
  EXPECT_VALUES(table, 0, 0, 7, 0, 0, 0);
  const Tensor cube = zeros({1, 1, 1});
  EXPECT_ERROR("at most 2 dimensions, but has shape [1, 1, 1]", as_eigen(cube));
}

TEST(CrossEntropy, IgnoredRowsGetNoGradientFromAnInfiniteScale) {
  const Tensor logits = randn({2, 2}, {.requires_grad = true});
  const Tensor labels = tensor({-100, -100});
  (cross_entropy(logits, labels, {.reduction = "sum"}) / sum(labels != -100)).backward();
  EXPECT_VALUES(logits.grad(), 0, 0, 0, 0);
}

TEST(AveragePooling, LargeWindowsDoNotDrift) {
  for (const Shape& shape : {Shape{1, 16, 300, 300}, Shape{1, 3, 300, 300}, Shape{1, 16, 1, 90000}}) {
    EXPECT_NEAR(amax(adaptive_avg_pool2d(full(shape, 0.1), 1)).item(), 0.1, 2e-6) << shape;
  }
}

TEST(EmptyTensors, MayLackChannelsOrPixelsWherePyTorchAllows) {
  EXPECT_EQ(adaptive_avg_pool2d(ones({2, 0, 8, 8}), 2).shape(), Shape({2, 0, 2, 2}));
  const Tensor weight = ones({5, 3, 1, 1}, {.requires_grad = true});
  const Tensor y = conv2d(ones({0, 3, 0, 4}, {.requires_grad = true}), weight, {}, {.padding = 1});
  EXPECT_EQ(y.shape(), Shape({0, 5, 2, 6}));
  sum(y).backward();
  EXPECT_EQ(sum(abs(weight.grad())).item(), 0);
}

TEST(Activations, ResultsMayBeWrittenToWherePyTorchSavesTheInput) {
  const auto gradient_of = [](const std::function<Tensor(Tensor)>& activation) {
    const Tensor x = tensor({{-1.0}, {2.0}}).requires_grad_();
    Tensor y = activation(linear(x, ones({1, 1})));
    y += 10;
    sum(y).backward();
    return x.grad();
  };
  EXPECT_VALUES(gradient_of([](Tensor x) { return leaky_relu(std::move(x)); }), 0.01, 1);
  EXPECT_VALUES(gradient_of([](Tensor x) { return elu(std::move(x)); }), 0.3678794, 1);
  EXPECT_VALUES(gradient_of(relu6), 0, 1);
}

TEST(InPlaceOperators, MayBeFollowedByAnotherWrite) {
  using Function = std::function<Tensor(Tensor)>;
  const std::vector<Function> operators{relu6_,
                                        silu_,
                                        mish_,
                                        hardswish_,
                                        hardsigmoid_,
                                        abs_,
                                        [](Tensor y) { return hardtanh_(y, {-2, 3}); },
                                        [](Tensor y) { return leaky_relu_(y); },
                                        [](Tensor y) { return elu_(y); },
                                        [](Tensor y) { return clamp_(y, 0, 2); },
                                        [](Tensor y) { return pow_(y, 3); },
                                        [](Tensor y) { return log_(y += 2); },
                                        [](Tensor y) { return y /= y + 2; }};
  const std::vector<Function> sources{[](Tensor x) { return x * 1; }, [](Tensor x) { return x.to(DType::Float64); },
                                      [](Tensor x) { return cat({x, x}, 1).select(1, 0); },
                                      [](Tensor x) { return linear(x, ones({1, 1})); },
                                      [](Tensor x) { return batch_norm(x, zeros({1}), ones({1})); }};
  const auto gradient_of = [](const Function& function) {
    const Tensor x = tensor({{-1.0}, {1.0}, {7.0}}).requires_grad_();
    sum(function(x)).backward();
    return x.grad();
  };
  for (const Function& source : sources) {
    EXPECT_TRUE(allclose(gradient_of([&](Tensor x) { return relu6_(source(x)) += 6; }), tensor({{0.0}, {1.0}, {0.0}})));
    for (const Function& write : operators) {
      EXPECT_TRUE(allclose(gradient_of([&](Tensor x) { return write(source(x)) *= -3; }),
                           gradient_of([&](Tensor x) { return write(source(x)) * -3; })));
    }
  }
}

TEST(InPlaceOperators, Relu6CopiesNothingUntilThen) {
  const Tensor y = randn({1 << 16}, {.requires_grad = true}) * 1;
  const size_t before = pool::stats().used_bytes;
  relu6_(y).materialize();
  EXPECT_LT(pool::stats().used_bytes, before + (1 << 16));
}

TEST(BatchNorm, InEvalModeTheGradientIgnoresTheInput) {
  const Tensor x = tensor({{1.0F}, {INFINITY}}).requires_grad_();
  sum(batch_norm(x, zeros({1}), ones({1}))).backward();
  EXPECT_VALUES(x.grad(), 0.999995, 0.999995);
}

TEST(Pow, HalvesAreRoots) {
  EXPECT_VALUES(pow(tensor({-INFINITY, 4.0F}), 0.5), NAN, 2);
  EXPECT_VALUES(pow(tensor({-INFINITY, 4.0F}), -0.5), NAN, 0.5);
  const Tensor x = tensor({4.0}).requires_grad_();
  (pow(x, 0.5) + pow(x, -0.5)).backward();
  EXPECT_VALUES(x.grad(), 0.25 - 0.0625);
}

}  // namespace
}  // namespace kiln
