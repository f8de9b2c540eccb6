// Tiled attention against its definition in float64.

#include <gmock/gmock.h>

#include <limits>

#include "draws.h"

namespace kiln::draws {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

/// Shapes with whole blocks that are hidden, and whole blocks that are clear.
Tensor structured_mask(int64_t batch, int64_t queries, int64_t keys) {
  const Tensor distance = arange(queries).unsqueeze(1) - arange(keys);
  return pick<Tensor>({distance >= 0, abs(distance) < between(1, 60),
                       arange(keys) < randint(1, keys + 1, {batch, 1, 1, 1}),
                       arange(keys) >= randint(keys, {batch, 1, 1, 1}), (arange(queries) < queries / 2).unsqueeze(1)});
}

Tensor attend(const Tensors& x, const Tensor& mask) {
  const Tensor own =
      mask.defined() && x[0].dtype() == DType::Float64 && mask.dtype() != DType::Bool ? mask.to(x[0].dtype()) : mask;
  return scaled_dot_product_attention(x[0], x[1], x[2], {.attn_mask = own, .enable_gqa = true});
}

TEST(AttentionDraws, LongSequencesSharedKeysAndMasksWithStructure) {
  for_each_seed(30, [] {
    const int64_t batch = between(1, 2);
    const int64_t key_heads = between(1, 2);
    // The gradient of a lone key is zero, and so gives the rounding errors of a long sum no scale.
    const Shape lengths{pick({1, 2, 64, 97, 130, 260}), pick({3, 64, 97, 130, 260})};
    const Shape widths = several(2, {3, 16, 40});
    Tensor mask = structured_mask(batch, lengths[0], lengths[1]);
    if (one_in(2)) {
      // A finite penalty on a whole row would leave float32 no digits for its scores.
      const Tensor allowed = logical_or(mask, logical_not(any(mask, -1, {.keepdim = true})));
      mask = where(allowed, zeros({}), pick<float>({-kInfinity, std::numeric_limits<float>::lowest(), -1e9, -200, -3}));
    }
    const bool is_causal = one_in(5);
    expect_right_in_any_type(
        [&](const Tensors& x) {
          return is_causal ? scaled_dot_product_attention(x[0], x[1], x[2], {.is_causal = true, .enable_gqa = true})
                           : attend(x, mask);
        },
        {argument({batch, key_heads * pick({1, 1, 3}), lengths[0], widths[0]}),
         argument({batch, key_heads, lengths[1], widths[0]}), argument({batch, key_heads, lengths[1], widths[1]})});
  });
}

TEST(AttentionDraws, DropoutIsThatOfTheDefinition) {
  for_each_seed(8, [] {
    const Shape lengths = several(2, {5, 70, 130});
    const bool is_causal = one_in(2);
    expect_right_in_any_type(
        [&](const Tensors& x) {
          Generator same_every_time(2);
          const GeneratorScope scope(same_every_time);
          return scaled_dot_product_attention(x[0], x[1], x[2], {.dropout_p = 0.3, .is_causal = is_causal});
        },
        {argument({2, 2, lengths[0], 8}), argument({2, 2, lengths[1], 8}), argument({2, 2, lengths[1], 8})});
  });
}

TEST(Attention, AScoreCanOutweighAFinitePenalty) {
  const Tensor key = zeros({1, 1, 200, 1});
  key[0][0][150].fill_(400);
  const Tensor value = arange(200).to(DType::Float32).reshape(key.shape());
  const Tensor mask = where(arange(200) < 20, zeros({}), -300);
  EXPECT_TRUE(allclose(attend({ones({1, 1, 70, 1}), key, value}, mask), full({1, 1, 70, 1}, 150.0)));
}

TEST(Attention, ANanBehindAMaskTensorShows) {
  const Tensor allowed = arange(200) < 20;
  for (const size_t operand : {1, 2}) {
    const Tensors x{randn({1, 1, 70, 4}), randn({1, 1, 200, 4}), randn({1, 1, 200, 4})};
    x[operand][0][0][150][1].fill_(NAN);
    for (const Tensor& mask : {allowed, where(allowed, zeros({}), -kInfinity)}) {
      EXPECT_TRUE(any(isnan(attend(x, mask))).item<bool>());
      expect_as_in_float64([&](const Tensors& in) { return attend(in, mask); }, x);
    }
  }
}

TEST(Attention, TheResultMayBeWrittenToBeforeBackward) {
  const Tensor x = randn({2, 2, 70, 8}, {.requires_grad = true});
  expect_as_in_float64([](const Tensors& in) { return attend(in, {}) *= 3; }, {x, x, x});
}

}  // namespace
}  // namespace kiln::draws
