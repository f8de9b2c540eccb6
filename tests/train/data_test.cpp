#include <kiln/kiln.h>

#include <atomic>

#include "expect_error.h"
#include "parallel.h"

namespace kiln {
namespace {

using data::DataLoader;
using ::testing::ElementsAre;
using ::testing::ElementsAreArray;
using ::testing::UnorderedElementsAreArray;

struct Generated {
  size_t count;
  std::function<Tensor(int64_t)> make = [](int64_t) { return rand({1}); };

  size_t size() const { return count; }
  std::pair<Tensor, int64_t> get(int64_t index) const { return {make(index), index}; }
};

struct Seen {
  std::vector<int64_t> order;
  std::vector<float> noise;

  bool operator==(const Seen&) const = default;
};

Seen one_epoch(DataLoader& loader) {
  Seen seen;
  for (auto [inputs, targets] : loader) {
    for (const int64_t index : targets.to_vector<int64_t>()) seen.order.push_back(index);
    for (const float value : inputs.to_vector()) seen.noise.push_back(value);
  }
  return seen;
}

TEST(DataLoader, StacksRowsIntoBatches) {
  const Tensor inputs = randn({3, 5}).t();
  DataLoader loader(data::TensorDataset(inputs, arange(5)), {.batch_size = 2});
  EXPECT_EQ(loader.size(), 3);
  for (auto [images, labels] : loader) {
    const int64_t first = 2 * (loader.batch() - 1);
    EXPECT_TRUE(equal(images, inputs.slice(0, first, first + 2)));
    EXPECT_TRUE(equal(labels, arange(5).slice(0, first, first + 2)));
  }
  EXPECT_EQ(loader.epoch(), 1);

  DataLoader whole_batches(Generated{5}, {.batch_size = 2, .drop_last = true});
  EXPECT_THAT(one_epoch(whole_batches).order, ElementsAre(0, 1, 2, 3));
  DataLoader nothing(Generated{0}, {.shuffle = true});
  EXPECT_TRUE(one_epoch(nothing).order.empty());
  DataLoader unlabelled(data::TensorDataset{inputs});
  EXPECT_FALSE((*unlabelled.begin()).target.defined());
}

TEST(DataLoader, DependsOnTheSeedAlone) {
  DataLoader reference(Generated{23}, {.batch_size = 4, .shuffle = true, .num_workers = 0, .seed = 7});
  const uint64_t position = default_generator().position();
  const Seen first = one_epoch(reference);
  const Seen second = one_epoch(reference);
  EXPECT_EQ(default_generator().position(), position);
  EXPECT_THAT(first.order, UnorderedElementsAreArray(arange(23).to_vector<int64_t>()));
  EXPECT_NE(first.order, second.order);
  EXPECT_THAT(first.noise, ::testing::Not(UnorderedElementsAreArray(second.noise)));
  EXPECT_NE(first.noise[0], first.noise[1]);

  for (const int workers : {1, 4}) {
    DataLoader loader(Generated{23}, {.batch_size = 1 + workers, .shuffle = true, .num_workers = workers, .seed = 7});
    EXPECT_EQ(one_epoch(loader), first);
    EXPECT_EQ(one_epoch(loader), second);
  }
  DataLoader other(Generated{23}, {.shuffle = true, .seed = 8});
  EXPECT_NE(one_epoch(other).order, first.order);
}

TEST(DataLoader, ResumesFromEveryPosition) {
  DataLoader loader(Generated{7}, {.batch_size = 2, .shuffle = true, .seed = UINT64_MAX});
  loader.seek(3);
  const Seen whole = one_epoch(loader);
  loader.seek(3);
  for ([[maybe_unused]] const auto& batch : loader) {
    DataLoader resumed(Generated{7}, {.batch_size = 2, .shuffle = true});
    resumed.load_state_dict(loader.state_dict());
    const int64_t done = std::min<int64_t>(2 * loader.batch(), 7);
    EXPECT_THAT(one_epoch(resumed).noise, ElementsAreArray(whole.noise.begin() + done, whole.noise.end()));
    EXPECT_EQ(resumed.epoch(), 4);
  }
  EXPECT_ERROR("saved with batch_size = 2, but it is now 1",
               DataLoader(Generated{7}).load_state_dict(loader.state_dict()));
  EXPECT_ERROR("dataset_size = 7", DataLoader(Generated{8}).load_state_dict(loader.state_dict()));
}

TEST(DataLoader, ReadsLittleAheadAndStartsAfreshAfterABreak) {
  std::atomic<int> calls = 0;
  const auto counted = [&](int64_t) {
    ++calls;
    return tensor(available_threads() == 1 && !is_grad_enabled());
  };
  DataLoader loader(Generated{50, counted});
  for (auto [kept_serial, index] : loader) {
    EXPECT_TRUE(kept_serial.item<bool>());
    EXPECT_ERROR("already running", loader.begin());
    EXPECT_ERROR("inside a loop", loader.seek(0));
    if (index.item<int64_t>() == 1) break;
  }
  EXPECT_LE(calls, 5);  // Two were used, two may wait and one may be in the making.
  EXPECT_EQ(loader.epoch(), 1);
  EXPECT_EQ(one_epoch(loader).order.size(), 50);
}

TEST(DataLoader, PassesAWorkersExceptionOnInItsTurn) {
  const auto damaged = [](int64_t index) { return index == 5 ? throw std::out_of_range("damaged") : ones({1}); };
  for (const int workers : {0, 1, 3}) {
    DataLoader loader(Generated{40, damaged}, {.batch_size = 2, .num_workers = workers});
    int batches = 0;
    EXPECT_THROW(for ([[maybe_unused]] const auto& batch : loader)++ batches, std::out_of_range);
    EXPECT_EQ(batches, 2);
    EXPECT_TRUE((*loader.begin()).input.defined());
  }
}

TEST(DataLoader, RefusesMistakes) {
  DataLoader ragged(Generated{2, [](int64_t index) { return ones({index + 1}); }}, {.batch_size = 2});
  EXPECT_ERROR("input of sample 0 is float32 of shape [1] and that of sample 1 is float32 of shape [2]",
               ragged.begin());
  EXPECT_ERROR("batch from 0 to 1", ragged.seek(0, 2));
  EXPECT_ERROR("sample 0 is undefined", DataLoader(Generated{1, [](int64_t) { return Tensor(); }}).begin());
  EXPECT_ERROR("no batch left", *DataLoader(Generated{0}).begin());
  EXPECT_ERROR("batch_size must be positive", DataLoader(Generated{1}, {.batch_size = 0}));
  EXPECT_ERROR("num_workers", DataLoader(Generated{1}, {.num_workers = -1}));
  EXPECT_ERROR("prefetch_factor", DataLoader(Generated{1}, {.prefetch_factor = 0}));
  EXPECT_ERROR("one target for each input", data::TensorDataset(ones({3, 2}), arange(2)));
}

std::vector<int64_t> targets_of(const data::AnyDataset& dataset) {
  DataLoader loader(dataset);
  return one_epoch(loader).order;
}

TEST(Datasets, Compose) {
  EXPECT_THAT(targets_of(data::Subset(Generated{5}, {4, 0, 4})), ElementsAre(4, 0, 4));
  EXPECT_THAT(targets_of(data::ConcatDataset({Generated{2}, Generated{0}, Generated{3}})), ElementsAre(0, 1, 0, 1, 2));
  const auto doubled = data::Transformed(data::TensorDataset(arange(3)), [](const Tensor& x) { return 2 * x; });
  EXPECT_EQ(doubled.get(2).input.item(), 4);
  EXPECT_ERROR("a dataset of 3 samples has no sample 3", doubled.get(3));
  EXPECT_ERROR("has no sample -1", data::Subset(doubled, {-1}));
}

TEST(Datasets, SplitAtRandom) {
  const std::vector<data::AnyDataset> parts = data::random_split(Generated{21}, {0.5, 0.3, 0.2});
  EXPECT_THAT((std::vector{parts[0].size(), parts[1].size(), parts[2].size()}), ElementsAre(11, 6, 4));
  const std::vector<int64_t> all = arange(21).to_vector<int64_t>();
  EXPECT_THAT(targets_of(data::ConcatDataset(parts)), UnorderedElementsAreArray(all));
  EXPECT_NE(targets_of(data::ConcatDataset(parts)), all);
  EXPECT_EQ(data::random_split(Generated{21}, {20, 1})[1].size(), 1);
  EXPECT_ERROR("add up to 21 or fractions that add up to 1, but add up to 20", data::random_split(Generated{21}, {20}));
}

TEST(DataLoader, DrawsItsOwnSeed) {
  manual_seed(1);
  DataLoader first(Generated{23}, {.shuffle = true});
  DataLoader second(Generated{23}, {.shuffle = true});
  manual_seed(1);
  DataLoader again(Generated{23}, {.shuffle = true});
  const Seen seen = one_epoch(first);
  EXPECT_NE(one_epoch(second).order, seen.order);
  EXPECT_EQ(one_epoch(again).order, seen.order);
}

TEST(DataLoader, PeeksWithoutMovingOn) {
  DataLoader loader(data::TensorDataset(arange(9)), {.batch_size = 4, .shuffle = true});
  const Tensor peeked = loader.peek().input;
  EXPECT_EQ(loader.epoch() + loader.batch(), 0);
  EXPECT_TRUE(equal((*loader.begin()).input, peeked));
}

}  // namespace
}  // namespace kiln
