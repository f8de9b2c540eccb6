#include <kiln/kiln.h>

#include <set>

#include "expect_error.h"
#include "scratch_folder.h"

namespace kiln {
namespace {

using data::DataLoader;
using data::LengthBucketSampler;
using data::WeightedRandomSampler;
using ::testing::ElementsAre;
using ::testing::UnorderedElementsAreArray;

/// A random number, and the sample's index.
data::AnyDataset noisy(int64_t count) {
  return data::Transformed(data::TensorDataset(arange(count), arange(count)), [](const Tensor&) { return rand({}); });
}

std::vector<int64_t> order_of(DataLoader& loader) {
  std::vector<int64_t> order;
  for (auto [noise, indices] : loader) std::ranges::copy(indices.to_vector<int64_t>(), std::back_inserter(order));
  return order;
}

std::vector<int64_t> random_lengths(int64_t count) {
  manual_seed(1);
  return randint(1, 200, {count}).to_vector<int64_t>();
}

TEST(WeightedRandomSampler, DrawsInProportion) {
  manual_seed(0);
  for (const double scale : {1.0, 2.5e307, 1e-320}) {
    std::vector<double> shares(5);
    for (const int64_t sample : WeightedRandomSampler({0, scale, 3 * scale, 6 * scale, 0}, 20000).draw(0, 1)) {
      shares.at(sample) += 1.0 / 20000;
    }
    EXPECT_THAT(shares, testing::Pointwise(testing::DoubleNear(0.015), {0.0, 0.1, 0.3, 0.6, 0.0})) << scale;
    EXPECT_EQ(shares[0] + shares[4], 0);
  }
}

TEST(WeightedRandomSampler, DrawsOneAfterTheOtherWithoutReplacement) {
  manual_seed(0);
  const std::vector<double> weights{0.1, 0, 0.3, 0.6};
  const data::Sampler sampler = WeightedRandomSampler(weights, 2, {.replacement = false});
  std::map<std::pair<int64_t, int64_t>, double> shares;
  for (int epoch = 0; epoch < 10000; ++epoch) {
    const std::vector<int64_t> order = sampler.draw(epoch, 1);
    shares[{order[0], order[1]}] += 1e-4;
  }
  EXPECT_EQ(shares.size(), 6);
  for (const auto& [pair, share] : shares) {
    EXPECT_NE(pair.first, pair.second);
    EXPECT_NEAR(share, weights[pair.first] * weights[pair.second] / (1 - weights[pair.first]), 0.015);
  }
  EXPECT_THAT(WeightedRandomSampler({1e-300, 0, 1e300}, 2, {.replacement = false}).draw(0, 1), ElementsAre(2, 0));
}

TEST(WeightedRandomSampler, AugmentsARepeatedSampleAnew) {
  DataLoader loader(noisy(2), {.batch_size = 5, .sampler = WeightedRandomSampler(arange(2), 7)});
  EXPECT_EQ(loader.size(), 2);
  const std::vector<float> noise = loader.peek().input.to_vector();
  EXPECT_EQ(std::set(noise.begin(), noise.end()).size(), 5);
  EXPECT_EQ(order_of(loader), std::vector<int64_t>(7, 1));
}

TEST(LengthBucketSampler, GivesEachSampleOnceWithLittlePadding) {
  const std::vector<int64_t> lengths = random_lengths(1003);
  DataLoader loader(data::TensorDataset(tensor(lengths), arange(1003)),
                    {.batch_size = 8, .sampler = LengthBucketSampler(lengths, {.bucket_batches = 50})});
  std::vector<int64_t> longest;
  double padding = 0;
  for (auto [batch, indices] : loader) {
    longest.push_back(amax(batch).item<int64_t>());
    padding += sum(amax(batch) - batch).item<double>();
  }
  EXPECT_LT(padding / 1003, 4) << "shuffling alone leaves about 77";
  EXPECT_FALSE(std::is_sorted(longest.begin(), longest.begin() + 10));
  const std::vector<int64_t> order = order_of(loader);
  EXPECT_THAT(order, testing::WhenSorted(arange(1003).to_vector<int64_t>()));
  EXPECT_NE(order_of(loader), order);
}

TEST(LengthBucketSampler, DropsAnySampleLast) {
  DataLoader loader(noisy(5),
                    {.batch_size = 2, .drop_last = true, .seed = 0, .sampler = LengthBucketSampler({1, 2, 3, 4, 5})});
  std::set<int64_t> dropped;
  while (loader.epoch() < 40) {
    int64_t missing = 10;
    for (const int64_t sample : order_of(loader)) missing -= sample;
    dropped.insert(missing);
  }
  EXPECT_EQ(dropped.size(), 5);
  DataLoader empty(noisy(0), {.sampler = LengthBucketSampler({})});
  EXPECT_TRUE(order_of(empty).empty());
  DataLoader whole(noisy(2), {.batch_size = INT64_MAX, .sampler = LengthBucketSampler({2, 1}, {INT64_MAX})});
  EXPECT_THAT(order_of(whole), UnorderedElementsAreArray({0, 1}));
}

TEST(Samplers, ResumeFromEveryPositionWithAnyWorkers) {
  const ScratchFolder folder;
  const auto rest_of = [](DataLoader& loader) {
    std::vector<std::vector<float>> batches;
    for (auto [noise, indices] : loader) batches.push_back((noise + indices).to_vector());
    return batches;
  };
  for (const data::Sampler& sampler :
       {WeightedRandomSampler(arange(11), 14), WeightedRandomSampler(arange(11), 10, {.replacement = false}),
        LengthBucketSampler(random_lengths(11), {.bucket_batches = 2})}) {
    DataLoader loader(noisy(11), {.batch_size = 3, .num_workers = 0, .sampler = sampler});
    loader.seek(2);
    const auto whole = rest_of(loader);
    const auto following = rest_of(loader);
    loader.seek(2);
    for ([[maybe_unused]] const auto& batch : loader) {
      Checkpoint().track("loader", loader).save(folder.path("state"));
      DataLoader resumed(noisy(11),
                         {.batch_size = 3, .num_workers = static_cast<int>(loader.batch()), .sampler = sampler});
      Checkpoint().track("loader", resumed).load(folder.path("state"));
      EXPECT_EQ(rest_of(resumed), std::vector(whole.begin() + loader.batch(), whole.end()));
      EXPECT_EQ(rest_of(resumed), following);
    }
  }
}

TEST(Samplers, CanBeYourOwn) {
  const auto rotate = [](int64_t epoch, int64_t) { return std::vector<int64_t>{epoch, 0}; };
  DataLoader loader(noisy(2), {.sampler = data::Sampler{2, rotate}});
  EXPECT_THAT(order_of(loader), ElementsAre(0, 0));
  EXPECT_THAT(order_of(loader), ElementsAre(1, 0));
  EXPECT_ERROR("gave sample 2, but the dataset has 2", loader.begin());
  EXPECT_ERROR("num_samples of 3, but gave 2", DataLoader(noisy(2), {.sampler = data::Sampler{3, rotate}}).begin());
  EXPECT_ERROR("no draw function", DataLoader(noisy(2), {.sampler = data::Sampler{3}}));
}

TEST(Samplers, RefuseMistakes) {
  EXPECT_ERROR("that of sample 1 is -1", WeightedRandomSampler({1, -1}, 1));
  EXPECT_ERROR("that of sample 0 is nan", WeightedRandomSampler({NAN}, 1));
  EXPECT_ERROR("that of sample 0 is inf", WeightedRandomSampler(1 / zeros({1}), 1));
  EXPECT_ERROR("none of the 2 is", WeightedRandomSampler(zeros({2}), 1));
  EXPECT_ERROR("have shape [1, 2]", WeightedRandomSampler(ones({1, 2}), 1));
  EXPECT_ERROR("num_samples must be from 1", WeightedRandomSampler(ones({2}), 0));
  EXPECT_ERROR("at most the 1 positive weights, but is 2", WeightedRandomSampler(arange(2), 2, {false}));
  EXPECT_ERROR("bucket_batches must be positive", LengthBucketSampler({1}, {0}));
  const data::Sampler sampler = WeightedRandomSampler({1, 2}, 2);
  EXPECT_ERROR("made for 2 samples, but the dataset has 3", DataLoader(noisy(3), {.sampler = sampler}));
  EXPECT_ERROR("shuffle must be false", DataLoader(noisy(2), {.shuffle = true, .sampler = sampler}));

  DataLoader loader(noisy(2), {.sampler = sampler});
  for (const data::Sampler& other : {WeightedRandomSampler({1, 3}, 2), WeightedRandomSampler({1, 2}, 3),
                                     WeightedRandomSampler({1, 2}, 2, {false}), LengthBucketSampler({1, 2})}) {
    EXPECT_ERROR("saved with a sampler of",
                 loader.load_state_dict(DataLoader(noisy(2), {.sampler = other}).state_dict()));
  }
  EXPECT_ERROR("saved with no sampler", loader.load_state_dict(DataLoader(noisy(2)).state_dict()));
  EXPECT_ERROR("now no sampler", DataLoader(noisy(2)).load_state_dict(loader.state_dict()));
}

}  // namespace
}  // namespace kiln
