#include <kiln/random.h>

#include <limits>

#include "operator_table.h"

namespace kiln::table {
namespace {

constexpr double kInf = std::numeric_limits<double>::infinity();

/// Draws the same numbers in every run of a row.
Tensor seeded(const std::function<Tensor()>& call) {
  Generator generator(7);
  const GeneratorScope scope(generator);
  return call();
}

std::vector<Row> dropout_rows() {
  const Input image = normal({2, 19, 4, 5});
  return {
      {"dropout",
       {image},
       CALL(seeded([&] { return dropout(x[0], {.p = 0.3}); })),
       {{"dropout: p must be from 0 to 1, but is 1.5", CALL(dropout(x[0], {.p = 1.5}))},
        {"dropout: the input must be float32", CALL(dropout(arange(3)))}}},
      {"dropout_threaded", {normal({3, 7, 41, 43})}, CALL(seeded([&] { return dropout(x[0]); }))},
      {"dropout_in_place", {image}, CALL(seeded([&] { return dropout_(x[0]); }))},
      {"dropout_empty", {normal({0, 3})}, CALL(dropout(x[0]))},
      {"dropout2d",
       {image},
       CALL(seeded([&] { return dropout2d(x[0]); })),
       {{"dropout1d: the input must have 3 dimensions", CALL(dropout1d(x[0]))}}},
      {"dropout3d_unbatched", {image}, CALL(seeded([&] { return dropout3d(x[0]); }))},
  };
}

std::vector<Row> normalization_rows() {
  const Input image = normal({2, 12, 4, 5});
  const Input channels = normal({12});
  return {
      {"softmax",
       {image},
       CALL(softmax(x[0], 1)),
       {{"softmax: dim must be from -4 to 3", CALL(softmax(x[0], 4))},
        {"softmax: the input must be float32", CALL(softmax(arange(3), 0))}}},
      {"softmax_threaded", {normal({300, 131})}, CALL(softmax(x[0], -1))},
      {"softmax_masked", {image}, CALL(softmax(masked_fill(x[0], arange(5) > 2, -kInf), -1))},
      {"softmax_no_dimensions", {normal({})}, CALL(softmax(x[0], 0))},
      {"log_softmax", {image}, CALL(log_softmax(x[0], 2))},
      {"log_softmax_empty", {normal({3, 0})}, CALL(log_softmax(x[0], 1))},
      {"layer_norm",
       {image, normal({4, 5}), normal({4, 5})},
       CALL(layer_norm(x[0], {4, 5}, x[1], x[2])),
       {{"normalized_shape [4] must be one or more of the last sizes", CALL(layer_norm(x[0], 4))},
        {"layer_norm: bias must have shape [5], but has [4, 5]", CALL(layer_norm(x[0], 5, {}, x[2]))}}},
      {"layer_norm_threaded", {normal({5, 101, 67}), normal({67})}, CALL(layer_norm(x[0], 67, x[1]))},
      {"layer_norm_plain", {uniform({3, 40}, 49, 51)}, CALL(layer_norm(x[0], 40, {}, {}, {.eps = 0.1}))},
      {"layer_norm_empty", {normal({0, 12}), channels, channels}, CALL(layer_norm(x[0], 12, x[1], x[2]))},
      {"group_norm",
       {image, channels, channels},
       CALL(group_norm(x[0], 3, x[1], x[2])),
       {{"num_groups must be positive and divide the channels, but is 5", CALL(group_norm(x[0], 5))},
        {"group_norm: the input must be [N, C, ...]", CALL(group_norm(x[1], 1))},
        {"group_norm: weight must have shape [12]", CALL(group_norm(x[0], 3, ones({3})))}}},
      {"group_norm_threaded", {normal({5, 130, 9, 11}), normal({130})}, CALL(group_norm(x[0], 10, x[1]))},
      {"group_norm_rows", {uniform({3, 12}, 49, 51)}, CALL(group_norm(x[0], 2, {}, {}, {.eps = 0.1}))},
      {"group_norm_empty", {normal({0, 12, 3}), channels, channels}, CALL(group_norm(x[0], 3, x[1], x[2]))},
      {"prelu",
       {coarse({2, 12, 4, 5}), channels},
       CALL(prelu(x[0], x[1])),
       {{"prelu: weight must hold one slope, or one for each channel", CALL(prelu(x[0], ones({5})))}}},
      {"prelu_one_slope", {normal({3, 19, 31, 33}), normal({1})}, CALL(prelu(x[0], x[1]))},
      {"prelu_thin", {coarse({4, 3, 5}), normal({3})}, CALL(prelu(x[0], x[1]))},
      {"prelu_vector", {normal({7}), normal({})}, CALL(prelu(x[0], x[1]))},
  };
}

std::vector<Row> product_rows() {
  const auto product = CALL(matmul(x[0], x[1]));
  const Input heads = normal({2, 3, 7, 8});
  const auto attend = [](const AttentionOptions& o) {
    return CALL(seeded(
        [&] { return scaled_dot_product_attention(x[0], x[1], x[2], {x[3], o.dropout_p, o.is_causal, o.scale}); }));
  };
  const auto masked = [](const Tensor& mask) { return CALL(scaled_dot_product_attention(x[0], x[1], x[2], {mask})); };
  return {
      {"matmul",
       {normal({2, 3, 5, 7}), normal({2, 3, 7, 4})},
       product,
       {{"but the shapes are [2, 3, 7, 4] and [2, 3, 5, 7]", CALL(matmul(x[1], x[0]))},
        {"the shapes [2, 3] and [4] do not broadcast", CALL(matmul(x[0], zeros({4, 7, 1})))},
        {"but the shapes are [] and", CALL(matmul(tensor(1.0), x[1]))},
        {"other must have the input's type", CALL(matmul(x[0], x[1].to(DType::Float64)))}}},
      {"matmul_broadcast", {normal({2, 1, 5, 7}), normal({3, 7, 4})}, product},
      {"matmul_one_right", {normal({3, 50, 33}), normal({1, 1, 33, 70})}, product},
      {"matmul_one_left", {normal({7}), normal({3, 7, 4})}, product},
      {"matmul_vectors", {normal({7}), normal({7})}, product},
      {"matmul_empty_inner", {normal({2, 3, 0}), normal({2, 0, 4})}, product},
      {"attention",
       {heads, heads, heads},
       attend({}),
       {{"must be [..., L, E], [..., S, E] and [..., S, V]",
         CALL(scaled_dot_product_attention(x[0], x[1].narrow(2, 0, 3), x[2]))},
        {"dropout_p must be from 0 to 1", attend({.dropout_p = -1})},
        {"attn_mask must be bool or float32, but is int64", masked(arange(7))},
        {"attn_mask of shape [5, 1, 1, 1, 1] does not broadcast", masked(zeros({5, 1, 1, 1, 1}))}}},
      {"attention_broadcast", {normal({3, 5, 6}), normal({2, 1, 19, 6}), normal({19, 35})}, attend({.scale = 0.3})},
      {"attention_long",
       {normal({2, 101, 8}), normal({2, 200, 8}), normal({2, 200, 5}), without_grad(normal({101, 200}))},
       attend({.dropout_p = 0.2})},
      {"attention_causal",
       {normal({3, 130, 4}), normal({3, 150, 4}), normal({3, 150, 17})},
       attend({.dropout_p = 0.2, .is_causal = true})},
      {"attention_causal_few_keys", {normal({9, 1}), normal({4, 1}), normal({4, 1})}, attend({.is_causal = true})},
      {"attention_some_see_nothing",
       {heads, heads, heads, labels({2, 1, 7, 1}, 2)},
       CALL(scaled_dot_product_attention(x[0], x[1], x[2], {x[3] == 1}))},
      {"attention_learned_mask", {heads, heads, heads, normal({3, 7, 7})}, attend({.dropout_p = 0.2})},
      {"attention_no_keys", {heads, normal({0, 8}), normal({0, 3})}, attend({})},
  };
}

std::vector<Row> indexing_rows() {
  const Input image = normal({2, 3, 4, 5});
  return {
      {"embedding",
       {labels({3, 4}, 5), normal({5, 9})},
       CALL(embedding(x[0], x[1])),
       {{"embedding: index 5 is outside dimension 0 of shape [5, 9]", CALL(embedding(tensor({0, 5}), x[1]))},
        {"embedding: index -1 is outside", CALL(embedding(tensor(-1), x[1]))},
        {"the indices must be int64, but are float32", CALL(embedding(x[1], x[1]))},
        {"weight must be [num_embeddings, embedding_dim]", CALL(embedding(x[0], x[1][0]))},
        {"padding_idx -6 is outside the 5 rows", CALL(embedding(x[0], x[1], {.padding_idx = -6}))}}},
      {"embedding_threaded", {labels({700}, 600), normal({600, 64})}, CALL(embedding(x[0], x[1]))},
      {"embedding_empty", {labels({2, 0}, 5), normal({5, 9})}, CALL(embedding(x[0], x[1]))},
      {"index_select",
       {image, labels({6}, 4)},
       CALL(index_select(x[0], -2, x[1])),
       {{"index_select: index 3 is outside dimension 1", CALL(index_select(x[0], 1, tensor({3})))},
        {"index at most one", CALL(index_select(x[0], 2, x[1].unsqueeze(0)))}}},
      {"index_select_integers", {labels({3, 4}, 99), labels({6}, 3)}, CALL(index_select(x[0], 0, x[1]))},
      {"gather",
       {image, labels({2, 7, 3, 5}, 3)},
       CALL(gather(x[0], 1, x[1])),
       {{"gather: index 3 is outside dimension 1", CALL(gather(x[0], 1, full({1, 1, 1, 1}, 3)))},
        {"be no larger outside dimension 2", CALL(gather(x[0], 2, x[1]))}}},
      {"gather_threaded", {normal({3, 2}), labels({20000, 2}, 3)}, CALL(gather(x[0], 0, x[1]))},
      {"one_hot",
       {labels({3, 4}, 5)},
       CALL(one_hot(x[0], 6)),
       {{"holds the class 2, but the 2 classes are 0 to 1", CALL(one_hot(tensor({2}), 2))},
        {"holds the class -1", CALL(one_hot(tensor({-1})))},
        {"more than 2^56 elements", CALL(one_hot(tensor({std::numeric_limits<int64_t>::max()})))},
        {"num_classes must be given", CALL(one_hot(arange(0)))}}},
      {"flip", {image}, CALL(flip(x[0], {1, -1})), {{"names a dimension twice", CALL(flip(x[0], {3, -1}))}}},
      {"masked_fill",
       {image, labels({4, 1}, 2)},
       CALL(masked_fill(x[0], x[1] == 1, 9)),
       {{"the mask must be bool, but is int64", CALL(masked_fill(x[0], x[1], 0))}}},
      {"triangles", {image}, CALL(tril(triu(x[0], -1), 2)), {{"at least 2 dimensions", CALL(tril(ones({3})))}}},
      {"topk",
       {normal({3, 40, 2})},
       CALL(topk(x[0], 3, {.dim = 1}).values),
       {{"topk: k must be from 0 to 2", CALL(topk(x[0], 3).values)}}},
      {"sort", {coarse({3, 40})}, CALL(sort(x[0]).indices)},
  };
}

std::vector<Row> resize_rows() {
  const Input image = normal({2, 19, 4, 5});
  const auto resized = [](const InterpolateOptions& options) { return CALL(interpolate(x[0], options)); };
  const auto padded = [](const Shape& amounts, const PadOptions& options) { return CALL(pad(x[0], amounts, options)); };
  return {
      {"nearest",
       {image},
       resized({.scale_factor = {2, 4}}),
       {{"exactly one of size and scale_factor", resized({})},
        {"size must be one number or a list of 2", resized({.size = {1, 2, 3}})},
        {"size must be at least 1", resized({.size = 0})},
        {"scale_factor must give sizes from 1", resized({.scale_factor = 0.1})},
        {"scale_factor must give sizes from 1", resized({.scale_factor = kInf})},
        {"has no corners to align", resized({.size = 3, .align_corners = true})},
        {"needs an input of 3 dimensions", resized({.size = 3, .mode = "linear"})},
        {"but is \"cubic\"", resized({.size = 3, .mode = "cubic"})}}},
      {"nearest_exact", {normal({2, 3, 3, 4, 5})}, resized({.size = {3, 7, 2}, .mode = "nearest-exact"})},
      {"linear", {normal({2, 1, 9})}, resized({.scale_factor = 1.7, .mode = "linear"})},
      {"bilinear", {normal({3, 19, 21, 22})}, resized({.size = {13, 50}, .mode = "bilinear"})},
      {"trilinear", {normal({1, 3, 1, 4, 5})}, resized({.size = 3, .mode = "trilinear", .align_corners = true})},
      {"bicubic", {image}, resized({.size = {9, 3}, .mode = "bicubic"})},
      {"area", {image}, resized({.size = 3, .mode = "area"})},
      {"interpolate_empty", {normal({0, 3, 4, 5})}, resized({.scale_factor = 2, .mode = "bilinear"})},
      {"pad_constant",
       {image},
       padded({1, 2, -1, 3, 0, -4}, {.value = 1.5}),
       {{"the amounts must be pairs", padded({1, 2, 3}, {})},
        {"crop more than there is", padded({-3, -3}, {})},
        {"must be at most 2147483647 in size", padded({std::numeric_limits<int64_t>::max(), 1}, {})},
        {"can add at most 4 on each side of dimension 3", padded({5, 0}, {.mode = "reflect"})},
        {"can add at most 5", padded({0, 6}, {.mode = "circular"})},
        {"can add at most 0", CALL(pad(zeros({2, 0}), {1, 1}, {.mode = "replicate"}))},
        {"takes no value", padded({1, 1}, {"reflect", 1})},
        {"but is \"zeros\"", padded({1, 1}, {.mode = "zeros"})}}},
      {"pad_empty", {normal({2, 0})}, padded({1, 2}, {.value = 1})},
      {"pad_reflect", {image}, padded({4, 2, -1, 3}, {.mode = "reflect"})},
      {"pad_replicate", {image}, padded({7, 0, 1, -2}, {.mode = "replicate"})},
      {"pad_circular", {image}, padded({5, 1, -1, 2}, {.mode = "circular"})},
  };
}

std::vector<Row> criterion_rows() {
  const Input values = normal({4, 5});
  const Input chances = uniform({4, 5}, 0.05, 0.95);
  const Input weight = uniform({5}, 0.5, 2);
  return {
      {"mse_loss",
       {values, values},
       CALL(mse_loss(x[0], x[1])),
       {{"mse_loss: the shapes [4, 5] and [4] do not broadcast", CALL(mse_loss(x[0], zeros({4})))},
        {"mse_loss: reduction must be", CALL(mse_loss(x[0], x[1], {"all"}))}}},
      {"l1_loss", {values, values}, CALL(l1_loss(x[0], x[1], {"sum"}))},
      {"smooth_l1_loss",
       {values, values},
       CALL(smooth_l1_loss(x[0], x[1], {"none", 0.7})),
       {{"beta cannot be negative", CALL(smooth_l1_loss(x[0], x[1], {.beta = -1}))}}},
      {"huber_loss",
       {values, values},
       CALL(huber_loss(x[0], x[1], {.delta = 1.5})),
       {{"delta must be positive", CALL(huber_loss(x[0], x[1], {.delta = 0}))}}},
      {"binary_cross_entropy",
       {chances, chances, weight},
       CALL(binary_cross_entropy(x[0], x[1], {x[2]})),
       {{"the input must hold probabilities from 0 to 1, but holds 2", CALL(binary_cross_entropy(x[0] * 0 + 2, x[1]))},
        {"the target must hold probabilities", CALL(binary_cross_entropy(x[0], -x[1]))},
        {"the target must have the input's shape [4, 5], but has [5]", CALL(binary_cross_entropy(x[0], x[2]))}}},
      {"binary_cross_entropy_with_logits",
       {uniform({4, 5}, -30, 30), chances, weight, weight},
       CALL(binary_cross_entropy_with_logits(x[0], x[1], {x[2], "sum", x[3]})),
       {{"pos_weight of shape [2, 1, 1] does not broadcast",
         CALL(binary_cross_entropy_with_logits(x[0], x[1], {.pos_weight = ones({2, 1, 1})}))}}},
      {"kl_div", {values, chances}, CALL(kl_div(x[0], x[1], {"batchmean"}))},
      {"kl_div_log_target", {values, values}, CALL(kl_div(x[0], x[1], {.log_target = true}))},
      {"nll_loss",
       {normal({4, 5, 3}), labels({4, 3}, 5), weight},
       CALL(nll_loss(x[0], x[1], {x[2], 2})),
       {{"nll_loss: the target holds the class 5", CALL(nll_loss(x[0], full({4, 3}, 5)))},
        {"class indices must be integers", CALL(nll_loss(x[0], zeros({4, 3})))}}},
      {"nll_loss_one_sample", {normal({5}), labels({}, 5)}, CALL(nll_loss(x[0], x[1], {.reduction = "none"}))},
  };
}

}  // namespace

OPERATOR_ROWS(Dropout, dropout_rows());
OPERATOR_ROWS(Normalization, normalization_rows());
OPERATOR_ROWS(Product, product_rows());
OPERATOR_ROWS(Indexing, indexing_rows());
OPERATOR_ROWS(Resize, resize_rows());
OPERATOR_ROWS(Criterion, criterion_rows());

}  // namespace kiln::table
