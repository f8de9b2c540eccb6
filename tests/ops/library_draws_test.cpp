// Seeded draws of the operators outside the convolution, pooling and LRN families, compared with the float64 reference.

#include "draws.h"

namespace kiln::draws {
namespace {

/// Sizes on both sides of the vector widths.
Shape any_shape(int64_t rank) {
  Shape shape = several(rank, {1, 2, 3, 5});
  shape[between(0, rank - 1)] = pick({7, 8, 16, 17, 33, 70});
  return shape;
}

/// `shape`, with some sizes turned to 1 and some of the first ones left out.
Shape broadcastable_to(const Shape& shape) {
  Shape result = shape.slice(one_in(3) ? between(0, shape.size()) : 0, shape.size());
  for (int64_t& size : result) size = one_in(4) ? 1 : size;
  return result;
}

TEST(BatchNormDraws, AnyRankAndMode) {
  for_each_seed(40, [] {
    Shape shape = any_shape(between(2, 5));
    shape[0] += 3;
    const int64_t channels = shape[1];
    const BatchNormOptions options{.training = !one_in(3), .eps = pick<double>({1e-3, 0.1})};
    const bool affine = !one_in(4);
    expect_right_in_any_type(
        [&](const Tensors& x) {
          return batch_norm(x[0], x[1], x[2], affine ? x[3] : Tensor(), affine ? x[4] : Tensor(), options);
        },
        {argument(shape), randn({channels}), rand({channels}) + 0.5, argument({channels}), argument({channels})});
  });
}

TEST(NormalizationDraws, LayersAndGroups) {
  for_each_seed(40, [] {
    Shape shape = any_shape(between(2, 4));
    const int64_t groups = one_in(2) ? between(1, 3) : 0;
    shape[1] *= std::max<int64_t>(groups, 1);
    const Shape inner = groups > 0 ? Shape{shape[1]} : shape.slice(between(1, shape.size() - 1), shape.size());
    const bool scales = !one_in(4);
    const bool shifts = !one_in(4);
    expect_right_in_any_type(
        [&](const Tensors& x) {
          const Tensor weight = scales ? x[1] : Tensor();
          const Tensor bias = shifts ? x[2] : Tensor();
          return groups > 0 ? group_norm(x[0], groups, weight, bias, {0.01})
                            : layer_norm(x[0], inner, weight, bias, {0.01});
        },
        {argument(shape), argument(inner), argument(inner)});
  });
}

TEST(SoftmaxDraws, AnyDimension) {
  for_each_seed(30, [] {
    const Shape shape = any_shape(between(1, 5));
    const int64_t dim = between(-shape.size(), shape.size() - 1);
    const auto function = one_in(2) ? softmax : log_softmax;
    // A power of two, so that bfloat16 and the reference see the same logits.
    expect_right_in_any_type([&](const Tensors& x) { return function(4 * x[0], dim); }, {argument(shape)});
  });
}

TEST(PreluDraws, OneSlopeOrMany) {
  for_each_seed(20, [] {
    const Shape shape = any_shape(between(2, 5));
    expect_as_in_float64([](const Tensors& x) { return prelu(x[0], x[1]); },
                         {argument(shape), argument({one_in(3) ? 1 : shape[1]})});
  });
}

TEST(MatmulDraws, AnyBroadcast) {
  for_each_seed(40, [] {
    const Shape batch = several(between(0, 3), {1, 2, 3});
    const Shape sizes = several(3, {1, 2, 9, 16, 47});
    Shape left = broadcastable_to(batch);
    Shape right = broadcastable_to(batch);
    for (const int64_t axis : {0, 1}) left.push_back(sizes[axis]);
    for (const int64_t axis : {1, 2}) right.push_back(sizes[axis]);
    expect_right_in_any_type(
        [](const Tensors& x) { return matmul(x[0], x[1]); },
        {argument(one_in(8) ? Shape{sizes[1]} : left), argument(one_in(8) ? Shape{sizes[1]} : right)});
  });
}

TEST(AttentionDraws, AnyMask) {
  for_each_seed(30, [] {
    const int64_t batch = between(1, 2);
    const int64_t heads = between(1, 3);
    const Shape lengths = several(2, {1, 5, 16, 37, 70});
    const Shape widths = several(2, {1, 8, 16, 21});
    const int64_t kind = between(0, 3);
    const Tensor allowed = rand(broadcastable_to({batch, heads, lengths[0], lengths[1]})) < 0.7;
    expect_right_in_any_type(
        [&](const Tensors& x) {
          const std::array masks{Tensor(), Tensor(), allowed, x[3]};
          return scaled_dot_product_attention(x[0], x[1], x[2], {.attn_mask = masks.at(kind), .is_causal = kind == 1});
        },
        {argument({batch, heads, lengths[0], widths[0]}), argument({batch, heads, lengths[1], widths[0]}),
         argument({batch, heads, lengths[1], widths[1]}), argument(lengths)});
  });
}

TEST(ResizeDraws, InterpolationAndPadding) {
  for_each_seed(50, [] {
    const int64_t rank = between(1, 3);
    Shape shape = several(rank + 2, {2, 3, 4, 9});
    shape[1] = pick({1, 3, 16, 19});
    const std::string linear_mode = std::array{"linear", "bilinear", "trilinear"}.at(rank - 1);
    InterpolateOptions resizing{.size = several(rank, {1, 2, 4, 7, 18})};
    resizing.mode = pick<std::string>({"nearest", "nearest-exact", linear_mode, rank == 2 ? "bicubic" : "area"});
    resizing.align_corners = resizing.mode == linear_mode && one_in(2);
    const Shape amounts = several(2 * rank, {0, 1});
    const PadOptions padding{pick<std::string>({"constant", "reflect", "replicate", "circular"})};
    const bool pads = one_in(4);
    expect_as_in_float64(
        [&](const Tensors& x) { return pads ? pad(x[0], amounts, padding) : interpolate(x[0], resizing); },
        {argument(shape)});
  });
}

TEST(CrossEntropyDraws, AnyRankAndOptions) {
  for_each_seed(30, [] {
    const Shape shape = any_shape(between(2, 4));
    Shape places = shape;
    places.erase(1);
    const Tensor target = randint(shape[1], places);
    const CrossEntropyOptions options{.ignore_index = pick({-100, 1}),
                                      .reduction = pick<std::string>({"mean", "sum", "none"}),
                                      .label_smoothing = pick<double>({0, 0, 0.1})};
    const bool weighted = one_in(3);
    expect_as_in_float64(
        [&](const Tensors& x) {
          CrossEntropyOptions own = options;
          if (weighted) own.weight = x[1];
          return cross_entropy(3 * x[0], target, own);
        },
        {argument(shape), rand({shape[1]}) + 0.5});
  });
}

TEST(MathDraws, BroadcastsJoinsAndReductions) {
  for_each_seed(60, [] {
    const Shape shape = any_shape(between(1, 5));
    const int64_t dim = between(0, shape.size() - 1);
    const Function function = pick<Function>({
        [](const Tensors& x) { return x[0] + x[1]; },
        [](const Tensors& x) { return x[1] - x[0]; },
        [](const Tensors& x) { return x[0] * x[1]; },
        [](const Tensors& x) { return x[0] / (abs(x[1]) + 1); },
        [](const Tensors& x) { return where(x[0] > x[1], exp(x[0]), maximum(x[0], x[1])); },
        [&](const Tensors& x) { return cat({x[0], x[1].expand(shape), x[0]}, dim); },
        [&](const Tensors& x) { return sum(x[0], dim); },
        [&](const Tensors& x) { return mean(x[0], dim, {.keepdim = true}); },
        [&](const Tensors& x) { return amax(x[0], dim); },
        [&](const Tensors& x) { return var(x[0], dim, {.correction = 0}); },
    });
    expect_as_in_float64(function, {argument(shape), argument(broadcastable_to(shape))});
  });
}

}  // namespace
}  // namespace kiln::draws
