#include "operator_table.h"

namespace kiln::table {
namespace {

std::vector<Row> activation_rows() {
  const Input wide = uniform({2, 19, 3, 5}, -8, 8);
  // 0, 3 and 6 are where the piecewise activations bend.
  const Input bends = coarse({2, 19, 3, 5}, 3);
  return {
      {"relu", {bends}, CALL(relu(x[0])), {{"relu: the input must be float32 or float64", CALL(relu(arange(3)))}}},
      {"relu_threaded", {normal({3, 17, 29, 31})}, CALL(relu(x[0]))},
      {"relu_no_dimensions", {normal({})}, CALL(relu(x[0]))},
      {"relu_empty", {normal({0, 3})}, CALL(relu(x[0]))},
      {"relu6", {bends}, CALL(relu6(x[0]))},
      {"hardtanh",
       {bends},
       CALL(hardtanh(x[0], {-3, 4})),
       {{"min_val must not exceed max_val", CALL(hardtanh(x[0], {1, 0}))}}},
      {"leaky_relu", {bends}, CALL(leaky_relu(x[0], {0.2}))},
      {"leaky_relu_negative_slope", {wide}, CALL(leaky_relu(x[0], {-0.5}))},
      {"elu", {wide}, CALL(elu(x[0], {0.7}))},
      {"elu_bends", {bends}, CALL(elu(x[0], {2}))},
      {"gelu", {wide}, CALL(gelu(x[0])), {{"gelu: approximate must be", CALL(gelu(x[0], {"fast"}))}}},
      {"gelu_tanh", {wide}, CALL(gelu(x[0], {"tanh"}))},
      {"silu", {wide}, CALL(silu(x[0]))},
      {"mish", {wide}, CALL(mish(x[0]))},
      {"softplus", {wide}, CALL(softplus(x[0]))},
      {"softplus_low_threshold", {wide}, CALL(softplus(x[0], {.beta = 2, .threshold = 1}))},
      {"sigmoid", {wide}, CALL(sigmoid(x[0]))},
      {"sigmoid_eight_dimensions", {normal({2, 1, 2, 3, 1, 2, 2, 3})}, CALL(sigmoid(x[0]))},
      {"tanh", {wide}, CALL(tanh(x[0]))},
      {"hardswish", {wide}, CALL(hardswish(x[0]))},
      {"hardswish_bends", {bends}, CALL(hardswish(x[0]))},
      {"hardsigmoid", {wide}, CALL(hardsigmoid(x[0]))},
      {"hardsigmoid_bends", {bends}, CALL(hardsigmoid(x[0]))},
      {"relu_in_place",
       {bends},
       CALL(relu_(x[0])),
       {{"a leaf that requires a gradient", CALL(relu_(x[0].detach().requires_grad_()))}}},
      {"relu6_in_place", {bends}, CALL(relu6_(x[0]))},
      {"hardtanh_in_place", {wide}, CALL(hardtanh_(x[0]))},
      {"leaky_relu_in_place", {wide}, CALL(leaky_relu_(x[0]))},
      {"elu_in_place", {wide}, CALL(elu_(x[0]))},
      {"silu_in_place", {wide}, CALL(silu_(x[0]))},
      {"mish_in_place", {wide}, CALL(mish_(x[0]))},
      {"sigmoid_in_place", {wide}, CALL(sigmoid_(x[0]))},
      {"tanh_in_place", {wide}, CALL(tanh_(x[0]))},
      {"hardswish_in_place", {wide}, CALL(hardswish_(x[0]))},
      {"hardsigmoid_in_place", {wide}, CALL(hardsigmoid_(x[0]))},
  };
}

std::vector<Row> convolution_rows() {
  const Input image = normal({2, 4, 7, 6});
  const Input kernel = normal({6, 4, 3, 3});
  const Input bias = normal({6});
  const auto with = [](auto convolve) {
    return [=](const ConvOptions& options) { return CALL(convolve(x[0], x[1], x[2], options)); };
  };
  const auto transposed_with = [](auto convolve) {
    return [=](const ConvTransposeOptions& options) { return CALL(convolve(x[0], x[1], x[2], options)); };
  };
  const auto conv = with(conv2d);
  const auto deconv = transposed_with(conv_transpose2d);
  return {
      {"conv1d", {normal({2, 4, 11}), normal({6, 2, 3}), bias}, with(conv1d)({2, 1, 2, 2})},
      {"conv1d_unbatched", {normal({4, 11}), normal({6, 4, 4})}, with(conv1d)({.padding = "same"})},
      {"conv2d",
       {image, kernel, bias},
       conv({.padding = 1}),
       {{"conv2d: weight must have 4 dimensions", CALL(conv2d(x[0], x[1][0]))},
        {"conv2d: the input must have 4 dimensions, or 3 without a batch", CALL(conv2d(x[0][0][0], x[1]))},
        {"needs 4 input channels, but the input has 3", CALL(conv2d(x[0].slice(1, 1), x[1]))},
        {"bias must have shape [6], but has [5]", CALL(conv2d(x[0], x[1], x[2].slice(0, 1)))},
        {"weight must have the input's type", CALL(conv2d(x[0], x[1].to(DType::Float64)))},
        {"the input must be float32 or float64", CALL(conv2d(x[0].to(DType::UInt8), x[1]))},
        {"groups must be positive and divide", conv({.groups = 4})},
        {"stride must be at least 1", conv({.stride = 0})},
        {"padding must be at least 0", conv({.padding = -1})},
        {"dilation must be one number or a list of 2", conv({.dilation = {1, 1, 1}})},
        {"does not fit in an input", conv({.dilation = 4})},
        {"needs a stride of 1", conv({.stride = 2, .padding = "same"})}}},
      {"conv2d_uneven", {image, normal({6, 4, 2, 3})}, conv({.stride = {2, 1}, .padding = {0, 3}, .dilation = {1, 2}})},
      {"conv2d_same", {image, normal({6, 4, 2, 4}), bias}, conv({.padding = "same"})},
      {"conv2d_grouped", {image, normal({6, 2, 3, 3}), bias}, conv({.stride = 2, .groups = 2})},
      {"conv2d_depthwise", {normal({2, 19, 6, 5}), normal({19, 1, 3, 3})}, conv({.padding = 1, .groups = 19})},
      {"conv2d_pointwise", {normal({2, 17, 5, 4}), normal({6, 17, 1, 1}), bias}, conv({.stride = 2})},
      {"conv2d_one_channel", {normal({2, 1, 9, 8}), normal({6, 1, 5, 5}), bias}, conv({.padding = 2})},
      {"conv2d_wide", {normal({2, 32, 9, 10}), normal({48, 32, 3, 3})}, conv({.padding = 1})},
      {"conv2d_unbatched", {normal({4, 7, 6}), kernel, bias}, conv({})},
      {"conv2d_empty", {normal({0, 4, 7, 6}), kernel, bias}, conv({})},
      {"conv3d", {normal({2, 4, 5, 4, 6}), normal({6, 2, 2, 3, 3}), bias}, with(conv3d)({{1, 2, 1}, 1, {2, 1, 1}, 2})},
      {"conv_transpose1d",
       {normal({2, 4, 5}), normal({4, 3, 3}), bias},
       transposed_with(conv_transpose1d)({3, 1, 2, 2})},
      {"conv_transpose2d",
       {image, normal({4, 6, 3, 3}), bias},
       deconv({.stride = 2, .padding = 1, .output_padding = {1, 0}}),
       {{"output_padding must be smaller than stride or dilation", deconv({.output_padding = 1})},
        {"leaves no output", deconv({.padding = 5})},
        {"needs 4 input channels", CALL(conv_transpose2d(x[0].slice(1, 1), x[1]))}}},
      {"conv_transpose2d_doubling", {normal({2, 16, 4, 5}), normal({16, 6, 2, 2}), bias}, deconv({.stride = 2})},
      {"conv_transpose2d_dilated",
       {normal({4, 5, 4}), normal({4, 3, 2, 3}), bias},
       deconv({.output_padding = 1, .groups = 2, .dilation = 2})},
      {"conv_transpose2d_empty", {normal({0, 4, 3, 3}), normal({4, 6, 3, 3}), bias}, deconv({})},
      {"conv_transpose3d",
       {normal({2, 4, 3, 2, 4}), normal({4, 6, 2, 3, 2})},
       transposed_with(conv_transpose3d)({.stride = {2, 1, 2}, .padding = {0, 1, 0}})},
  };
}

std::vector<Row> pooling_rows() {
  const Input line = normal({2, 3, 11});
  const Input image = normal({2, 19, 7, 8});
  const Input volume = normal({2, 3, 5, 4, 6});
  return {
      {"max_pool1d", {line}, CALL(max_pool1d(x[0], 3, {.stride = 2, .padding = 1}))},
      {"max_pool2d",
       {image},
       CALL(max_pool2d(x[0], 2)),
       {{"padding must be at most half of kernel_size", CALL(max_pool2d(x[0], 2, {.padding = 2}))},
        {"does not fit in an input", CALL(max_pool2d(x[0], 9))},
        {"kernel_size must be at least 1", CALL(max_pool2d(x[0], 0))},
        {"the input must have 4 dimensions", CALL(max_pool2d(x[0][0][0], 2))}}},
      {"max_pool2d_ties", {coarse({2, 19, 7, 8})}, CALL(max_pool2d(x[0], 3, {.stride = 2, .padding = 1}))},
      {"max_pool2d_dilated", {image}, CALL(max_pool2d(x[0], {2, 3}, {{2, 3}, 1, 2, true}))},
      {"max_pool2d_large_window", {normal({3, 18, 19})}, CALL(max_pool2d(x[0], 17, {.stride = 1}))},
      {"max_pool2d_empty", {normal({0, 3, 4, 4})}, CALL(max_pool2d(x[0], 2))},
      {"max_pool3d", {volume}, CALL(max_pool3d(x[0], 2, {.ceil_mode = true}))},
      {"avg_pool1d", {line}, CALL(avg_pool1d(x[0], 4, {.stride = 3, .padding = 2}))},
      {"avg_pool2d",
       {image},
       CALL(avg_pool2d(x[0], 2)),
       {{"stride must be at least 1", CALL(avg_pool2d(x[0], 2, {.stride = 0}))}}},
      {"avg_pool2d_ceil", {image}, CALL(avg_pool2d(x[0], 3, {.stride = 2, .padding = 1, .ceil_mode = true}))},
      {"avg_pool2d_without_padding", {image}, CALL(avg_pool2d(x[0], 3, {2, 1, true, false}))},
      {"avg_pool3d", {volume}, CALL(avg_pool3d(x[0], {2, 3, 2}, {.padding = 1}))},
      {"adaptive_avg_pool1d", {line}, CALL(adaptive_avg_pool1d(x[0], 4))},
      {"adaptive_avg_pool2d_global",
       {image},
       CALL(adaptive_avg_pool2d(x[0], 1)),
       {{"output_size must be", CALL(adaptive_avg_pool2d(x[0], -1))}}},
      {"adaptive_avg_pool2d_even", {image}, CALL(adaptive_avg_pool2d(x[0], {7, 2}))},
      {"adaptive_avg_pool2d_uneven", {image}, CALL(adaptive_avg_pool2d(x[0], {3, 11}))},
      {"adaptive_avg_pool3d", {volume}, CALL(adaptive_avg_pool3d(x[0], {2, 2, 4}))},
  };
}

/// An input with 19 channels, running statistics, weight and bias, and then `more`.
std::vector<Input> batch_norm_inputs(Input input, const std::vector<Input>& more = {}) {
  std::vector<Input> inputs{std::move(input), without_grad(normal({19})), without_grad(uniform({19}, 0.5, 2)),
                            normal({19}), normal({19})};
  inputs.insert(inputs.end(), more.begin(), more.end());
  return inputs;
}

/// The results of a channel lie too far apart to round to the same bfloat16, which would move a maximum's gradient.
std::vector<Input> without_near_ties() {
  std::vector<Input> inputs = batch_norm_inputs(
      [] { return (argsort(rand({19, 60})).view({19, 3, 4, 5}).transpose(0, 1) / 16).contiguous().requires_grad_(); });
  inputs[3] = [] { return ((rand({19}) + 1) * sign(randn({19}))).requires_grad_(); };
  return inputs;
}

Tensor normalized(Tensor input, Arguments x, bool training = true) {
  return batch_norm(std::move(input), x[1], x[2], x[3], x[4], {.training = training});
}

std::vector<Row> normalization_rows() {
  const Input image = normal({3, 19, 4, 5});
  return {
      {"batch_norm",
       batch_norm_inputs(image),
       CALL(normalized(x[0], x)),
       {{"the input must be [N, C, ...]", CALL(normalized(x[3], x))},
        {"must have shape [18], but has [19]", CALL(normalized(x[0].slice(1, 1), x))},
        {"more than 1 value for each channel", CALL(normalized(x[3].unsqueeze(0), x))},
        {"outside training it needs running_mean", CALL(batch_norm(x[0], {}, {}))},
        {"must both be given, or neither", CALL(batch_norm(x[0], x[1], {}, {}, {}, {.training = true}))},
        {"eps must", CALL(batch_norm(x[0], x[1], x[2], {}, {}, {.eps = -1}))}}},
      {"batch_norm_eval", batch_norm_inputs(image), CALL(normalized(x[0], x, false))},
      {"batch_norm_features", batch_norm_inputs(normal({6, 19})), CALL(normalized(x[0], x))},
      {"batch_norm_volume", batch_norm_inputs(normal({2, 19, 3, 2, 4})), CALL(normalized(x[0], x))},
      {"batch_norm_far_from_zero", batch_norm_inputs(uniform({3, 19, 4, 5}, 49, 51)), CALL(normalized(x[0], x))},
      {"batch_norm_threaded", batch_norm_inputs(normal({4, 19, 23, 25})), CALL(normalized(x[0], x))},
      {"batch_norm_bare", {normal({4, 3, 7})}, CALL(batch_norm(x[0], {}, {}, {}, {}, {.training = true, .eps = 0.1}))},
      {"local_response_norm",
       {image},
       CALL(local_response_norm(x[0], 5, {.alpha = 0.5, .k = 2})),
       {{"size must be at least 1", CALL(local_response_norm(x[0], 0))},
        {"at least 3 dimensions", CALL(local_response_norm(x[0][0][0], 3))}}},
      {"local_response_norm_even", {normal({2, 7, 6})}, CALL(local_response_norm(x[0], 4, {1, 0.6, 1.5}))},
      {"local_response_norm_past_the_ends", {normal({2, 3, 2, 3, 2})}, CALL(local_response_norm(x[0], 9, {2}))},
      {"local_response_norm_one", {image}, CALL(local_response_norm(x[0], 1, {0.3}))},
  };
}

std::vector<Row> linear_rows() {
  const auto call = CALL(linear(x[0], x[1], x[2]));
  const Input weight = normal({5, 7});
  const Input bias = normal({5});
  return {
      {"linear",
       {normal({3, 7}), weight, bias},
       call,
       {{"needs an input whose last size is 7", CALL(linear(x[0].t(), x[1]))},
        {"weight must be [out_features, in_features]", CALL(linear(x[0], x[1].unsqueeze(0)))},
        {"bias must have shape [5]", CALL(linear(x[0], x[1], x[1][0]))}}},
      {"linear_vector", {normal({7}), weight, bias}, call},
      {"linear_batches", {normal({2, 3, 4, 7}), weight}, call},
      {"linear_wide", {normal({33, 130}), normal({70, 130}), normal({70})}, call},
      {"linear_empty", {normal({0, 7}), weight, bias}, call},
      {"linear_no_features", {normal({3, 0}), normal({5, 0}), bias}, call},
  };
}

Tensor residual_in_place(Arguments x) {
  Tensor y = normalized(x[0], x);
  y += x[5];
  return relu_(y);
}

Tensor used_twice(Arguments x) {
  const Tensor y = normalized(x[0], x);
  return relu(y) + y;
}

/// Neighbours that fusion may run as one pass.
std::vector<Row> chain_rows() {
  const Input image = normal({3, 19, 6, 5});
  const std::vector<Input> block =
      batch_norm_inputs(normal({3, 4, 6, 5}), {normal({19, 4, 3, 3}), normal({19}), image});
  const auto convolved = CALL(conv2d(x[0], x[5], x[6], {.padding = 1}));
  return {
      {"batch_norm_relu", batch_norm_inputs(image), CALL(relu(normalized(x[0], x)))},
      {"batch_norm_relu6", batch_norm_inputs(image), CALL(relu6(normalized(x[0], x)))},
      {"batch_norm_add", batch_norm_inputs(image, {image}), CALL(x[5] + normalized(x[0], x))},
      {"batch_norm_relu_pool", without_near_ties(), CALL(max_pool2d(relu(normalized(x[0], x)), 3, {2, 1}))},
      {"batch_norm_used_twice", batch_norm_inputs(image), used_twice},
      {"residual", batch_norm_inputs(image, {image}), CALL(relu(normalized(x[0], x) + x[5]))},
      {"residual_in_place", batch_norm_inputs(image, {image}), residual_in_place},
      {"residual_eval", block, CALL(relu(normalized(convolved(x), x, false) + x[7]))},
      {"conv_relu_pool", block, CALL(max_pool2d(relu(convolved(x)), 2))},
      {"conv_add_relu", block, CALL(relu(convolved(x) + x[7]))},
      {"linear_relu", {normal({3, 7}), normal({5, 7}), normal({5})}, CALL(relu(linear(x[0], x[1], x[2])))},
  };
}

}  // namespace

OPERATOR_ROWS(Activation, activation_rows());
OPERATOR_ROWS(Convolution, convolution_rows());
OPERATOR_ROWS(Pooling, pooling_rows());
OPERATOR_ROWS(Normalization, normalization_rows());
OPERATOR_ROWS(Linear, linear_rows());
OPERATOR_ROWS(Chain, chain_rows());

}  // namespace kiln::table
