#include <limits>

#include "operator_table.h"

namespace kiln::table {
namespace {

std::vector<Row> arithmetic_rows() {
  const Input image = normal({2, 3, 4, 5});
  const Input positive = uniform({2, 3, 4, 5}, 0.5, 3);
  const Input channels = uniform({3, 1, 1}, 0.5, 2);
  const Input ties = coarse({2, 3, 4, 5});
  return {
      {"add",
       {image, image},
       CALL(x[0] + x[1]),
       {{"add: the shapes [2, 3, 4, 5] and [4] do not broadcast", CALL(x[0] + zeros({4}))}}},
      {"add_broadcast_both", {normal({4, 1, 5}), normal({3, 1})}, CALL(x[0] + x[1])},
      {"add_empty", {normal({0, 3}), normal({3})}, CALL(x[0] + x[1])},
      {"sub", {channels, image}, CALL(x[0] - x[1]), {{"sub: operand 1 is bool", CALL(x[0] - (x[1] > 0))}}},
      {"mul", {image, channels}, CALL(x[0] * x[1])},
      {"mul_threaded", {normal({3, 7, 41, 43}), normal({7, 1, 1})}, CALL(x[0] * x[1])},
      {"mul_no_dimensions", {normal({}), image}, CALL(x[0] * x[1])},
      {"mul_mask", {image, without_grad(image)}, CALL(x[0] * (x[1] > 0))},
      {"div", {image, channels}, CALL(x[0] / x[1])},
      {"numbers", {positive}, CALL(3 - 2 / (0.5 * x[0] + 1) / 4)},
      {"neg", {image}, CALL(-x[0]), {{"neg: operand 0 is bool", CALL(-(x[0] > 0))}}},
      {"abs", {ties}, CALL(abs(x[0]))},
      {"exp", {image}, CALL(exp(x[0]))},
      {"log", {positive}, CALL(log(x[0]))},
      {"sqrt", {positive}, CALL(sqrt(x[0]))},
      {"pow", {positive, image}, CALL(pow(x[0], x[1])), {{"negative integer power -1", CALL(pow(arange(3), -1))}}},
      {"pow_square", {image}, CALL(pow(x[0], 2))},
      {"pow_cube", {ties}, CALL(pow(x[0], 3))},
      {"pow_of_number", {image}, CALL(pow(2, x[0]))},
      {"maximum", {ties, ties}, CALL(maximum(x[0], x[1]))},
      {"minimum", {ties, coarse({5})}, CALL(minimum(x[0], x[1]))},
      {"clamp", {ties}, CALL(clamp(x[0], -1, 1)), {{"clamp: at least one of min and max", CALL(clamp(x[0], {}, {}))}}},
      {"clamp_below", {image}, CALL(clamp(x[0], 0.25))},
      {"clamp_above", {image}, CALL(clamp(x[0], {}, 0.25))},
      {"where",
       {labels({4, 5}, 2), image, channels},
       CALL(where(x[0] == 1, x[1], x[2])),
       {{"where: the condition must be bool, but is int64", CALL(where(x[0], x[1], 0))}}},
      {"less", {ties, coarse({5})}, CALL(x[0] < x[1])},
      {"add_in_place",
       {image, image},
       CALL(x[0] += x[1]),
       {{"cannot be written to a tensor of shape [3, 4, 5]", CALL(x[0][0] += x[1])},
        {"add_: the result is float32, which cannot be written to a int64", CALL(arange(3) += 0.5)},
        {"add_: the tensor of shape [4] is expanded", CALL(zeros({1}).expand({4}) += 1)}}},
      {"sub_in_place", {image, channels}, CALL(x[0] -= x[1])},
      {"mul_in_place", {image, channels}, CALL(x[0] *= x[1])},
      {"div_in_place", {image, positive}, CALL(x[0] /= x[1])},
      {"pow_in_place", {positive, channels}, CALL(pow_(x[0], x[1]))},
      {"unary_in_place", {image}, CALL(exp_(clamp_(neg_(log_(abs_(x[0]) += 1)), -1)))},
      {"sqrt_in_place", {positive}, CALL(sqrt_(x[0]))},
  };
}

std::vector<Row> reduction_rows() {
  const Input image = normal({2, 3, 4, 5});
  const Input ties = coarse({2, 3, 4, 5});
  const Input flags = labels({4, 3, 2}, 2);
  return {
      {"sum",
       {image},
       CALL(sum(x[0])),
       {{"sum: dim must be from -4 to 3", CALL(sum(x[0], 4))},
        {"sum: [1, -3] names a dimension twice", CALL(sum(x[0], {1, -3}))}}},
      {"sum_apart", {image}, CALL(sum(x[0], {0, -2}, {.keepdim = true}))},
      {"sum_threaded", {normal({70, 9, 130})}, CALL(sum(x[0], 1))},
      {"sum_of_one", {normal({3, 1})}, CALL(sum(x[0], 1) *= 2)},
      {"sum_no_dimensions", {normal({})}, CALL(sum(x[0], 0))},
      {"sum_empty", {normal({2, 0, 3})}, CALL(sum(x[0], 1))},
      {"mean",
       {image},
       CALL(mean(x[0], {2, 3})),
       {{"mean: the input must be float32 or float64", CALL(mean(arange(3)))}}},
      {"amax", {ties}, CALL(amax(x[0], {1, 3})), {{"amax: there are no elements", CALL(amax(zeros({2, 0}), 1))}}},
      {"amin", {image}, CALL(amin(x[0], 1, {.keepdim = true}))},
      {"argmax", {ties}, CALL(argmax(x[0], 1)), {{"argmax: there are no elements", CALL(argmax(zeros({0})))}}},
      {"argmin", {ties}, CALL(argmin(x[0]))},
      {"var", {image}, CALL(var(x[0], {0, 2})), {{"var: the input must be float32 or float64", CALL(var(arange(3)))}}},
      {"std", {image}, CALL(kiln::std(x[0], -1, {.correction = 0, .keepdim = true}))},
      {"norm", {image}, CALL(norm(x[0]))},
      {"norm_1", {ties}, CALL(norm(x[0], 1, 2))},
      {"norm_3", {image}, CALL(norm(x[0], 3, {0, 1}))},
      {"norm_infinite", {image}, CALL(norm(x[0], std::numeric_limits<double>::infinity(), 1))},
      {"any", {flags}, CALL(any(x[0], -1))},
      {"all", {flags}, CALL(all(x[0], 1))},
  };
}

std::vector<Row> loss_rows() {
  const Input logits = normal({6, 5});
  const Input classes = labels({6}, 5);
  const Input weight = without_grad(uniform({5}, 0.5, 2));
  const auto with = [](const CrossEntropyOptions& options) {
    return CALL(cross_entropy(x[0], x[1], {x[2], options.ignore_index, options.reduction, options.label_smoothing}));
  };
  return {
      {"cross_entropy",
       {logits, classes},
       with({}),
       {{"holds the class 5, but the input's 5 classes are 0 to 4", CALL(cross_entropy(x[0], full({6}, 5)))},
        {"holds the class -1", CALL(cross_entropy(x[0], full({6}, -1)))},
        {"must be integers of shape [6], but are int64 of shape [6, 1]", CALL(cross_entropy(x[0], x[1].unsqueeze(1)))},
        {"class indices must be int64", CALL(cross_entropy(x[0], zeros({6})))},
        {"the input must be floating-point", CALL(cross_entropy(x[1], x[1]))},
        {"weight must be float32 of shape [5]", CALL(cross_entropy(x[0], x[1], {.weight = ones({4})}))},
        {"but is \"average\"", with({.reduction = "average"})},
        {"label_smoothing must be from 0 to 1, but is 2", with({.label_smoothing = 2})}}},
      {"cross_entropy_one_sample", {normal({5}), labels({}, 5), weight}, with({.reduction = "none"})},
      {"cross_entropy_many_classes", {normal({16, 1001}), labels({16}, 1001)}, with({.reduction = "sum"})},
      {"cross_entropy_many_rows", {normal({3, 4, 37, 41}), labels({3, 37, 41}, 4)}, with({.ignore_index = 1})},
      {"cross_entropy_each_pixel",
       {normal({2, 5, 3, 4}), labels({2, 3, 4}, 5), weight},
       with({.ignore_index = 2, .reduction = "none", .label_smoothing = 0.3})},
      {"cross_entropy_smoothed", {logits, classes, weight}, with({.ignore_index = 0, .label_smoothing = 0.1})},
      {"cross_entropy_learned_weight", {logits, classes, uniform({5}, 0.5, 2)}, with({})},
      {"cross_entropy_empty", {normal({0, 5}), labels({0}, 5)}, with({.reduction = "sum"})},
      {"cross_entropy_probabilities",
       {normal({2, 5, 3}), uniform({2, 5, 3}, 0, 0.4), weight},
       with({.label_smoothing = 0.2}),
       {{"probabilities have no index to ignore", with({.ignore_index = 1})}}},
  };
}

std::vector<Row> join_rows() {
  const Input image = normal({2, 3, 4, 5});
  return {
      {"cat_channels",
       {image, normal({2, 0, 4, 5}), normal({2, 6, 4, 5})},
       CALL(cat({x[0], x[1], x[2]}, 1)),
       {{"cat: it needs at least one", CALL(cat({}))},
        {"outside dimension 0, but tensor 0 is [2, 3, 4, 5] and tensor 1 is [2, 6, 4, 5]", CALL(cat({x[0], x[2]}))},
        {"cat: sizes must match", CALL(cat({x[0], x[0][0]}))},
        {"cat: tensor 0 has no dimensions", CALL(cat({tensor(1)}))},
        {"cat: dim must be", CALL(cat({x[0]}, 4))}}},
      {"cat_threaded", {normal({2, 9, 31, 33}), normal({2, 8, 31, 33})}, CALL(cat({x[0], x[1]}, 1))},
      {"cat_batch",
       {image, normal({1, 3, 4, 5})},
       [](Arguments x) {
         const Tensor first = x[0];
         return cat({first.new_zeros({0}), first, x[1]});
       }},
      {"cat_last", {image, normal({2, 3, 4, 1})}, CALL(cat({x[0], x[1]}, -1))},
      {"stack",
       {image, image},
       CALL(stack({x[0], x[1]}, 2)),
       {{"stack: all shapes must be equal", CALL(stack({x[0], x[1][0]}))}}},
      {"split",
       {image},
       CALL(split(x[0], {1, 3, 1}, -1)[1]),
       {{"split: the sizes [1, 3] must add up", CALL(split(x[0], {1, 3}, -1))},
        {"split: split_size must be positive", CALL(split(x[0], 0))}}},
      {"chunk",
       {image},
       CALL(cat(chunk(x[0], 2, 2), 0)),
       {{"chunk: chunks must be positive", CALL(chunk(x[0], 0))},
        {"chunk: the tensor has no dimensions", CALL(chunk(tensor(1), 2))}}},
  };
}

std::vector<Row> view_rows() {
  const Input image = normal({2, 3, 4, 5});
  return {
      {"reshape",
       {image},
       CALL(x[0].reshape({4, -1, 3})),
       {{"does not fit the 120 elements", CALL(x[0].reshape({7, -1}))},
        {"only one size may be -1", CALL(x[0].reshape({-1, -1}))}}},
      {"flatten", {image}, CALL(x[0].flatten(1)), {{"start_dim 2 comes after end_dim 1", CALL(x[0].flatten(2, 1))}}},
      {"permute",
       {image},
       CALL(x[0].permute({2, 0, -1, 1}).transpose(0, 3).contiguous()),
       {{"names a dimension twice", CALL(x[0].permute({0, 0, 1, 2}))}}},
      {"squeeze", {normal({1, 3, 1})}, CALL(x[0].squeeze(0).unsqueeze(1).squeeze())},
      {"expand", {normal({3, 1})}, CALL(x[0].expand({2, -1, 4})), {{"only sizes of 1", CALL(x[0].expand({4, 4}))}}},
      {"slice",
       {image},
       CALL(x[0].slice(-1, 1, 99, 2).narrow(1, -2, 2)[1]),
       {{"index 2 is outside dimension 0", CALL(x[0][2])}, {"do not fit", CALL(x[0].narrow(0, 1, 2))}}},
      {"copy", {image, normal({5})}, CALL(x[0].copy_(x[1])), {{"does not broadcast", CALL(x[1].copy_(x[0]))}}},
  };
}

}  // namespace

OPERATOR_ROWS(Arithmetic, arithmetic_rows());
OPERATOR_ROWS(Reduction, reduction_rows());
OPERATOR_ROWS(Loss, loss_rows());
OPERATOR_ROWS(Join, join_rows());
OPERATOR_ROWS(View, view_rows());

}  // namespace kiln::table
