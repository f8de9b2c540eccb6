#include <kiln/random.h>

#include "operator_table.h"

namespace kiln::table {
namespace {

std::vector<Row> norm_rows() {
  const Input image = normal({2, 6, 4, 5});
  const Input channels = normal({6});
  const Input means = without_grad(channels);
  const Input variances = without_grad(uniform({6}, 0.5, 2));
  return {
      {"rms_norm",
       {image, normal({4, 5})},
       CALL(rms_norm(x[0], {4, 5}, x[1])),
       {{"rms_norm: normalized_shape [4] must be one or more of the last sizes", CALL(rms_norm(x[0], 4))},
        {"rms_norm: weight must have shape [5]", CALL(rms_norm(x[0], 5, x[1]))},
        {"rms_norm: the input must be float32", CALL(rms_norm(arange(3), 3))}}},
      {"rms_norm_threaded",
       {uniform({35, 2100}, 1, 2), normal({2100})},
       CALL(rms_norm(x[0], 2100, x[1], {.eps = 0.1}))},
      {"rms_norm_of_huge_values", {image}, CALL(rms_norm(x[0] * 1e30, 5))},
      {"rms_norm_empty", {normal({0, 3})}, CALL(rms_norm(x[0], 3))},
      {"instance_norm",
       {image, channels, channels},
       CALL(instance_norm(x[0], {}, {}, x[1], x[2])),
       {{"instance_norm: it needs more than 1 value in each channel", CALL(instance_norm(ones({2, 3, 1})))},
        {"instance_norm: running_mean and running_var must both", CALL(instance_norm(x[0], x[1]))},
        {"instance_norm: weight must have shape [6]", CALL(instance_norm(x[0], {}, {}, ones({2})))},
        {"instance_norm: without use_input_stats",
         CALL(instance_norm(x[0], {}, {}, {}, {}, {.use_input_stats = false}))}}},
      {"instance_norm_tracking", {image, means, variances}, CALL(instance_norm(x[0], x[1], x[2]))},
      {"instance_norm_from_running_statistics",
       {image, means, variances, channels},
       CALL(instance_norm(x[0], x[1], x[2], x[3], {}, {.use_input_stats = false}))},
      {"instance_norm_empty", {normal({0, 6, 3}), means, variances}, CALL(instance_norm(x[0], x[1], x[2]))},
  };
}

Tensor pooled_and_back(Tensor x) {
  const Shape shape = x.shape();
  const auto [values, indices] = max_pool2d_with_indices(std::move(x), 2);
  return max_unpool2d(values, indices, 2, {.output_size = shape});
}

std::vector<Row> pooling_rows() {
  const Input image = normal({2, 19, 7, 6});
  return {
      {"adaptive_max_pool1d", {normal({3, 11})}, CALL(adaptive_max_pool1d(x[0], 4))},
      {"adaptive_max_pool2d",
       {image},
       CALL(adaptive_max_pool2d(x[0], {3, 8})),
       {{"adaptive_max_pool2d: output_size must be at least 0", CALL(adaptive_max_pool2d(x[0], -1))},
        {"adaptive_max_pool3d: the input must have 5 dimensions", CALL(adaptive_max_pool3d(x[0][0], 1))}}},
      {"adaptive_max_pool2d_tiled", {image}, CALL(adaptive_max_pool2d(x[0], {1, 3}))},
      {"adaptive_max_pool2d_global", {normal({2, 3, 17, 18})}, CALL(adaptive_max_pool2d(x[0], 1))},
      {"adaptive_max_pool2d_empty", {image}, CALL(adaptive_max_pool2d(x[0], {0, 2}))},
      {"adaptive_max_pool3d_indices", {image}, CALL(adaptive_max_pool3d_with_indices(x[0], 4).indices)},
      {"max_pool2d_with_indices",
       {image},
       CALL(max_pool2d_with_indices(x[0], 3, {.stride = 2, .padding = 1}).values),
       {{"max_pool1d: with dilation [3], a window steps over the whole input",
         CALL(max_pool1d_with_indices(ones({1, 2}), 2, {.padding = 1, .dilation = 3}))}}},
      {"max_pool2d_indices_threaded", {coarse({3, 5, 61, 63})}, CALL(max_pool2d_with_indices(x[0], 3).indices)},
      {"max_unpool2d", {image}, CALL(pooled_and_back(x[0]))},
      {"max_unpool1d",
       {normal({2, 3})},
       CALL(max_unpool1d(x[0], tensor({{1, 2, 5}, {0, 3, 4}}), 2)),
       {{"max_unpool1d: index 6 is outside the 6 elements", CALL(max_unpool1d(x[0], full({2, 3}, 6), 2))},
        {"max_unpool1d: index -1 is outside", CALL(max_unpool1d(x[0], full({2, 3}, -1), 2))},
        {"max_unpool1d: the indices must be int64 of the input's shape [2, 3]", CALL(max_unpool1d(x[0], arange(3), 2))},
        {"max_unpool1d: size 8 of output_size [8] must be less than the stride",
         CALL(max_unpool1d(x[0], full({2, 3}, 0), 2, {.output_size = 8}))}}},
      {"avg_pool2d_with_divisor",
       {image},
       CALL(avg_pool2d(x[0], {1, 2}, {.divisor_override = 3})),
       {{"avg_pool2d: divisor_override must not be 0", CALL(avg_pool2d(x[0], 2, {.divisor_override = 0}))}}},
  };
}

std::vector<Row> rearranging_rows() {
  const Input image = normal({2, 8, 6, 4});
  const FoldOptions windows{.dilation = {2, 1}, .padding = {1, 2}, .stride = {1, 2}};
  return {
      {"pixel_shuffle",
       {image},
       CALL(pixel_shuffle(x[0], 2)),
       {{"pixel_shuffle: the square of the factor 3 must divide the channels", CALL(pixel_shuffle(x[0], 3))},
        {"pixel_shuffle: the factor must be from 1", CALL(pixel_shuffle(x[0], 0))},
        {"pixel_shuffle: the input must be [..., C, H, W]", CALL(pixel_shuffle(x[0][0][0], 1))}}},
      {"pixel_unshuffle",
       {image},
       CALL(pixel_unshuffle(x[0], 2)),
       {{"pixel_unshuffle: the factor 3 must divide the height and width", CALL(pixel_unshuffle(x[0], 3))}}},
      {"pixel_shuffle_empty", {normal({2, 0, 4, 3, 3})}, CALL(pixel_shuffle(x[0], 2))},
      {"unfold",
       {image},
       CALL(unfold(x[0], 3, windows)),
       {{"unfold: a kernel of size [5, 5] with dilation [1] does not fit", CALL(unfold(x[0], 5))},
        {"unfold: stride must be at least 1", CALL(unfold(x[0], 2, {.stride = 0}))}}},
      {"unfold_threaded", {normal({5, 33, 35})}, CALL(unfold(x[0], 3, {.padding = 1}))},
      {"fold",
       {normal({2, 18, 12})},
       CALL(fold(x[0], {6, 4}, 3, windows)),
       {{"fold: an output of size [6, 4] has 8 windows, but the input has shape [2, 18, 12]",
         CALL(fold(x[0], {6, 4}, 3))},
        {"fold: the 4 elements of a kernel of size [2] must divide", CALL(fold(x[0], 4, 2))}}},
      {"interpolate_antialias",
       {normal({2, 3, 13, 5})},
       CALL(interpolate(x[0], {.size = {4, 7}, .mode = "bicubic", .antialias = true})),
       {{"interpolate: antialias needs mode bilinear", CALL(interpolate(x[0], {.size = 2, .antialias = true}))},
        {"\"lanczos\" needs antialias", CALL(interpolate(x[0], {.size = 2, .mode = "lanczos"}))},
        {"recompute_scale_factor needs scale_factor",
         CALL(interpolate(x[0], {.size = 2, .recompute_scale_factor = true}))}}},
  };
}

std::vector<Row> grid_rows() {
  const Input points = uniform({2, 3, 7, 2}, -1.5, 1.5);
  const Input image = normal({2, 3, 4, 5});
  const Input deep = normal({2, 19, 4, 5});
  return {
      {"grid_sample",
       {image, points},
       CALL(grid_sample(x[0], x[1])),
       {{"grid_sample: mode must be \"nearest\", \"bilinear\" or \"bicubic\"",
         CALL(grid_sample(x[0], x[1], {.mode = "area"}))},
        {"grid_sample: padding_mode must be", CALL(grid_sample(x[0], x[1], {.padding_mode = "reflect"}))},
        {"grid must have 4 dimensions, of which the first is 2 and the last 2", CALL(grid_sample(x[0], x[0]))},
        {"grid_sample: grid must have the input's type", CALL(grid_sample(x[0], x[1].to(DType::Float64)))},
        {"grid_sample: the input's spatial size must be at least 1", CALL(grid_sample(ones({2, 1, 0, 2}), x[1]))},
        {"\"bicubic\" needs 4 dimensions",
         CALL(grid_sample(ones({1, 1, 1, 1, 1}), ones({1, 1, 1, 1, 3}), {.mode = "bicubic"}))}}},
      {"grid_sample_border",
       {deep, points},
       CALL(grid_sample(x[0], x[1], {.padding_mode = "border", .align_corners = true}))},
      {"grid_sample_nearest", {image, points}, CALL(grid_sample(x[0], x[1], {.mode = "nearest"}))},
      {"grid_sample_bicubic",
       {deep, points},
       CALL(grid_sample(x[0], x[1], {.mode = "bicubic", .padding_mode = "reflection"}))},
      {"grid_sample_volume",
       {normal({2, 2, 3, 4, 5}), uniform({2, 2, 3, 3, 3}, -3, 3)},
       CALL(grid_sample(x[0], x[1], {.padding_mode = "reflection"}))},
      {"grid_sample_threaded", {normal({1, 35, 4, 5}), uniform({1, 23, 25, 2}, -1, 1)}, CALL(grid_sample(x[0], x[1]))},
      {"grid_sample_no_points", {image, normal({2, 0, 3, 2})}, CALL(grid_sample(x[0], x[1]))},
      {"grid_sample_no_channels", {normal({2, 0, 3, 3}), points}, CALL(grid_sample(x[0], x[1]))},
      {"affine_grid",
       {normal({2, 2, 3})},
       CALL(affine_grid(x[0], {2, 1, 4, 5})),
       {{"affine_grid: for size [3, 1, 4, 5], theta must have shape [3, 2, 3]", CALL(affine_grid(x[0], {3, 1, 4, 5}))},
        {"affine_grid: size must be 4 or 5 positive numbers", CALL(affine_grid(x[0], {2, 1, 0, 5}))}}},
      {"grid_sample_affine", {image, normal({2, 2, 3})}, CALL(grid_sample(x[0], affine_grid(x[1], {2, 3, 6, 7})))},
  };
}

std::vector<Row> bag_rows() {
  const Input table = normal({7, 19});
  const Input indices = labels({12}, 7);
  const auto starts = [] { return tensor({0, 3, 3, 10}); };
  return {
      {"embedding_bag_mean",
       {table, indices},
       CALL(embedding_bag(x[1], x[0], starts(), {.padding_idx = -1})),
       {{"embedding_bag: an input of shape [12] needs offsets", CALL(embedding_bag(x[1], x[0]))},
        {"so it takes no offsets", CALL(embedding_bag(x[1].reshape({3, 4}), x[0], starts()))},
        {"embedding_bag: offsets must start at 0, but start at 1", CALL(embedding_bag(x[1], x[0], starts() + 1))},
        {"nor pass the 12 indices, but offset 3 is 20", CALL(embedding_bag(x[1], x[0], starts() * 2))},
        {"but offset 1 is 5", CALL(embedding_bag(x[1], x[0], tensor({0, 5, 4})))},
        {"offsets must end at the number of indices, 12, but end at 10",
         CALL(embedding_bag(x[1], x[0], starts(), {.include_last_offset = true}))},
        {"embedding_bag: index -1 is outside the 7 rows", CALL(embedding_bag(tensor({{0, -1}, {1, 2}}), x[0]))},
        {"embedding_bag: padding_idx 7 is outside", CALL(embedding_bag(x[1], x[0], starts(), {.padding_idx = 7}))},
        {"embedding_bag: mode must be", CALL(embedding_bag(x[1], x[0], starts(), {.mode = "min"}))},
        {"per_sample_weights need mode \"sum\"",
         CALL(embedding_bag(x[1], x[0], starts(), {.per_sample_weights = ones({12})}))},
        {"per_sample_weights must be float32 of the input's shape [12]",
         CALL(embedding_bag(x[1], x[0], starts(), {.mode = "sum", .per_sample_weights = ones({3})}))}}},
      {"embedding_bag_weighted",
       {table, indices, normal({12})},
       CALL(embedding_bag(x[1], x[0], starts(), {.mode = "sum", .per_sample_weights = x[2], .padding_idx = 2}))},
      {"embedding_bag_max",
       {table, indices},
       CALL(embedding_bag(x[1], x[0], starts(), {.mode = "max", .padding_idx = 0}))},
      {"embedding_bag_threaded", {normal({300, 64}), labels({50, 13}, 300)}, CALL(embedding_bag(x[1], x[0]))},
      {"embedding_bag_empty", {table, labels({3, 0}, 7)}, CALL(embedding_bag(x[1], x[0], {}, {.mode = "max"}))},
  };
}

std::vector<Row> loss_rows() {
  const Input rows = normal({4, 5});
  const auto signs = [] { return tensor({1, -1, -1, 1}); };
  const auto spelt = [](const Tensor& logits, const CtcLossOptions& options,
                        const Tensor& lengths = tensor({3, 0, 2})) {
    return ctc_loss(log_softmax(logits, -1), tensor({{1, 1, 3}, {9, 9, 9}, {2, 1, -1}}), tensor({6, 2, 4}), lengths,
                    options);
  };
  const Input logits = normal({6, 3, 4});
  return {
      {"margin_ranking_loss",
       {normal({4}), normal({4})},
       CALL(margin_ranking_loss(x[0], x[1], signs(), {.margin = 0.5})),
       {{"margin_ranking_loss: the arguments must have the same number of dimensions",
         CALL(margin_ranking_loss(x[0], x[1].unsqueeze(1), signs()))}}},
      {"cosine_embedding_loss",
       {rows, rows},
       CALL(cosine_embedding_loss(x[0], x[1], signs(), {.margin = -0.2})),
       {{"cosine_embedding_loss: the inputs must be [N, D] with a target [N]",
         CALL(cosine_embedding_loss(x[0], x[1], x[1]))}}},
      {"triplet_margin_loss",
       {rows, rows, rows},
       CALL(triplet_margin_loss(x[0], x[1], x[2], {.swap = true})),
       {{"triplet_margin_loss: margin must be positive", CALL(triplet_margin_loss(x[0], x[1], x[2], {.margin = 0}))}}},
      {"gaussian_nll_loss",
       {rows, rows, uniform({4}, 0.5, 2)},
       CALL(gaussian_nll_loss(x[0], x[1], x[2], {.full = true})),
       {{"gaussian_nll_loss: var must not be negative, but holds -2", CALL(gaussian_nll_loss(x[0], x[1], -2))},
        {"gaussian_nll_loss: var must have the input's shape [4, 5]", CALL(gaussian_nll_loss(x[0], x[1], ones({5})))}}},
      {"gaussian_nll_loss_of_one_variance", {rows, rows}, CALL(gaussian_nll_loss(x[0], x[1], 0.1, {.eps = 0.5}))},
      {"ctc_loss",
       {logits},
       CALL(spelt(x[0], {})),
       {{"ctc_loss: blank must be one of the 4 classes", CALL(spelt(x[0], {.blank = 4}))},
        {"not the blank, 3, but sample 0 has 3", CALL(spelt(x[0], {.blank = 3}))},
        {"but sample 1 has 9", CALL(spelt(x[0], {}, tensor({3, 1, 2})))},
        {"ctc_loss: target_lengths must be from 0 to 3, but one is 4", CALL(spelt(x[0], {}, tensor({4, 0, 2})))},
        {"ctc_loss: input_lengths must be from 0 to 5, but one is 6", CALL(spelt(x[0].slice(0, 1), {}))},
        {"ctc_loss: target_lengths must be int64, one for each of the 3 samples", CALL(spelt(x[0], {}, tensor({1})))},
        {"target_lengths add up to 1, but there are 2 targets",
         CALL(ctc_loss(x[0].select(1, 0), tensor({1, 2}), tensor(6), tensor(1)))}}},
      {"ctc_loss_of_an_impossible_target",
       {logits},
       CALL(ctc_loss(log_softmax(x[0], -1), tensor({1, 1, 2, 3, 2}), tensor({2, 6, 0}), tensor({2, 3, 0}),
                     {.reduction = "none", .zero_infinity = true}))},
  };
}

OPERATOR_ROWS(SampleNorms, norm_rows());
OPERATOR_ROWS(PoolingIndices, pooling_rows());
OPERATOR_ROWS(Rearranging, rearranging_rows());
OPERATOR_ROWS(Grids, grid_rows());
OPERATOR_ROWS(Bags, bag_rows());
OPERATOR_ROWS(MoreLosses, loss_rows());

}  // namespace
}  // namespace kiln::table
