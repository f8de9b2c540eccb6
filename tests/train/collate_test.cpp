#include <kiln/kiln.h>

#include "expect_error.h"
#include "expect_tensor.h"

namespace kiln {
namespace {

using data::DataLoader;
using data::Samples;
using ::testing::ElementsAre;

template <class Get>
struct Generated {
  int64_t count;
  Get get;

  int64_t size() const { return count; }
};

template <class Get>
data::AnyDataset generated(int64_t count, Get get) {
  return Generated<Get>{count, get};
}

/// Sample i has i boxes.
data::AnyDataset scenes(int64_t count) {
  return generated(count, [](int64_t i) {
    return std::tuple(full({1, 2, 2}, i), rand({i, 4}), arange(i), 0.5 * static_cast<double>(i));
  });
}

TEST(Fields, ComeInAnyContainer) {
  const Tensor x = ones({2});
  const auto count = [](auto get) { return generated(1, get).fields(0).size(); };
  struct Named {
    Tensor image;
    int label;
  };
  EXPECT_EQ(count([&](int64_t) { return x.detach(); }), 1);
  EXPECT_EQ(count([&](int64_t) { return x[x > 0]; }), 1);
  EXPECT_EQ(count([&](int64_t) { return std::tuple(x); }), 1);
  EXPECT_EQ(count([&](int64_t) { return Named{x, 1}; }), 2);
  EXPECT_EQ(count([&](int64_t) { return std::array{x, x, x}; }), 3);
  EXPECT_EQ(count([&](int64_t) { return data::Fields(9, x); }), 9);
  EXPECT_ERROR("sample 0 has none", count([](int64_t) { return data::Fields(); }));
  const data::Fields mixed = generated(1, [&](int64_t) { return std::tuple(3U, 0.5, x); }).fields(0);
  EXPECT_EQ(mixed[0].dtype(), DType::Int64);
  EXPECT_EQ(mixed[1].dtype(), DType::Float32);
  EXPECT_FALSE(generated(1, [&](int64_t) { return x.detach(); }).get(0).target.defined());
}

TEST(Fields, PassThroughEveryWrapper) {
  const data::TensorDataset rows(arange(5), arange(5) * 10, arange(5) * 100, arange(5) * 1000);
  const auto swap = [](Tensor input, Tensor target) { return data::Sample{target, input}; };
  const auto negated = data::Transformed(data::Subset(rows, {4, 1}), [](const Tensor& x) { return -x; });
  DataLoader loader(data::ConcatDataset({negated, data::JointlyTransformed(rows, swap)}), {.batch_size = 4});
  const auto [a, b, c, d] = loader.batches<4>().peek();
  EXPECT_VALUES(a, -4, -1, 0, 10);
  EXPECT_VALUES(b, 40, 10, 0, 1);
  EXPECT_VALUES(c, 400, 100, 0, 100);
  EXPECT_VALUES(d, 4000, 1000, 0, 1000);
  EXPECT_EQ(data::random_split(rows, {2, 3})[1].fields(0).size(), 4);
  EXPECT_VALUES(DataLoader(data::TensorDataset(arange(2)), {.batch_size = 2}).batches<1>().peek()[0], 0, 1);
}

TEST(Fields, AreNeverDroppedUnnoticed) {
  DataLoader loader(data::TensorDataset(arange(2), arange(2), arange(2)));
  EXPECT_ERROR("sample 0 has 3 fields, but a Sample holds two", loader.begin());
  EXPECT_ERROR("takes 2 fields, but sample 0 has 3", loader.batches<2>().begin());
  EXPECT_ERROR("takes 2 fields, but sample 0 has 3", loader.batches(data::pad_collate()).begin());
  EXPECT_ERROR("sample 0 has 3 fields, which count from 0, and so no field 3", loader.batches<4>().begin());
  EXPECT_ERROR("field 2 has shape [3] and the inputs [2]", data::TensorDataset(arange(2), arange(2), arange(3)));
}

TEST(Fields, AreCopiedBeforeAPlainLoopReadsTheNextSample) {
  const Tensor reused = zeros({});
  DataLoader loader(generated(3, [&](int64_t i) { return std::pair(reused.fill_(i), i); }), {.batch_size = 3});
  EXPECT_VALUES(loader.peek().input, 0, 1, 2);
}

TEST(Collate, ListsAVaryingNumberOfBoxes) {
  DataLoader loader(scenes(5), {.batch_size = 3, .num_workers = 2});
  const auto collate = [](const Samples& s) { return std::tuple(s.stack(0), s.list(1), s.indices()); };
  std::vector<int64_t> counts;
  for (auto [images, boxes, indices] : loader.batches(collate)) {
    ASSERT_EQ(images.shape(), Shape({std::ssize(boxes), 1, 2, 2}));
    for (size_t i = 0; i < boxes.size(); ++i) {
      EXPECT_EQ(mean(images[i].to(DType::Float32)).item(), indices[i]);
      counts.push_back(boxes[i].size(0));
    }
  }
  EXPECT_THAT(counts, ElementsAre(0, 1, 2, 3, 4));
  EXPECT_EQ(loader.epoch(), 1);
  EXPECT_ERROR("the target of sample 0 is float32 of shape [0, 4] and that of sample 1", loader.batches<4>().begin());
}

TEST(Collate, PadsSequences) {
  DataLoader loader(generated(3, [](int64_t i) { return std::tuple(arange(i) + 1, ones({2 - i, 1}), i); }),
                    {.batch_size = 3});
  const auto [tokens, tags, labels, lengths] = loader.batches(data::pad_collate<3>({0, -100})).peek();
  EXPECT_EQ(tokens.dtype(), DType::Int64);
  EXPECT_VALUES(tokens, 0, 0, 1, 0, 1, 2);
  EXPECT_EQ(tags.shape(), Shape({3, 2, 1}));
  EXPECT_VALUES(tags, 1, 1, 1, -100, -100, -100);
  EXPECT_VALUES(labels, 0, 1, 2);
  EXPECT_VALUES(lengths, 0, 1, 2);
  EXPECT_ERROR("field 2 of sample 0 has no length",
               loader.batches([](const Samples& s) { return s.lengths(2); }).peek());
  DataLoader wide(generated(2, [](int64_t i) { return ones({1, i}); }), {.batch_size = 2});
  EXPECT_ERROR("first dimension alone, but the input of sample 0 is float32 of shape [1, 0] and that of sample 1",
               wide.batches(data::pad_collate<1>()).peek());
}

TEST(Collate, DrawsTheSameNumbersWithAnyWorkersAndAfterResuming) {
  // It need not be copyable, and neither need its result.
  const auto noise = [](DataLoader& loader) {
    std::vector<float> seen;
    auto collate = [scale = std::make_unique<int>(2)](const Samples& samples) {
      float total = (*scale * rand({})).item();
      for (const data::Fields& sample : samples) total += sum(sample[1]).item();
      return std::make_unique<float>(total);
    };
    for (const auto& total : loader.batches(std::move(collate))) seen.push_back(*total);
    return seen;
  };
  DataLoader serial(scenes(9), {.batch_size = 2, .shuffle = true, .num_workers = 0, .seed = 1});
  const uint64_t position = default_generator().position();
  const std::vector<float> expected = noise(serial);
  EXPECT_EQ(default_generator().position(), position);
  EXPECT_NE(noise(serial), expected);
  DataLoader resumed(scenes(9), {.batch_size = 2, .shuffle = true, .num_workers = 3, .seed = 1});
  resumed.seek(0, 2);
  EXPECT_EQ(noise(resumed), std::vector(expected.begin() + 2, expected.end()));
}

TEST(PadSequence, MatchesPyTorch) {
  const std::vector<Tensor> sequences{arange(1, 4), arange(0), arange(4, 5)};
  EXPECT_TRUE(data::pad_sequence(sequences).is_contiguous());
  EXPECT_VALUES(data::pad_sequence(sequences), 1, 0, 4, 2, 0, 0, 3, 0, 0);
  EXPECT_VALUES(data::pad_sequence(sequences, {.batch_first = true, .padding_value = -1, .padding_side = "left"}), 1, 2,
                3, -1, -1, -1, -1, -1, 4);
  EXPECT_EQ(data::pad_sequence({ones({0, 3}), ones({0, 3})}).shape(), Shape({0, 2, 3}));

  const Tensor longer = ones({2, 1}).requires_grad_();
  const Tensor shorter = ones({1, 1}).requires_grad_();
  data::pad_sequence({longer, shorter}).backward(arange(1.0, 5.0).reshape({2, 2, 1}));
  EXPECT_VALUES(longer.grad(), 1, 3);
  EXPECT_VALUES(shorter.grad(), 2);

  EXPECT_ERROR("the list is empty", data::pad_sequence({}));
  EXPECT_ERROR("sequence 1 has none", data::pad_sequence({ones({1}), ones({})}));
  EXPECT_ERROR("sequence 1 is int64 of shape [2]", data::pad_sequence({ones({1}), arange(2)}));
  EXPECT_ERROR("-1 does not fit in uint8", data::pad_sequence({ones({1}).to(DType::UInt8)}, {.padding_value = -1}));
  EXPECT_ERROR("padding_side must be", data::pad_sequence(sequences, {.padding_side = "both"}));
}

}  // namespace
}  // namespace kiln
