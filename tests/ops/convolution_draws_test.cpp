// Seeded draws of convolutions, aimed at each kernel in turn and compared with the float64 reference.

#include <gmock/gmock.h>

#include <limits>

#include "draws.h"
#include "int8_operators.h"
#include "shapes.h"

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
  bool awkward = false;  ///< Has padding of up to more than the kernel, and an image of about the kernel's size.
};

/// The rest of a call, drawn.
struct Call : Conv {
  explicit Call(const Conv& conv) : Conv(conv), rank(kernel.size()), input{between(1, 4), groups * inputs} {
    weight = transposed ? Shape{input[1], outputs} : Shape{groups * outputs, inputs};
    for (int64_t axis = 0; axis < rank; ++axis) {
      const int64_t reach = ((kernel[axis] - 1) * dilation[axis]) + 1;
      const int64_t wide = awkward ? pick({reach / 2, reach - 1, reach + 2}) : one_in(8) ? reach : reach / 2;
      padding.push_back(awkward && one_in(2) ? wide : between(0, wide));
      extra.push_back(between(0, std::max(stride[axis], dilation[axis]) - 1));
      const int64_t room = reach - (2 * padding[axis]);
      const int64_t least =
          !transposed ? std::max<int64_t>(1, room) : 1 + ceil_div(std::max<int64_t>(1 - room, 0), stride[axis]);
      input.push_back(least + between(0, awkward && !transposed && one_in(2) ? reach : longest));
      weight.push_back(kernel[axis]);
    }
  }

  std::string text() const {
    return fmt::format("input {} weight {} stride {} padding {} dilation {} extra {} transposed {}", input, weight,
                       stride, padding, dilation, extra, transposed);
  }
  ConvOptions options() const { return {stride, padding, dilation, groups}; }
  Tensor operator()(const Tensor& x, const Tensor& w, const Tensor& bias) const {
    if (!transposed) return std::array{conv1d, conv2d, conv3d}.at(rank - 1)(x, w, bias, options());
    return std::array{conv_transpose1d, conv_transpose2d, conv_transpose3d}.at(rank - 1)(
        x, w, bias, {stride, padding, extra, groups, dilation});
  }

  int64_t rank;
  Shape input;
  Shape weight;
  Shape padding;
  Shape extra;
};

void check(const Conv& conv) {
  const Call call(conv);
  SCOPED_TRACE(call.text());
  const bool biased = one_in(2);
  expect_right_in_any_type([&](const Tensors& x) { return call(x[0], x[1], biased ? x[2] : Tensor()); },
                           {argument(call.input), argument(call.weight), argument({conv.groups * conv.outputs})});
}

Conv awkward_conv() {
  const int64_t rank = between(1, 3);
  Conv conv{
      pick({1, 1, 1, 2, 16}),           1, 1, several(rank, {1, 2, 3, 3, 4, 5, 7}), several(rank, {1, 1, 2, 2, 3, 4}),
      several(rank, {1, 1, 1, 1, 2, 3})};
  if (conv.groups < 16) {
    conv.inputs = pick({1, 3, 8, 16, 17});
    conv.outputs = pick({1, 8, 16, 19, 48});
  }
  // One long axis keeps a volume small.
  for (int64_t axis = 0, long_axis = between(0, 2); rank == 3 && axis < 3; ++axis) {
    if (axis == long_axis) continue;
    conv.kernel[axis] = between(1, 3);
    conv.dilation[axis] = 1;
  }
  conv.longest = 3;
  conv.awkward = true;
  return conv;
}

TEST(ConvolutionDraws, AwkwardGeometry) {
  for_each_seed(300, [] {
    const KernelScope kernels(one_in(4) ? Kernels::Auto : Kernels::OneDnn);
    Conv conv = awkward_conv();
    conv.transposed = one_in(3);
    check(conv);
  });
}

// oneDNN's bfloat16 kernels unroll 28 pixels of a row, and 16 channels.
TEST(ConvolutionDraws, LongRowsAndOddChannelsInBFloat16) {
  const KernelScope kernels(Kernels::OneDnn);
  for_each_seed(20, [] {
    Conv conv = awkward_conv();
    if (conv.groups < 16) conv.inputs = pick({1, 2, 7, 17, 24, 32});
    conv.transposed = one_in(4);
    Call call(conv);
    call.input[call.rank + 1] += between(20, 60);
    SCOPED_TRACE(call.text());
    expect_as_in_float64_when_narrow([&](const Tensors& x) { return call(x[0], x[1], {}); },
                                     {argument(call.input), argument(call.weight)});
  });
}

