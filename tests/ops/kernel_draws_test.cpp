// Seeded draws of sizes and options, aimed at each fast kernel in turn and compared with the float64 reference.

#include <gmock/gmock.h>

#include <limits>

#include "draws.h"

namespace kiln::draws {
namespace {

using testing::AllOf;
using testing::ContainsRegex;
using testing::HasSubstr;

constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
constexpr float kInfinity = std::numeric_limits<float>::infinity();

TEST(LinearDraws, AnySizes) {
  const auto draw = [] {
    const int64_t in = pick({1, 7, 32, 100, 700});
    const int64_t out = pick({1, 10, 16, 84, 300, 500});
    const int64_t form = between(0, 3);
    const auto layer = [&](const Tensors& x) {
      if (form == 0) return matmul(x[0], x[1].t()) + x[2];
      if (form == 1) return addmm(x[2], x[0].flatten(0, 1), x[1].t());
      return form == 2 ? linear(x[0], x[1], x[2]) : tanh(linear(x[0] * 0.1, x[1]));
    };
    expect_right_in_any_type(
        layer, {argument({pick({1, 1, 3}), pick({1, 5, 16, 50, 130}), in}), argument({out, in}), argument({out})});
  };
  EXPECT_THAT(profile_of(120, draw), AllOf(HasSubstr("kiln:few rows"), HasSubstr("kiln:bands"),
                                           ContainsRegex("linear +backward weights +[^k (]")));
}

TEST(PoolingDraws, AnyRankAndOptions) {
  for_each_seed(300, [] {
    const int64_t rank = between(1, 3);
    const Shape kernel = several(rank, {1, 2, 3, 3, 4});
    const Shape stride = several(rank, {1, 2, 2, 3});
    const Shape dilation = several(rank, {1, 1, 1, 2});
    const Shape sizes = several(rank, {1, 2, 3, 4});
    Shape shape{between(1, 3), pick({1, 3, 6, 16, 19})};
    Shape padding;
    for (int64_t axis = 0; axis < rank; ++axis) {
      padding.push_back(between(0, kernel[axis] / 2));
      shape.push_back((kernel[axis] * dilation[axis]) + between(0, 6));
    }
    const KernelScope kernels(pick<Kernels>({Kernels::Auto, Kernels::OneDnn}));
    const int64_t kind = between(0, 3);
    const bool ceil_mode = one_in(2);
    const bool counts_padding = one_in(2);
    Tensor x = randint(-3, 4, shape).to(DType::Float32);
    if (one_in(4)) x = where(rand(shape) < 0.1, pick<float>({kNan, -kInfinity}), x);
    expect_right_in_any_type(
        [&](const Tensors& in) {
          if (kind == 0)
            return std::array{adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d}.at(rank - 1)(in[0], sizes);
          if (kind == 1) {
            return std::array{avg_pool1d, avg_pool2d, avg_pool3d}.at(rank - 1)(
                in[0], kernel, {stride, padding, ceil_mode, counts_padding});
          }
          return std::array{max_pool1d, max_pool2d, max_pool3d}.at(rank - 1)(in[0], kernel,
                                                                             {stride, padding, dilation, ceil_mode});
        },
        {x.requires_grad_()});
  });
}

TEST(PoolingDraws, KernelsAsLargeAsTheInput) {
  for_each_seed(100, [] {
    const int64_t rank = between(1, 3);
    const Shape kernel = several(rank, {2, 3, 4, 5, 7});
    const Shape stride = several(rank, {1, 2, 3, 5});
    Shape shape{between(1, 2), pick({3, 16, 19})};
    Shape padding;
    for (const int64_t side : kernel) {
      padding.push_back(one_in(2) ? side / 2 : between(0, side / 2));
      shape.push_back(std::max<int64_t>(1, side - (2 * padding.back())) + between(0, 3));
    }
    const AvgPoolOptions options{stride, padding, one_in(2), one_in(2)};
    const bool averages = one_in(2);
    const KernelScope kernels(pick<Kernels>({Kernels::Auto, Kernels::OneDnn}));
    expect_right_in_any_type(
        [&](const Tensors& x) {
          if (averages) return std::array{avg_pool1d, avg_pool2d, avg_pool3d}.at(rank - 1)(x[0], kernel, options);
          return std::array{max_pool1d, max_pool2d, max_pool3d}.at(rank - 1)(x[0], kernel,
                                                                             {stride, padding, 1, options.ceil_mode});
        },
        {argument(shape)});
  });
}

TEST(PoolingDraws, WindowsThatTileTheInput) {
  for_each_seed(30, [] {
    const int64_t rank = between(1, 3);
    const Shape kernel = several(rank, {1, 2, 2, 3});
    Shape shape{between(1, 3), pick({1, 6, 16, 19})};
    for (const int64_t side : kernel) shape.push_back(side * between(1, 5));
    expect_right_in_any_type(
        [&](const Tensors& x) { return std::array{avg_pool1d, avg_pool2d, avg_pool3d}.at(rank - 1)(x[0], kernel, {}); },
        {argument(shape)});
  });
}

TEST(LrnDraws, AnySizeAndPower) {
  for_each_seed(80, [] {
    const KernelScope kernels(pick<Kernels>({Kernels::Auto, Kernels::OneDnn}));
    const int64_t size = pick({1, 2, 3, 4, 5, 5, 7, 15, 17, 40});
    const LocalResponseNormOptions options{pick<double>({1e-4, 0.3}), pick<double>({0.75, 0.5, 1}),
                                           pick<double>({1, 2})};
    expect_as_in_float64([&](const Tensors& x) { return local_response_norm(3 * x[0], size, options); },
                         {argument({between(1, 3), pick({1, 3, 16, 24, 37}), between(1, 7), between(1, 7)})});
  });
}

TEST(Activations, TanhIsRightToSixDigits) {
  const Tensor x = cat({randn({20000}) * 4, randn({1000}) * 1e-4});
  EXPECT_TRUE(allclose(tanh(x).to(DType::Float64), tanh(x.to(DType::Float64)), {.rtol = 1e-6, .atol = 0}));
}

TEST(Activations, AgreeOnEveryMagnitudeFusedOrNot) {
  const std::vector<std::function<Tensor(Tensor)>> activations{relu,
                                                               relu6,
                                                               silu,
                                                               mish,
                                                               hardswish,
                                                               hardsigmoid,
                                                               sigmoid,
                                                               [](Tensor x) { return tanh(std::move(x)); },
                                                               [](Tensor x) { return leaky_relu(std::move(x)); },
                                                               [](Tensor x) { return elu(std::move(x)); },
                                                               [](Tensor x) { return gelu(std::move(x)); },
                                                               [](Tensor x) { return gelu(std::move(x), {"tanh"}); },
                                                               [](Tensor x) { return softplus(std::move(x)); }};
  for (size_t i = 0; i < activations.size(); ++i) {
    for (const float size : {0.0F, 1e-6F, 3.0F, 50.0F, 100.0F, 1e4F, 9e8F, 1e30F, kInfinity, kNan}) {
      for (const float value : {size, -size}) {
        SCOPED_TRACE(testing::Message() << "activation " << i << " at " << value);
        const Tensor x = full({1, 1}, value);
        expect_as_in_float64([&](const Tensors& in) { return activations[i](in[0]); }, {x.clone().requires_grad_()});
        expect_as_in_float64([&](const Tensors& in) { return activations[i](linear(in[0], in[1])); },
                             {x, ones({1, 1})});
      }
    }
  }
}

}  // namespace
}  // namespace kiln::draws
