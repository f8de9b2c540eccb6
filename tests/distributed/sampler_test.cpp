#include <kiln/kiln.h>

#include "expect_error.h"

namespace kiln::distributed {
namespace {

/// Sample i has the length i % 4 + 1, and random values.
struct Sequences {
  static int64_t size() { return 7; }
  static std::pair<Tensor, int64_t> get(int64_t i) { return {rand({(i % 4) + 1, 2}), i}; }
};

// The last batch has one sample, so that some ranks get none.
TEST(ShardedSamplers, GiveEachRankItsRowsOfTheWholeBatch) {
  for (const data::Sampler& sampler :
       {data::WeightedRandomSampler(arange(7), 10), data::WeightedRandomSampler(arange(7), 4, {.replacement = false}),
        data::LengthBucketSampler({1, 2, 3, 4, 1, 2, 3})}) {
    data::DataLoader whole(Sequences(), {.batch_size = 3, .seed = 5, .sampler = sampler});
    data::DataLoader loader(
        Sequences(), {.batch_size = 3, .num_workers = rank(), .seed = 5 + rank(), .sharded = true, .sampler = sampler});
    for (auto [values, indices, lengths] : loader.batches(data::pad_collate())) {
      whole.seek(0, loader.batch() - 1);
      const auto [all_values, all_indices, all_lengths] = whole.batches(data::pad_collate()).peek();
      EXPECT_TRUE(equal(indices, shard(all_indices)));
      EXPECT_TRUE(equal(lengths, shard(all_lengths)));
      EXPECT_TRUE(equal(values, shard(all_values).narrow(1, 0, values.size(1))));
      EXPECT_DOUBLE_EQ(loader.share() * static_cast<double>(all_indices.size(0)), indices.size(0));
    }
    EXPECT_EQ(loader.epoch(), 1);
  }
}

TEST(ShardedSamplers, MustBeTheSameOnAllRanks) {
  if (world_size() == 1) return;
  const data::Sampler sampler = data::WeightedRandomSampler(arange(7) + rank(), 7);
  EXPECT_ERROR("a sampler of 7 samples", data::DataLoader(Sequences(), {.sharded = true, .sampler = sampler}));
}

}  // namespace
}  // namespace kiln::distributed