TEST(Convolution, ShapesThatOneDnnMisreadsInBFloat16AreRight) {
  struct Case {
    Shape input;
    Shape weight;
    ConvOptions options;
  };
  const KernelScope kernels(Kernels::OneDnn);
  const std::vector<Case> cases{{{2, 24, 5, 29}, {16, 24, 3, 3}, {.padding = 2, .dilation = 2}},
                                {{4, 1, 7, 3}, {8, 1, 7, 3}, {.stride = {3, 4}, .padding = {1, 0}}},
                                {{4, 17, 1, 1, 2}, {1, 17, 5, 1, 1}, {.stride = {1, 1, 2}, .padding = {3, 0, 0}}},
                                {{3, 16, 9, 1, 6}, {16, 16, 3, 5, 3}, {.stride = {2, 1, 1}, .padding = {0, 2, 1}}},
                                {{3, 1, 1, 1, 1}, {19, 1, 2, 3, 2}, {.padding = {4, 5, 1}}}};
  for_each_seed(3, [&] {
    for (const Case& c : cases) {
      SCOPED_TRACE(testing::Message() << c.input);
      expect_as_in_float64_when_narrow(
          [&](const Tensors& x) { return (c.input.size() == 4 ? conv2d : conv3d)(x[0], x[1], {}, c.options); },
          {randn(c.input, {.requires_grad = true}), randn(c.weight, {.requires_grad = true})});
    }
    expect_as_in_float64_when_narrow(
        [](const Tensors& x) { return conv_transpose3d(x[0], x[1], {}, {.stride = {1, 3, 1}, .padding = {1, 0, 1}}); },
        {randn({2, 8, 1, 5, 2}, {.requires_grad = true}), randn({8, 1, 3, 2, 2})});
  });
}

// An odd number of taps in a row leaves half of a bfloat16 pair.
TEST(Convolution, OneChannelInBFloat16ReadsNothingPastItsRows) {
  const KernelScope kernels(Kernels::OneDnn);
  for_each_seed(12, [] {
    const int64_t groups = between(1, 2);
    expect_as_in_float64_when_narrow(
        [&](const Tensors& x) {
          return conv2d(x[0], x[1], {}, {.stride = {2, 3}, .padding = {6, 0}, .dilation = {2, 1}, .groups = groups});
        },
        {randn({1, groups, 2, 44}), randn({16 * groups, 1, 7, 7})});
    const ConvTransposeOptions options{
        .stride = {4, 3}, .padding = {1, 0}, .output_padding = 2, .groups = groups, .dilation = {2, 1}};
    expect_as_in_float64_when_narrow(
        [&](const Tensors& x) { return conv_transpose2d(x[0], x[1], {}, options); },
        {randn({2, 2 * groups, 1, 49}, {.requires_grad = true}), randn({2 * groups, 1, 2, 3})});
  });
}

// Inputs on the grid and even weights lose nothing in any int8 kernel, so float32's tolerance holds.
TEST(ConvolutionDraws, Int8OnAwkwardGeometry) {
  for_each_seed(300, [] {
    const Call call(awkward_conv());
    const Quantization grid{0.25F, pick<int32_t>({0, 77, 128, 255})};
    SCOPED_TRACE(call.text() + fmt::format(" zero point {}", grid.zero_point));
    const Tensor x = (randint(256, call.input) - grid.zero_point) * grid.scale;
    const quantized::Layer layer{(2 * randint(-63, 64, call.weight)).to(DType::Int8), rand({call.weight[0]}) + 0.5,
                                 randn({call.weight[0]}), grid};
    const Tensor scale = layer.weight_scale.reshape(join({-1}, Shape::filled(call.rank + 1, 1)));
    const Tensor expected =
        call(x.to(DType::Float64), layer.weight * scale.to(DType::Float64), layer.bias.to(DType::Float64));
    expect_close({quantized::convolution(call.rank, x, layer, call.options())}, {expected});
  });
}

