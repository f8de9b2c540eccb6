// Seeded draws of sizes and options, aimed at each fast kernel in turn and compared with the float64 reference.

#include <gmock/gmock.h>
#include <kiln/profiler.h>

#include <limits>

#include "draws.h"

namespace kiln::draws {
namespace {

using testing::HasSubstr;
using testing::Not;

constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
constexpr float kInfinity = std::numeric_limits<float>::infinity();

struct Conv {
  int64_t groups = 1;
  int64_t inputs;
  int64_t outputs;
  Shape kernel;
  Shape stride{1, 1};
  Shape dilation{1, 1};
  bool transposed = false;
  int64_t longest = 12;
};

void check(const Conv& conv) {
  const int64_t rank = conv.kernel.size();
  Shape input{between(1, 4), conv.groups * conv.inputs};
  Shape weight = conv.transposed ? Shape{input[1], conv.outputs} : Shape{conv.groups * conv.outputs, conv.inputs};
  Shape padding;
  Shape extra;
  for (int64_t axis = 0; axis < rank; ++axis) {
    const int64_t reach = ((conv.kernel[axis] - 1) * conv.dilation[axis]) + 1;
    padding.push_back(one_in(8) ? between(0, reach) : between(0, reach / 2));
    extra.push_back(between(0, std::max(conv.stride[axis], conv.dilation[axis]) - 1));
    const int64_t least = conv.transposed ? (2 * padding[axis]) + 1 : std::max<int64_t>(1, reach - (2 * padding[axis]));
    input.push_back(least + between(0, conv.longest));
    weight.push_back(conv.kernel[axis]);
  }
  SCOPED_TRACE(testing::Message() << "input " << input << " weight " << weight << " stride " << conv.stride
                                  << " padding " << padding << " dilation " << conv.dilation << " transposed "
                                  << conv.transposed);
  const bool biased = one_in(2);
  expect_as_in_float64(
      [&](const Tensors& x) {
        const Tensor bias = biased ? x[2] : Tensor();
        if (conv.transposed) {
          return std::array{conv_transpose1d, conv_transpose2d, conv_transpose3d}.at(rank - 1)(
              x[0], x[1], bias, {conv.stride, padding, extra, conv.groups, conv.dilation});
        }
        return std::array{conv1d, conv2d, conv3d}.at(rank - 1)(x[0], x[1], bias,
                                                               {conv.stride, padding, conv.dilation, conv.groups});
      },
      {argument(input), argument(weight), argument({conv.groups * conv.outputs})});
}

/// The profile of the draws, which names the kernels that they reached.
std::string profile_of(int64_t count, const std::function<void()>& test) {
  profiler::start();
  for_each_seed(count, test);
  profiler::stop();
  return profiler::table();
}

TEST(ConvolutionDraws, AnyRankAndOptions) {
  for_each_seed(150, [] {
    const int64_t rank = pick({1, 2, 2, 2, 3});
    check({pick({1, 1, 1, 2, 5}), pick({1, 3, 4, 16, 17}), pick({1, 2, 8, 19}), several(rank, {1, 1, 2, 3}),
           several(rank, {1, 1, 2, 3}), several(rank, {1, 1, 1, 2}), one_in(3), rank == 3 ? 3 : 12});
  });
}

TEST(ConvolutionDraws, Winograd) {
  const auto draw = [] {
    const int64_t size = pick({3, 3, 5});
    check({.groups = pick({1, 1, 2}),
           .inputs = pick({16, 32, 48}),
           .outputs = pick({16, 32, 48}),
           .kernel = {size, size},
           .longest = 18});
  };
  EXPECT_THAT(profile_of(40, draw), HasSubstr("kiln:winograd"));
  set_winograd_enabled(false);
  EXPECT_THAT(profile_of(5, draw), Not(HasSubstr("kiln:winograd")));
  set_winograd_enabled(true);
}

TEST(ConvolutionDraws, Pointwise) {
  const auto draw = [] {
    check({.inputs = pick({1, 5, 16, 24, 400}), .outputs = pick({3, 8, 13, 32, 330}), .kernel = {1, 1}, .longest = 16});
  };
  EXPECT_THAT(profile_of(40, draw), HasSubstr("kiln:pointwise"));
}

TEST(ConvolutionDraws, Depthwise) {
  const auto draw = [] {
    check({pick({2, 8, 19, 48}), 1, 1, several(2, {1, 2, 3, 3, 5}), several(2, {1, 1, 2, 3}), {1, 1}, false, 24});
  };
  EXPECT_THAT(profile_of(60, draw), HasSubstr("kiln:depthwise"));
}

TEST(ConvolutionDraws, Thin) {
  const auto draw = [] {
    check({1,
           pick({1, 3, 6}),
           pick({1, 6, 16, 40}),
           several(2, {1, 2, 3, 5}),
           several(2, {1, 1, 2, 4}),
           {1, 1},
           one_in(4),
           30});
  };
  EXPECT_THAT(profile_of(60, draw), HasSubstr("kiln:thin"));
}

TEST(Convolution, WinogradKeepsValuesThatAreNotFiniteInTheirWindows) {
  for (const float value : {kNan, kInfinity}) {
    const Tensor x = randn({2, 16, 12, 12});
    x[1][3][5][6].fill_(value);
    expect_as_in_float64([](const Tensors& in) { return conv2d(in[0], in[1], {}, {.padding = 1}); },
                         {x, randn({16, 16, 3, 3}, {.requires_grad = true})});
  }
}

TEST(Convolution, FewOutputChannelsKeepValuesThatAreNotFiniteInTheirWindows) {
  for (const float value : {0.0F, kNan, kInfinity}) {
    for (const int64_t outputs : {1, 2, 6}) {
      const Tensor x = randn({2, 1, 28, 28});
      x[1][0][9][13].fill_(value);
      expect_as_in_float64([](const Tensors& in) { return tanh(conv2d(in[0], in[1], {}, {.padding = 2})); },
                           {x, randn({outputs, 1, 5, 5}, {.requires_grad = true}) / 5});
    }
  }
}

TEST(Convolution, StridedOneByOneCountsEveryPixel) {
  const Tensor weight = ones({8, 4, 1, 1}, {.requires_grad = true});
  sum(conv2d(ones({32, 4, 32, 32}), weight, {}, {.stride = 2})).backward();
  EXPECT_TRUE(equal(weight.grad(), full(weight.shape(), 8192.0)));
}

TEST(LinearDraws, AnySizes) {
  for_each_seed(60, [] {
    const int64_t in = pick({1, 7, 32, 100, 700});
    const int64_t out = pick({1, 10, 16, 84, 300});
    expect_as_in_float64(
        [](const Tensors& x) { return linear(x[0], x[1], x[2]); },
        {argument({pick({1, 1, 3}), pick({1, 5, 16, 50, 130}), in}), argument({out, in}), argument({out})});
  });
}

TEST(PoolingDraws, AnyRankAndOptions) {
  for_each_seed(200, [] {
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
    const int64_t kind = between(0, 3);
    const bool ceil_mode = one_in(2);
    const bool counts_padding = one_in(2);
    Tensor x = randint(-3, 4, shape).to(DType::Float32);
    if (one_in(4)) x = where(rand(shape) < 0.1, pick<float>({kNan, -kInfinity}), x);
    expect_as_in_float64(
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

TEST(PoolingDraws, WindowsThatTileTheInput) {
  for_each_seed(30, [] {
    const int64_t rank = between(1, 3);
    const Shape kernel = several(rank, {1, 2, 2, 3});
    Shape shape{between(1, 3), pick({1, 6, 16, 19})};
    for (const int64_t side : kernel) shape.push_back(side * between(1, 5));
    expect_as_in_float64(
        [&](const Tensors& x) { return std::array{avg_pool1d, avg_pool2d, avg_pool3d}.at(rank - 1)(x[0], kernel, {}); },
        {argument(shape)});
  });
}

TEST(LrnDraws, AnySizeAndPower) {
  for_each_seed(40, [] {
    const int64_t size = pick({1, 2, 3, 4, 5, 5, 40});
    const LocalResponseNormOptions options{pick<double>({1e-4, 0.3}), pick<double>({0.75, 0.5, 1}),
                                           pick<double>({1, 2})};
    expect_as_in_float64([&](const Tensors& x) { return local_response_norm(3 * x[0], size, options); },
                         {argument({between(1, 3), pick({1, 3, 16, 37}), between(1, 7), between(1, 7)})});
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
