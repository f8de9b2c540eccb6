// Layers.

#include <algorithm>
#include <atomic>
#include <utility>

#include "exported/table.h"
#include "log.h"
#include "reals.h"
#include "shapes.h"

namespace kiln::nn::exported {
namespace {

using std::array;

Tensor affine(Tensor x, X weight, X bias) {
  if (weight.dim() == 2 && (!bias.defined() || bias.shape() == Shape{weight.size(0)}))
    return linear(std::move(x), weight, bias);
  const Tensor product = matmul(x, weight.t());
  return bias.defined() ? product + bias : product;
}

Tensor convolve(Tensor x, X weight, X bias, Dims stride, const Value& padding, Dims dilation, int64_t groups) {
  const auto* name = std::get_if<std::string>(&padding);
  const Padding amounts = name != nullptr ? Padding(name->c_str()) : Padding(convert<Shape>(Value(padding)));
  return chosen(array{conv1d, conv2d, conv3d}, weight.dim() - 3)(std::move(x), weight, bias,
                                                                 {stride, amounts, dilation, groups});
}

Tensor deconvolve(Tensor x, X weight, X bias, Dims stride, Dims padding, Dims extra, int64_t groups, Dims dilation) {
  const auto function = chosen(array{conv_transpose1d, conv_transpose2d, conv_transpose3d}, weight.dim() - 3);
  return function(std::move(x), weight, bias, {stride, padding, extra, groups, dilation});
}

template <auto Pool>
auto largest(Tensor x, Dims kernel, Dims stride, Dims padding, Dims dilation, bool ceil_mode) {
  if (!is_floating_point(x.dtype())) x = x.to(DType::Float64);
  return Pool(std::move(x), kernel, {stride, padding, dilation, ceil_mode});
}

template <auto Pool>
Tensor average(Tensor x, Dims kernel, Dims stride, Dims padding, bool ceil_mode, bool counts_pad, MaybeInt divisor) {
  return Pool(std::move(x), kernel, {stride, padding, ceil_mode, counts_pad, divisor});
}

Tensor unpooled(X x, X indices, const Shape& size) {
  const Shape front = x.shape().slice(0, std::max<int64_t>(x.dim() - size.size(), 0));
  check_shape("max_unpool", size);
  const int64_t axis = front.size();
  return scatter(x.new_zeros(join(front, {size.numel()})), -1, indices.flatten(axis), x.flatten(axis))
      .view(join(front, size));
}

/// Without running statistics there is only the one mode.
bool trains(const Context& context, bool exported_so, X running_mean) {
  return exported_so && (context.training || !running_mean.defined());
}

Tensor normalized_batch(Context context, Tensor x, X weight, X bias, X mean, X variance, bool training, double momentum,
                        double eps) {
  const bool learns = trains(context, training, mean);
  return batch_norm(
      std::move(x), mean, variance, weight, bias,
      {learns, learns ? momentum : 0, eps, learns && context.training ? context.sum_over_ranks : nullptr});
}

/// Along the first or the last dimension, PyTorch's backward pass takes the norms for constants. Its second derivatives
/// then lack a term, and a model that is to train as it did in Python needs the same ones.
Tensor weight_norm(X direction, X length, int64_t dim) {
  if (dim == -1) return direction * (length / norm(direction));
  const int64_t axis = wrap_axis("weight_norm", dim, direction.dim());
  const auto rows = [axis](X x) { return x.movedim(axis, 0).reshape({x.size(axis), -1}); };
  const Tensor norms = norm(rows(direction), 2, 1).view(length.shape());
  if (axis != 0 && axis != direction.dim() - 1) return direction * (length / norms);
  const auto forward = [&](auto& context) {
    context.save_for_backward({direction, length});
    return direction * (length / norms);
  };
  const auto backward = [rows, fixed = norms.detach()](auto& context, X gradient) {
    static std::atomic_flag has_warned;
    if (is_grad_enabled() && !has_warned.test_and_set()) {
      logging::warn("second derivatives through an exported weight norm are PyTorch's, which are not exact");
    }
    const Tensor along = sum(rows(gradient * context.saved(0)), 1).view(fixed.shape()) / fixed;
    return Tensors{(gradient - (context.saved(0) * (along / fixed))) * (context.saved(1) / fixed), along};
  };
  return autograd::apply("weight_norm", {direction, length}, forward, backward);
}

Tensor dropped_channels(Context context, Tensor x, double p, bool training) {
  if (!training || !context.training) return x;
  return dropout1d(x.reshape({x.size(0), x.size(1), x.shape().slice(2, x.dim()).numel()}), {p}).view(x.shape());
}

/// Drops to SELU's lowest value, and then restores the mean and the variance.
Tensor alpha_dropped(Context context, X x, double p) {
  if (!context.training) return x;
  if (p == 1) return x * 0;
  constexpr double kDepth = 1.7580993408473766;
  const double scale = 1 / std::sqrt(((kDepth * kDepth * p) + 1) * (1 - p));
  return (where(rand_like(x, {widened(x.dtype())}) < p, -kDepth, x) + (kDepth * p)) * scale;
}

Tensor attend(Context context, X query, X key, X value, X mask, double p, bool is_causal, MaybeReal scale,
              bool is_grouped) {
  return scaled_dot_product_attention(query, key, value,
                                      {mask, context.training ? p : 0, is_causal, scale, is_grouped});
}

std::vector<RecurrentWeights> weights_of(const Tensors& all, bool has_biases, int64_t layers, bool is_bidirectional) {
  const int64_t count = std::clamp<int64_t>(layers, 1, INT32_MAX) * (is_bidirectional ? 2 : 1);
  const int64_t least = has_biases ? 4 : 2;
  const int64_t each = std::ssize(all) / count;
  require(each * count == std::ssize(all) && (each == least || each == least + 1), "{} weights do not fit {} layers",
          all.size(), layers);
  std::vector<RecurrentWeights> weights;
  for (auto own = all.begin(); own != all.end(); own += each) {
    weights.push_back({own[0], own[1], has_biases ? own[2] : Tensor(), has_biases ? own[3] : Tensor(),
                       each > least ? own[least] : Tensor()});
  }
  return weights;
}

LstmState pair_of(const Tensors& state) {
  require(state.size() == 2, "the state must be two tensors");
  return {state[0], state[1]};
}

template <auto Network, class State = Tensor>
Tensors recurrent(Context context, X x, const State& state, const Tensors& all, bool has_biases, int64_t layers,
                  double p, bool training, bool is_bidirectional, bool batch_first) {
  const auto weights = weights_of(all, has_biases, layers, is_bidirectional);
  const RecurrentOptions options{p, training && context.training, is_bidirectional, batch_first};
  if constexpr (std::is_same_v<State, Tensor>) {
    const auto [output, last] = Network(x, state, weights, options);
    return {output, last};
  } else {
    const auto [output, last] = Network(x, pair_of(state), weights, options);
    return {output, last.h, last.c};
  }
}

template <auto Cell>
Tensor step(X x, X state, X w_ih, X w_hh, X b_ih, X b_hh) {
  return Cell(x, state, {w_ih, w_hh, b_ih, b_hh});
}

Tensor padded(X x, const Ints& amounts, Text mode, double value) {
  // A Shape holds four pairs.
  constexpr size_t kMost = Shape::kMaxRank;
  if (amounts.size() <= kMost) return pad(x, amounts, {mode, value});
  const Tensor inner = pad(x, Ints(amounts.begin(), amounts.begin() + kMost), {mode, value});
  const Tensor outer =
      padded(inner.movedim({-4, -3, -2, -1}, {0, 1, 2, 3}), {amounts.begin() + kMost, amounts.end()}, mode, value);
  return outer.movedim({0, 1, 2, 3}, {-4, -3, -2, -1});
}

Tensor resized(X x, Dims size, const Floats& factors, bool align_corners, Text mode, bool antialias) {
  InterpolateOptions options{.size = size, .mode = mode, .align_corners = align_corners, .antialias = antialias};
  options.scale_factor.values = factors;
  if (mode == "linear") options.mode = chosen(array{"linear", "bilinear", "trilinear"}, x.dim() - 3);
  return interpolate(x, options);
}

Tensor sampled(X x, X grid, int64_t mode, int64_t padding, bool align_corners) {
  return grid_sample(x, grid,
                     {chosen(array{"bilinear", "nearest", "bicubic"}, mode),
                      chosen(array{"zeros", "border", "reflection"}, padding), align_corners});
}

}  // namespace

std::vector<Row> layer_rows() {
  constexpr std::string_view kLargest = "self kernel_size stride= padding=0 dilation=1 ceil_mode=false";
  constexpr std::string_view kAverage =
      "self kernel_size stride= padding=0 ceil_mode=false count_include_pad=true divisor_override=";
  constexpr std::string_view kNetwork = "input hx params has_biases num_layers dropout train bidirectional batch_first";
  constexpr std::string_view kDropouts = "dropout feature_dropout alpha_dropout feature_alpha_dropout";
  constexpr std::string_view kCell = "input hx w_ih w_hh b_ih= b_hh=";
  constexpr std::string_view kResize =
      "self output_size= scale_factors= align_corners=false mode=nearest antialias=false";
  return {
      {"linear", "input weight bias=", affine},
      {"conv1d conv2d conv3d convolution",
       "input weight bias= stride=1 padding=0 dilation=1 groups=1 transposed==false ~output_padding", convolve},
      {"conv_transpose1d conv_transpose2d conv_transpose3d convolution",
       "input weight bias= stride=1 padding=0 output_padding=0 groups=1 dilation=1 transposed==true", deconvolve},
      {"im2col", "self kernel_size dilation padding stride",
       [](X x, Dims kernel, Dims dilation, Dims padding, Dims stride) {
         return unfold(x, kernel, {dilation, padding, stride});
       }},
      {"col2im", "self output_size kernel_size dilation padding stride",
       [](X x, Dims size, Dims kernel, Dims dilation, Dims padding, Dims stride) {
         return fold(x, size, kernel, {dilation, padding, stride});
       }},
      {"max_pool1d", kLargest, largest<max_pool1d>},
      {"max_pool2d", kLargest, largest<max_pool2d>},
      {"max_pool3d", kLargest, largest<max_pool3d>},
      {"max_pool1d_with_indices", kLargest, largest<max_pool1d_with_indices>},
      {"max_pool2d_with_indices", kLargest, largest<max_pool2d_with_indices>},
      {"max_pool3d_with_indices", kLargest, largest<max_pool3d_with_indices>},
      {"avg_pool1d", kAverage, average<avg_pool1d>},
      {"avg_pool2d", kAverage, average<avg_pool2d>},
      {"avg_pool3d", kAverage, average<avg_pool3d>},
      {"adaptive_avg_pool1d _adaptive_avg_pool1d", "self output_size", adaptive_avg_pool1d},
      {"adaptive_avg_pool2d _adaptive_avg_pool2d", "self output_size", adaptive_avg_pool2d},
      {"adaptive_avg_pool3d _adaptive_avg_pool3d", "self output_size", adaptive_avg_pool3d},
      {"adaptive_max_pool1d", "self output_size", adaptive_max_pool1d_with_indices},
      {"adaptive_max_pool2d", "self output_size", adaptive_max_pool2d_with_indices},
      {"adaptive_max_pool3d", "self output_size", adaptive_max_pool3d_with_indices},
      {"max_unpool2d max_unpool3d", "self indices output_size ~stride ~padding", unpooled},

      {"batch_norm native_batch_norm _native_batch_norm_legit _native_batch_norm_legit_no_training",
       "input weight bias running_mean= running_var= training=false momentum eps", normalized_batch},
      {"_native_batch_norm_legit_functional", "input weight bias running_mean running_var training momentum eps",
       [](Context context, Tensor x, X weight, X bias, X mean, X variance, bool training, double momentum, double eps) {
         Tensors results{{}, {}, {}, mean.clone(), variance.clone()};
         results[0] =
             normalized_batch(context, std::move(x), weight, bias, results[3], results[4], training, momentum, eps);
         return results;
       }},
      {"instance_norm", "input weight bias running_mean running_var use_input_stats momentum eps",
       [](Context context, X x, X weight, X bias, X mean, X variance, bool training, double momentum, double eps) {
         return instance_norm(x, mean, variance, weight, bias, {trains(context, training, mean), momentum, eps});
       }},
      {"layer_norm native_layer_norm", "input normalized_shape weight= bias= eps=1e-5",
       [](X x, Dims shape, X weight, X bias, double eps) { return layer_norm(x, shape, weight, bias, {eps}); }},
      {"group_norm native_group_norm", "input num_groups|group weight= bias= eps=1e-5 ~N ~C ~HxW",
       [](X x, int64_t groups, X weight, X bias, double eps) { return group_norm(x, groups, weight, bias, {eps}); }},
      {"rms_norm _fused_rms_norm", "input normalized_shape weight= eps=",
       [](X x, Dims shape, X weight, MaybeReal eps) { return rms_norm(x, shape, weight, {eps}); }},
      {"_weight_norm _weight_norm_interface", "v g dim=0", weight_norm},
      {kDropouts, "input ~p train==false", [](Tensor x) { return x; }, Sharing::View},
      {kDropouts, "input p==0 ~train", [](Tensor x) { return x; }, Sharing::View},
      {"dropout native_dropout", "input p train=true",
       [](Context context, Tensor x, double p, bool training) {
         return dropout(std::move(x), {p, training && context.training});
       }},
      {"feature_dropout", "input p train", dropped_channels},
      {"alpha_dropout", "input p ~train", alpha_dropped},
      {"rrelu", "self lower=0.125 upper=0.3333333333333333 training==false",
       [](Tensor x, double low, double high) { return leaky_relu(std::move(x), {(low + high) / 2}); }},
      {"scaled_dot_product_attention", "query key value attn_mask= dropout_p=0 is_causal=false scale= enable_gqa=false",
       attend},

      {"rnn_tanh", kNetwork, recurrent<rnn_tanh>},
      {"rnn_relu", kNetwork, recurrent<rnn_relu>},
      {"gru", kNetwork, recurrent<gru>},
      {"lstm", kNetwork, recurrent<lstm, Tensors>},
      {"rnn_tanh_cell", kCell, step<rnn_tanh_cell>},
      {"rnn_relu_cell", kCell, step<rnn_relu_cell>},
      {"gru_cell", kCell, step<gru_cell>},
      {"lstm_cell", kCell,
       [](X x, const Tensors& state, X w_ih, X w_hh, X b_ih, X b_hh) {
         const auto [h, c] = lstm_cell(x, pair_of(state), {w_ih, w_hh, b_ih, b_hh});
         return Tensors{h, c};
       }},

      {"pad constant_pad_nd", "self pad mode=constant value=0", padded},
      {"reflection_pad1d reflection_pad2d reflection_pad3d", "self padding mode=reflect value=0", padded},
      {"replication_pad1d replication_pad2d replication_pad3d", "self padding mode=replicate value=0", padded},
      {"upsample_nearest1d upsample_nearest2d upsample_nearest3d", kResize, resized},
      {"_upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d",
       "self output_size= scale_factors= align_corners=false mode=nearest-exact antialias=false", resized},
      {"upsample_linear1d upsample_bilinear2d upsample_trilinear3d",
       "self output_size= scale_factors= align_corners=false mode=linear antialias=false", resized},
      {"upsample_bicubic2d", "self output_size= scale_factors= align_corners=false mode=bicubic antialias=false",
       resized},
      {"_upsample_bilinear2d_aa", "self output_size= scale_factors= align_corners=false mode=linear antialias=true",
       resized},
      {"_upsample_bicubic2d_aa", "self output_size= scale_factors= align_corners=false mode=bicubic antialias=true",
       resized},
      {"_upsample_lanczos2d_aa", "self output_size= scale_factors= align_corners=false mode=lanczos antialias=true",
       resized},
      {"pixel_shuffle", "self upscale_factor", pixel_shuffle},
      {"pixel_unshuffle", "self downscale_factor", pixel_unshuffle},
      {"channel_shuffle native_channel_shuffle", "self groups",
       [](X x, int64_t groups) { return x.unflatten(1, {groups, -1}).transpose(1, 2).reshape_as(x); }},
      {"grid_sampler grid_sampler_2d grid_sampler_3d", "input grid interpolation_mode padding_mode align_corners",
       sampled},
      {"affine_grid_generator", "theta size align_corners",
       [](X theta, const Shape& size, bool aligns) { return affine_grid(theta, size, {aligns}); }},
  };
}

}  // namespace kiln::nn::exported