TEST(Convolution, Int8GroupsOfManyOutputsSubtractTheZeroPoint) {
  manual_seed(0);
  for (const int64_t outputs : {19, 32, 48, 70}) {
    for (const int64_t width : {3, 20}) {
      SCOPED_TRACE(testing::Message() << outputs << " outputs, width " << width);
      const Tensor x = (randint(256, {2, 3, 4, width}) - 77).to(DType::Float32);
      const Tensor weight = (2 * randint(-63, 64, {3 * outputs, 1, 2, 2})).to(DType::Int8);
      const quantized::Layer layer{weight, rand({3 * outputs}) + 0.5, randn({3 * outputs}), {1, 77}};
      const ConvOptions options{.stride = {1, 2}, .padding = {1, 0}, .groups = 3};
      const Tensor scaled = weight * layer.weight_scale.to(DType::Float64).reshape({-1, 1, 1, 1});
      expect_close({quantized::convolution(2, x, layer, options)},
                   {conv2d(x.to(DType::Float64), scaled, layer.bias.to(DType::Float64), options)});
    }
  }
}

TEST(Convolution, Int8WindowsThatAreMostlyPaddingHoldTheirFewValues) {
  const Tensor x = randint(1, 256, {1, 1, 1, 4, 1}).to(DType::Float32);
  const quantized::Layer layer{
      (2 * randint(-63, 64, {19, 1, 3, 3, 2})).to(DType::Int8), ones({19}), zeros({19}), {1, 0}};
  const ConvOptions options{.stride = {4, 1, 1}, .padding = {2, 2, 1}};
  expect_close({quantized::convolution(3, x, layer, options)},
               {conv3d(x.to(DType::Float64), layer.weight.to(DType::Float64), {}, options)});
}

TEST(Convolution, PaddingThatDwarfsTheImageTakesNoMemory) {
  constexpr int64_t kFar = 1 << 14;
  const ConvOptions options{.stride = kFar, .padding = kFar};
  expect_as_in_float64([&](const Tensors& x) { return conv3d(x[0], x[1], {}, options); },
                       {randn({1, 2, 2, 2, 2}), randn({2, 2, 2, 2, 2}, {.requires_grad = true})});
}

TEST(Convolution, AStrideAcrossTheWholeDepthGivesTheRightWeightGradient) {
  for (const int64_t depth : {4, 5, 6, 7, 8, 9}) {
    expect_as_in_float64([](const Tensors& x) { return conv3d(x[0], x[1], {}, {.stride = 2, .padding = {3, 0, 0}}); },
                         {randn({1, 16, depth, 4, 4}), randn({16, 16, 7, 1, 1}, {.requires_grad = true})});
  }
}

TEST(Convolution, WidePaddingUnderAStrideGivesTheRightWeightGradient) {
  for (const int64_t padding : {7, 8, 9, 15, 18, 24}) {
    expect_as_in_float64(
        [&](const Tensors& x) { return conv1d(x[0], x[1], {}, {.stride = 2, .padding = padding, .dilation = 3}); },
        {randn({2, 16, 50}), randn({16, 16, 7}, {.requires_grad = true})});
  }
}

TEST(Convolution, OneWeightServesEveryOperatorInInference) {
  const NoGradGuard no_grad;
  const Tensor w = randn({32, 32, 3, 3});
  const Tensor x = randn({1, 32, 12, 12});
  const std::vector<std::function<Tensor(const Tensor&)>> calls{
      [&](const Tensor& weight) { return conv2d(x, weight, {}, {.stride = 2}); },
      [&](const Tensor& weight) { return conv_transpose2d(x, weight, {}, {.stride = 2}); },
      [&](const Tensor& weight) { return conv2d(x, weight.transpose(0, 1), {}, {.stride = 2}); },
      [&](const Tensor& weight) { return conv2d(cat({x, x}, 1), weight, {}, {.stride = 2, .groups = 2}); },
      [&](const Tensor& weight) { return conv_transpose2d(x, weight, {}, {.groups = 2}); },
      [&](const Tensor& weight) { return conv2d(x, weight); },
      [&](const Tensor& weight) { return conv2d(cat({x, x}, 1), weight, {}, {.groups = 2}); }};
  for (size_t i = 0; i < calls.size(); ++i) {
    SCOPED_TRACE(i);
    expect_close({calls[i](w)}, {calls[i](w.clone())});
  }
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
  EXPECT_THAT(profile_of(40, draw), HasSubstr("kiln:bands"));
}

