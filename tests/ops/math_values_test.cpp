// Expected values are PyTorch 2.14's, except where a test is about memory or random numbers.

#include <kiln/autograd.h>
#include <kiln/ops.h>
#include <kiln/random.h>
#include <kiln/settings.h>

#include <array>
#include <cmath>
#include <limits>

#include "expect_error.h"
#include "expect_tensor.h"
#include "tensor_arrays.h"

namespace kiln {
namespace {

using enum DType;

constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
constexpr float kInf = std::numeric_limits<float>::infinity();

const std::byte* address_of(const Tensor& tensor) { return array_of("test", tensor).read_bytes(); }

Tensor gradient_at(TensorData values, FunctionRef<Tensor(const Tensor&)> function) {
  const Tensor x = tensor(std::move(values), {.dtype = Float32, .requires_grad = true});
  return autograd::grad({sum(function(x))}, {x})[0];
}

#define GRADIENT(expression, ...) gradient_at(__VA_ARGS__, [&](const Tensor& x) { return expression; })

TEST(Creation, TakesTypeAndShapeFromTheValues) {
  EXPECT_EQ(tensor(1).dtype(), Int64);
  EXPECT_EQ(tensor({true, false}).dtype(), Bool);
  EXPECT_EQ(tensor({1, 2.5}).dtype(), Float32);
  EXPECT_EQ(tensor(std::vector<double>{1}).dtype(), Float64);
  EXPECT_EQ(tensor(std::vector<int>{1}).dtype(), Int64);
  EXPECT_EQ(full({2}, 3).dtype(), Int64);
  EXPECT_EQ(tensor(1.5).shape(), Shape());
  EXPECT_EQ(tensor({{1}, {2}}).shape(), Shape({2, 1}));
  EXPECT_EQ(tensor({0.1}, {.dtype = Float64}).item<double>(), 0.1);
  EXPECT_EQ(tensor({(int64_t{1} << 60) + 1}).item<int64_t>(), (int64_t{1} << 60) + 1);
  EXPECT_VALUES(tensor({1, 2, 3, 4}, {2, 2}).t(), 1, 3, 2, 4);
  EXPECT_VALUES(tensor(std::vector{true, false}), 1, 0);
  EXPECT_ERROR("must have one shape, but have [2] and [1]", tensor({{1, 2}, {3}}));
  EXPECT_ERROR("shape [2, 2] does not fit 3 values", tensor({1, 2, 3}, {2, 2}));
  EXPECT_ERROR("zeros: sizes cannot be negative", zeros({2, -1}));
  EXPECT_ERROR("300 does not fit in uint8", full({1}, 300, {.dtype = UInt8}));
  EXPECT_ERROR("only floating-point tensors have gradients", tensor({1}, {.requires_grad = true}));
}

TEST(Creation, MakesSequences) {
  EXPECT_EQ(arange(3).dtype(), Int64);
  EXPECT_VALUES(arange(5, 0, -2), 5, 3, 1);
  EXPECT_VALUES(arange(0, 1, 0.3), 0, 0.3, 0.6, 0.9);
  EXPECT_EQ(arange(2, 2).shape(), Shape{0});
  EXPECT_EQ(arange(int64_t{1} << 60, (int64_t{1} << 60) + 3).numel(), 3);
  EXPECT_VALUES(linspace(-1, 1, 5), -1, -0.5, 0, 0.5, 1);
  EXPECT_VALUES(linspace(3, 4, 1), 3);
  EXPECT_VALUES(eye(2, 3), 1, 0, 0, 0, 1, 0);
  EXPECT_VALUES(eye(3, 1), 1, 0, 0);
  EXPECT_ERROR("steps of 0 do not lead", arange(0, 1, 0));
  EXPECT_ERROR("steps of 1 do not lead from 3 to 1", arange(3, 1));
}

TEST(Creation, DrawsFromTheSeed) {
  manual_seed(3);
  const Tensor first = randn({20000});
  EXPECT_NEAR(mean(first).item(), 0, 0.03);
  EXPECT_NEAR(kiln::std(first).item(), 1, 0.03);
  EXPECT_FALSE(equal(first, randn({20000})));
  manual_seed(3);
  EXPECT_TRUE(allclose(normal_(empty({20000}), 1, 2), 2 * first + 1, {.atol = 1e-6}));
  const Tensor drawn = randint(-1, 3, {200});
  EXPECT_VALUES(stack({amin(drawn), amax(drawn)}), -1, 2);
  EXPECT_NEAR(mean(uniform_(empty({20000}), 2, 4)).item(), 3, 0.03);
  EXPECT_THAT(randperm(50).to_vector(), testing::UnorderedElementsAreArray(arange(50).to_vector()));
  EXPECT_FALSE(equal(randperm(50), arange(50)));
  EXPECT_ERROR("rand: the type must be floating-point", rand({1}, {.dtype = Int64}));
  EXPECT_ERROR("low must be less than high", randint(0, {1}));
  EXPECT_ERROR("a leaf that requires a gradient", uniform_(zeros({1}, {.requires_grad = true})));
}

TEST(Creation, WrapsTheCallersMemory) {
  auto memory = std::make_shared<std::array<float, 6>>(std::array<float, 6>{0, 1, 2, 3, 4, 5});
  {
    const Tensor view = from_blob(memory->data(), {2, 2}, {.strides = {1, 3}, .owner = memory});
    EXPECT_EQ(memory.use_count(), 2);
    EXPECT_VALUES(view, 0, 3, 1, 4);
    view[1] += 10;
    EXPECT_VALUES(from_blob(memory->data(), {2}) * 2, 0, 22);
  }
  EXPECT_EQ(memory.use_count(), 1);
  EXPECT_THAT(*memory, testing::ElementsAre(0, 11, 2, 3, 14, 5));
  EXPECT_ERROR("none negative", from_blob(memory->data(), {2}, {.strides = {-1}}));
  EXPECT_ERROR("the pointer is null", from_blob<float>(nullptr, {2}));
}

TEST(Arithmetic, PromotesTypes) {
  const auto vector = [](DType dtype) { return ones({2}, {.dtype = dtype}); };
  const auto number = [](DType dtype) { return ones({}, {.dtype = dtype}); };
  EXPECT_EQ((vector(UInt8) + 1).dtype(), UInt8);
  EXPECT_EQ((vector(UInt8) + 1.0).dtype(), Float32);
  EXPECT_EQ((vector(Bool) + 1).dtype(), Int64);
  EXPECT_EQ((vector(Bool) * true).dtype(), Bool);
  EXPECT_EQ((vector(Int64) * vector(Float32)).dtype(), Float32);
  EXPECT_EQ((vector(Float64) * vector(Float32)).dtype(), Float64);
  EXPECT_EQ((number(Float64) * vector(Float32)).dtype(), Float32);
  EXPECT_EQ((number(Float64) * vector(Int64)).dtype(), Float64);
  EXPECT_EQ((number(Int64) * vector(Int8)).dtype(), Int8);
  EXPECT_EQ((vector(Int64) / 2).dtype(), Float32);
  EXPECT_EQ(sqrt(vector(Int64)).dtype(), Float32);
  EXPECT_EQ(clamp(vector(Int64), 0.5).dtype(), Float32);
  EXPECT_EQ(where(vector(Bool), 1.0, 0).dtype(), Float32);
  EXPECT_EQ(cat({vector(UInt8), vector(Float32)}).dtype(), Float32);
  EXPECT_EQ(sum(vector(Bool)).dtype(), Int64);
  EXPECT_EQ(sum(number(UInt8)).dtype(), Int64);
  EXPECT_VALUES(vector(Float32) += vector(Float64), 2, 2);
  EXPECT_VALUES(GRADIENT(x * tensor(std::vector{2.0, 3.0}), {1, 1}), 2, 3);
}

TEST(Arithmetic, ComputesWithIntegers) {
  EXPECT_VALUES(tensor({200, 3}, {.dtype = UInt8}) * 2, 144, 6);
  EXPECT_VALUES(tensor({7, -7, 1}) / tensor({2, 2, 0}), 3.5, -3.5, kInf);
  EXPECT_VALUES(pow(tensor({2, -1, 1, 3}), tensor({-1, -3, -2, 3})), 0, -1, 1, 27);
  EXPECT_VALUES(abs(tensor({-3, 4})), 3, 4);
  EXPECT_VALUES(tensor({true, true, false}) + tensor({true, false, false}), 1, 1, 0);
  EXPECT_EQ((tensor(int64_t{1} << 60) + 1).item<int64_t>(), (int64_t{1} << 60) + 1);
}

TEST(Arithmetic, PassesOnWhatIsNotFinite) {
  const Tensor x = tensor({kNan, kInf, -kInf, 0, -1});
  EXPECT_VALUES(exp(x), kNan, kInf, 0, 1, 0.36787945);
  EXPECT_VALUES(exp(tensor({89, 1e30, -200, -1e30})), kInf, kInf, 0, 0);
  EXPECT_FLOAT_EQ(exp(tensor(88.5)).item(), std::exp(88.5F));
  EXPECT_VALUES(log(x), kNan, kInf, kNan, -kInf, kNan);
  EXPECT_FLOAT_EQ(log(tensor(1e-40)).item(), std::log(1e-40F));
  EXPECT_VALUES(maximum(x, 0), kNan, kInf, 0, 0, 0);
  EXPECT_VALUES(minimum(0, x), kNan, 0, -kInf, 0, -1);
  EXPECT_VALUES(clamp(x, -0.5, 2), kNan, 2, -0.5, 0, -0.5);
  EXPECT_VALUES(stack({isnan(x), isinf(x), isfinite(x)}), 1, 0, 0, 0, 0, 0, 1, 1, 0, 0, 0, 0, 0, 1, 1);
  EXPECT_VALUES(stack({x == 0, x != 0, x < 0}), 0, 0, 0, 1, 0, 1, 1, 1, 0, 1, 0, 0, 1, 0, 1);
  EXPECT_VALUES(stack({x <= 0, x > 0, x >= 0}), 0, 0, 1, 1, 1, 0, 1, 0, 0, 0, 0, 1, 0, 1, 0);
  EXPECT_FALSE(equal(x, x));
  EXPECT_FALSE(allclose(x, x));
  EXPECT_TRUE(allclose(x, x, {.equal_nan = true}));
  EXPECT_FALSE(allclose(tensor(1.0), tensor(kInf)));
  EXPECT_FALSE(allclose(tensor(1.0), tensor(1.0001)));
  EXPECT_FALSE(equal(ones({1}), ones({2})));
}

TEST(Arithmetic, ChoosesGradientsAtKinks) {
  EXPECT_VALUES(GRADIENT(clamp(x, 0, 1), {0, 1, 0.5, kNan}), 0, 0, 1, 0);
  EXPECT_VALUES(GRADIENT(clamp(x, 0) + clamp(x, {}, 1), {0, 1}), 1, 1);
  EXPECT_VALUES(GRADIENT(maximum(x, tensor({1, 0, 3})), {1, kNan, 2}), 0.5, 1, 0);
  EXPECT_VALUES(GRADIENT(abs(x), {0, kNan, -2}), 0, 0, -1);
  EXPECT_VALUES(GRADIENT(pow(x, tensor({0, 2, 3})), {0, 0, 2}), 0, 0, 12);
  EXPECT_VALUES(GRADIENT(pow(tensor({0, 0, 2}), x), {0, 2, 3}), 0, 0, 5.5451775);
  EXPECT_VALUES(GRADIENT(amax(x), {1, 3, 3}), 0, 0.5, 0.5);
  EXPECT_VALUES(GRADIENT(kiln::std(x), {2, 2}), 0, 0);
  EXPECT_VALUES(GRADIENT(norm(x), {0, 0}), 0, 0);
  EXPECT_VALUES(GRADIENT(norm(x, 0.5), {0, 4}), 0, 1);
}

TEST(Arithmetic, ReusesOnlyMemoryThatNothingElseSees) {
  Tensor x = ones({4});
  const std::byte* address = address_of(x);
  EXPECT_NE(address_of(x + 1), address);
  Tensor y = 3 - exp(std::move(x) * 0);
  EXPECT_EQ(address_of(y), address);
  const Tensor view = y[0];
  EXPECT_VALUES(std::move(y) + 1, 3, 3, 3, 3);
  EXPECT_VALUES(view, 2);
}

TEST(Arithmetic, ReadsOverlappingMemoryBeforeWritingIt) {
  const Tensor x = arange(4.0).reshape({2, 2});
  EXPECT_VALUES(x += x.t(), 0, 3, 3, 6);
  EXPECT_VALUES(x -= x[0], 0, 0, 3, 3);
  EXPECT_VALUES(x *= x, 0, 0, 9, 9);
}

TEST(Reduction, GivesPyTorchsValues) {
  const Tensor x = tensor({{1.0, 5, 5}, {-2, 0, 4}});
  EXPECT_VALUES(sum(x, 0), -1, 5, 9);
  EXPECT_VALUES(mean(x, 1), 11.0 / 3, 2.0 / 3);
  EXPECT_VALUES(var(x, 0), 4.5, 12.5, 0.5);
  EXPECT_VALUES(kiln::std(x, 0, {.correction = 0}), 1.5, 2.5, 0.5);
  EXPECT_VALUES(stack({norm(x[1], 0), norm(x[1], 1), norm(x[1]), norm(x[1], -kInf)}), 2, 6, 4.472136, 0);
  EXPECT_VALUES(argmax(x, 1), 1, 2);
  EXPECT_VALUES(argmin(x.t()), 1);
  EXPECT_VALUES(stack({any(x < 0, 1), all(x, 1)}), 0, 1, 1, 0);
  EXPECT_EQ(argmax(x, {}, {.keepdim = true}).shape(), Shape({1, 1}));
  EXPECT_VALUES(stack({amax(tensor({1, kNan, 3})), amin(tensor({1, kNan, 0}))}), kNan, kNan);
  EXPECT_VALUES(argmax(tensor({1, kNan, 3, kNan})), 1);
  const Tensor none = zeros({0});
  EXPECT_VALUES(stack({sum(none), mean(none), var(ones({1})), norm(none), any(none), all(none)}), 0, kNan, kNan, 0, 0,
                1);
  EXPECT_EQ(sum(full({1 << 22}, 0.1F)).item(), 0.1F * (1 << 22));
}

TEST(CrossEntropy, GivesPyTorchsValues) {
  const TensorData logits{{1.0, 2, 3}, {0.5, -1, 0}};
  const CrossEntropyOptions smoothed{.weight = tensor({1, 2, 0.5}), .label_smoothing = 0.1};
  const Tensor labels = tensor({2, 0});
  EXPECT_VALUES(cross_entropy(tensor(logits), labels), 0.5058683);
  EXPECT_VALUES(cross_entropy(tensor(logits), labels, smoothed), 0.7245619);
  EXPECT_VALUES(GRADIENT(cross_entropy(x, labels, smoothed), logits), 0.0117893, 0.0480085, -0.0597978, -0.2517832,
                0.0382117, 0.2135715);
  EXPECT_VALUES(cross_entropy(tensor(logits), tensor({{0.2, 0.3, 0.5}, {1, 0, 0}}), smoothed), 1.0943038);

  for (const DType dtype : {Float32, Float64}) {
    const auto loss = [&](const Tensor& x, TensorData target) { return cross_entropy(x.to(dtype), tensor(target)); };
    EXPECT_VALUES(loss(tensor(logits), {-100, -100}), kNan);
    EXPECT_VALUES(GRADIENT(loss(x, {-100, -100}), logits), 0, 0, 0, 0, 0, 0);
    EXPECT_VALUES(loss(tensor({0, -kInf, 0}), 0), 0.6931472);
    EXPECT_VALUES(GRADIENT(loss(x, 0), {0, -kInf, 0}), -0.5, 0, 0.5);
    EXPECT_VALUES(loss(tensor({1e4, -1e4}), 1), 2e4);
    EXPECT_VALUES(loss(tensor({0, kNan}), 0), kNan);
    EXPECT_VALUES(loss(tensor({0, kInf}), 0), kNan);
  }
}

TEST(CrossEntropy, KeepsChannelsLastAndItsBitsOnAnyThreadCount) {
  manual_seed(0);
  Tensor x = randn({4, 32, 32, 5}).permute({0, 3, 1, 2}).requires_grad_();
  const Tensor labels = randint(5, {4, 32, 32});
  const int threads = get_num_threads();
  std::vector<Tensor> losses;
  for (const int count : {1, 3, threads}) {
    set_num_threads(count);
    bool arrived_channels_last = false;
    const Tensor watched = autograd::apply(
        "watch", {x}, [&](auto&) { return x; },
        [&](auto&, const Tensor& grad) {
          arrived_channels_last = grad.permute({0, 2, 3, 1}).is_contiguous();
          return std::vector{grad};
        });
    losses.push_back(cross_entropy(watched, labels));
    losses.back().backward();
    EXPECT_TRUE(arrived_channels_last || !onednn_enabled());
    EXPECT_TRUE(equal(losses.back(), losses[0]));
  }
}

TEST(Join, PlacesTheParts) {
  const Tensor x = arange(6).reshape({2, 3});
  EXPECT_VALUES(cat({x, x.slice(1, 2)}, 1), 0, 1, 2, 2, 3, 4, 5, 5);
  EXPECT_VALUES(stack({x[0], x[1]}, 1), 0, 3, 1, 4, 2, 5);
  EXPECT_VALUES(split(x, 2, 1)[1], 2, 5);
  EXPECT_EQ(chunk(arange(6), 4).size(), 3);
  const Tensor pixels = arange(120.0).reshape({2, 4, 5, 3});
  const Tensor image = pixels.permute({0, 3, 1, 2});
  const Tensor joined = cat({image, -image}, 1).permute({0, 2, 3, 1});
  EXPECT_TRUE(joined.is_contiguous());
  EXPECT_TRUE(equal(joined.slice(3, 0, 3), pixels) && equal(joined.slice(3, 3), -pixels));
}

TEST(Print, LooksLikePyTorch) {
  EXPECT_EQ(to_string(tensor({{1.5, -2}, {kNan, 100}})),
            "tensor([[  1.5000,  -2.0000],\n        [     nan, 100.0000]])");
  EXPECT_EQ(to_string(tensor({1, 0, kInf})), "tensor([1., 0., inf])");
  EXPECT_EQ(to_string(tensor({1e-5, 1})), "tensor([1.0000e-05, 1.0000e+00])");
  EXPECT_EQ(to_string(tensor({true, false})), "tensor([ True, False])");
  EXPECT_EQ(to_string(zeros({0, 3})), "tensor([], size=(0, 3))");
  EXPECT_EQ(to_string(ones({}, {Float64, true})), "tensor(1., dtype=float64, requires_grad=True)");
  EXPECT_EQ(to_string(ones({1}, {.requires_grad = true}) * 2), "tensor([2.], grad_fn=<mul>)");
  EXPECT_EQ(to_string(arange(16.0)),
            "tensor([ 0.,  1.,  2.,  3.,  4.,  5.,  6.,  7.,  8.,  9., 10., 11., 12., 13.,\n        14., 15.])");
  EXPECT_EQ(testing::PrintToString(arange(2000).reshape({2, 2, 500})),
            "tensor([[[   0,    1,    2,  ...,  497,  498,  499],\n"
            "         [ 500,  501,  502,  ...,  997,  998,  999]],\n\n"
            "        [[1000, 1001, 1002,  ..., 1497, 1498, 1499],\n"
            "         [1500, 1501, 1502,  ..., 1997, 1998, 1999]]])");
}

}  // namespace
}  // namespace kiln