TEST(ConvolutionDraws, Depthwise) {
  const auto draw = [] {
    const int64_t rank = pick({1, 2, 2});
    check({pick({2, 8, 19, 48}), 1, 1, several(rank, {1, 2, 3, 3, 5, 7, rank == 1 ? 31 : 9}),
           several(rank, {1, 1, 2, 3}), Shape::filled(rank, 1), false, rank == 1 ? 200 : 24});
  };
  EXPECT_THAT(profile_of(80, draw), HasSubstr("kiln:depthwise"));
}

TEST(ConvolutionDraws, NarrowGroups) {
  const auto draw = [] {
    const int64_t members = pick({2, 4});
    check({pick({2, 3, 8, 13}),
           members,
           members,
           {pick({1, 2, 3, 3}), pick({3, 3, 6})},
           several(2, {1, 1, 2}),
           {1, 1},
           false,
           20});
  };
  EXPECT_THAT(profile_of(40, draw), HasSubstr("kiln:depthwise"));
}

TEST(ConvolutionDraws, Direct) {
  const auto draw = [] {
    const int64_t rank = pick({1, 2, 2, 3});
    const bool transposed = one_in(2);
    check({1, pick({1, 3, 6, transposed ? 20 : 15}), pick({1, 6, 16, 40}),
           several(rank, {1, 2, 3, 4, rank < 3 ? 5 : 3}), several(rank, {1, 1, 2, 2, rank < 3 ? 4 : 3}),
           Shape::filled(rank, 1), transposed, std::array{200, 24, 4}.at(rank - 1)});
  };
  EXPECT_THAT(profile_of(100, draw), testing::ContainsRegex("deconvolution +backward weights +kiln:direct"));
}

TEST(Convolution, ManyChannelsAndPixelsUnderAStride) {
  const auto draw = [] {
    const int64_t size = between(2, 4);
    expect_as_in_float64([](const Tensors& x) { return conv2d(x[0], x[1], {}, {.stride = 2, .padding = 1}); },
                         {argument({5, 19, between(30, 33), between(30, 33)}), argument({70, 19, size, size})});
  };
  EXPECT_THAT(profile_of(4, draw), HasSubstr("kiln:direct"));
}

TEST(Convolution, WinogradKeepsValuesThatAreNotFiniteInTheirWindows) {
  for (const float value : {kNan, kInfinity}) {
    const Tensor x = randn({2, 16, 12, 12});
    x[1][3][5][6].fill_(value);
    expect_as_in_float64([](const Tensors& in) { return conv2d(in[0], in[1], {}, {.padding = 1}); },
                         {x, randn({16, 16, 3, 3}, {.requires_grad = true})});
  }
}

TEST(Convolution, WinogradKeepsAHugeValueInItsWindows) {
  for (const int64_t size : {3, 5}) {
    for (const double marker : {-9999.0, 1e10, 1e20}) {
      for (const int64_t place : {0, 5, 11}) {
        SCOPED_TRACE(testing::Message() << "kernel " << size << ", marker " << marker << " at " << place);
        const Tensor spot = zeros({12, 12});
        spot[place][place].fill_(1);
        const Tensor clear = max_pool2d(spot.unsqueeze(0), size, {.stride = 1, .padding = size / 2}) == 0;
        const auto convolve = [&](const Tensors& in) { return conv2d(in[0], in[1], {}, {.padding = size / 2}); };
        const Tensor weight = randn({16, 16, size, size}, {.requires_grad = true});
        // In the input, as missing data that the loss leaves out.
        expect_as_in_float64([&](const Tensors& in) { return where(clear, convolve(in), 0); },
                             {(rand({2, 16, 12, 12}) + (spot * marker)).requires_grad_(), weight});
        // In the gradient.
        const auto weighted = [&](const Tensors& in) { return convolve(in) * (1 + (spot * marker)); };
        const Tensors inputs{rand({2, 16, 12, 12}, {.requires_grad = true}), weight};
        expect_close({where(clear, results_of(weighted, inputs, DType::Float32)[1], 0)},
                     {where(clear, results_of(weighted, inputs, DType::Float64)[1], 0)});
      }
    }
  }
}

TEST(Convolution, WinogradTakesLargeValuesThatAreAllAlike) {
  const auto draw = [] {
    conv2d(randn({2, 16, 12, 12}) * 1e6, randn({16, 16, 3, 3}), {}, {.padding = 1}).materialize();
  };
  EXPECT_THAT(profile_of(1, draw),
              testing::AllOf(HasSubstr("kiln:winograd"), Not(testing::ContainsRegex("convolution +forward +[^k ]"))));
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

}  // namespace
}  // namespace kiln::draws
