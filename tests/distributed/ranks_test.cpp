// Each rank trains its part of the batches, and beside that a twin on all of them. The two must stay the same.

#include <kiln/kiln.h>

#include <cmath>

#include "expect_error.h"
#include "expect_tensor.h"
#include "scratch_folder.h"

namespace kiln::distributed {
namespace {

nn::Sequential network(uint64_t seed, bool normalized = true) {
  manual_seed(seed);
  nn::Sequential layers{nn::Conv2d(3, 16, 3, {.padding = 1}), nn::Tanh(), nn::Conv2d(16, 32, 3, {.bias = false})};
  if (normalized) layers.push_back(nn::BatchNorm2d(32));
  return std::move(layers) +
         nn::Sequential{nn::SiLU(), nn::Conv2d(32, 24, 3, {.stride = 2}), nn::Flatten(), nn::Linear(96, 5)};
}

data::TensorDataset samples(int64_t count) {
  manual_seed(7);
  const Tensor images = randn({count, 3, 8, 8});
  return data::TensorDataset(images, randint(5, {count}));
}

void expect_close(const Tensor& actual, const Tensor& expected, const std::string& name) {
  EXPECT_TRUE(allclose(actual, expected, {.rtol = 1e-4, .atol = 1e-5})) << name << " on rank " << rank();
}

void expect_same_on_all_ranks(const Tensor& value, const std::string& name) {
  const Tensor first = value.detach().clone();
  broadcast(first);
  EXPECT_TRUE(equal(value, first)) << name << " on rank " << rank();
}

void expect_same_state(const nn::Module& model, const nn::Module& twin) {
  const StateDict expected = twin.state_dict();
  for (const auto& [name, value] : model.state_dict()) expect_close(value, expected.at(name), name);
}

void train(nn::Module& model, data::DataLoader& loader) {
  optim::SGD optimizer(model.parameters(), {.lr = 0.05, .momentum = 0.9});
  for (auto [images, labels] : loader) {
    optimizer.zero_grad();
    cross_entropy(model(images), labels).backward();
    optimizer.step();
  }
}

TEST(Collectives, ReduceAndBroadcast) {
  const double last = world_size() - 1;
  EXPECT_EQ(all_reduce(rank()), last * world_size() / 2);
  EXPECT_EQ(all_reduce(rank(), ReduceOp::Avg), last / 2);
  EXPECT_EQ(all_reduce(rank(), ReduceOp::Max), last);
  EXPECT_EQ(all_reduce(rank(), ReduceOp::Min), 0);
  const Tensor counts = arange(6).view({2, 3});
  all_reduce(counts.select(1, 1));
  EXPECT_THAT(counts.to_vector<int64_t>(), testing::ElementsAre(0, world_size(), 2, 3, 4 * world_size(), 5));
  const Tensor own = full({3}, rank());
  broadcast(own, world_size() - 1);
  EXPECT_EQ(sum(own).item(), 3 * last);
}

TEST(Collectives, NaNAndZerosOnAnyRankGiveAllOneAnswer) {
  for (const DType dtype : {DType::Float32, DType::Float64}) {
    for (int odd = 0; odd < world_size(); ++odd) {
      for (const ReduceOp op : {ReduceOp::Sum, ReduceOp::Avg, ReduceOp::Min, ReduceOp::Max}) {
        // MPI has one algorithm for short messages, and another for long ones.
        for (const int64_t count : {1, 5000}) {
          const Tensor values = full({count}, rank() == odd ? NAN : 1, {.dtype = dtype});
          all_reduce(values, op);
          EXPECT_TRUE(all(isnan(values)).item<bool>());
        }
      }
      const Tensor least = tensor({rank() == odd ? -0.0 : 0.0, -1.0 - rank()}, {.dtype = dtype});
      const Tensor most = -least;
      all_reduce(least, ReduceOp::Min);
      all_reduce(most, ReduceOp::Max);
      EXPECT_VALUES(1 / stack({least[0], most[0]}), -INFINITY, INFINITY);
      EXPECT_EQ(least[1].item(), -world_size());
      EXPECT_EQ(most[1].item(), world_size());
    }
  }
}

TEST(DataParallel, StartsFromTheStateOfRankZero) {
  nn::Sequential model = network(rank());
  model.buffers()[0].fill_(rank());
  const DataParallel parallel(model);
  const Tensor own_draw = rand({});
  expect_same_state(model, network(0));
  if (world_size() > 1) {
    EXPECT_LT(all_reduce(own_draw.item(), ReduceOp::Min), all_reduce(own_draw.item(), ReduceOp::Max));
  }
}

TEST(DataParallel, TrainsAsOneProcessDoesWhateverTheLastBatch) {
  // The last batch divides evenly, unevenly, or leaves ranks without a sample.
  for (const int64_t count : {18, 17, 13}) {
    for (const double bucket_cap_mb : {25.0, 0.01}) {
      nn::Sequential twin = network(0);
      data::DataLoader whole(samples(count), {.batch_size = 6, .shuffle = true, .seed = 3});
      train(twin, whole);

      nn::Sequential model = network(rank());
      data::DataLoader loader(samples(count), {.batch_size = 6, .shuffle = true, .seed = 3, .sharded = true});
      const DataParallel parallel(model, loader, {.sync_batch_norm = true, .bucket_cap_mb = bucket_cap_mb});
      train(model, loader);
      expect_same_state(model, twin);
      for (const auto& [name, value] : model.state_dict()) expect_same_on_all_ranks(value, name);
    }
  }
}

TEST(DataParallel, SynchronizesAnExportedModel) {
  auto twin = nn::load_exported(KILN_TESTS_DIR "/nn/exported/net.pt2");
  twin.eval();
  twin.get_submodule("body").train();
  auto model = nn::clone(twin);
  const DataParallel parallel(model, {.sync_batch_norm = true});
  const Tensor images = sin(arange(6.0 * 3 * 6 * 6).square()).view({6, 3, 6, 6});
  twin(images).square().mean().backward();
  model(shard(images)).square().mean().backward();
  expect_same_state(model, twin);
  expect_close(model.parameters()[0].grad(), twin.parameters()[0].grad(), "the first gradient");
}

TEST(DataParallel, AccumulatesWithoutCommunication) {
  const data::TensorDataset data = samples(12);
  nn::Sequential twin = network(0, false);
  nn::Sequential model = network(0, false);
  DataParallel parallel(model);
  for (int64_t first = 0; first < 12; first += 6) {
    const Tensor images = data.inputs().narrow(0, first, 6);
    const Tensor labels = data.targets().narrow(0, first, 6);
    cross_entropy(twin(images), labels).backward();
    const auto quiet = parallel.no_sync(first == 0);
    cross_entropy(model(shard(images)), shard(labels)).backward();
    // A pass that the other ranks do not make would hang if it communicated.
    if (first == 0 && rank() == 0) (0 * sum(model(images))).backward();
  }
  for (size_t i = 0; i < twin.parameters().size(); ++i) {
    expect_close(model.parameters()[i].grad(), twin.parameters()[i].grad(), "gradient " + std::to_string(i));
  }
}

TEST(DataParallel, AddsUpBFloat16InFloat32) {
  const Tensor weight = full({3}, rank() + 1, {DType::BFloat16});
  all_reduce(weight);
  EXPECT_EQ(weight[0].item(), world_size() * (world_size() + 1) / 2);

  nn::Linear model(2, 1);
  model.to(DType::BFloat16);
  const DataParallel parallel(model);
  sum(model(full({1, 2}, rank(), {DType::BFloat16}))).backward();
  EXPECT_EQ(model.weight.grad()[0][0].item(), (world_size() - 1) / 2.0);
}

TEST(DataParallel, ParametersMayGoUnused) {
  nn::Sequential parts{nn::Linear(2, 1), nn::Linear(2, 1), nn::Linear(2, 1)};
  const std::vector<nn::Module*> layers = parts.children();
  const DataParallel parallel(parts, {.bucket_cap_mb = 0});
  Tensor y = (*layers[0])(ones({1, 2}));
  if (rank() == 0) y = y + (*layers[1])(ones({1, 2}));
  sum(y).backward();
  expect_close(layers[0]->parameters()[0].grad(), ones({1, 2}), "used by all");
  expect_close(layers[1]->parameters()[0].grad(), ones({1, 2}) / world_size(), "used by one");
  EXPECT_FALSE(layers[2]->parameters()[0].grad().defined());
}

TEST(DataParallel, RefusesDifferentModels) {
  nn::Linear model(4, rank() == 1 ? 3 : 2);
  if (world_size() > 1) {
    EXPECT_ERROR("built different models. Rank 0 has parameter weight as float32 [2, 4], but rank 1 has",
                 DataParallel parallel(model));
  }
  EXPECT_EQ(all_reduce(1), world_size());
}

TEST(ShardedLoader, HandsOutEachSampleOnce) {
  manual_seed(rank());
  data::DataLoader loader(data::TensorDataset(arange(23)), {.batch_size = 11, .shuffle = true, .sharded = true});
  const Tensor seen = zeros({23}, {.dtype = DType::Int64});
  for (const auto& batch : loader) {
    for (const int64_t index : batch.input.to_vector<int64_t>()) seen[index] += 1;
  }
  all_reduce(seen);
  EXPECT_THAT(seen.to_vector<int64_t>(), testing::Each(1));
}

TEST(Checkpoints, OnlyRankZeroTouchesTheFile) {
  const ScratchFolder own_folder;
  int64_t value = 5 + rank();
  Checkpoint checkpoint;
  checkpoint.track("value", value);
  EXPECT_FALSE(checkpoint.load_if_exists(own_folder.path("checkpoint")));
  checkpoint.save(own_folder.path("checkpoint"));
  EXPECT_EQ(own_folder.names().size(), rank() == 0 ? 1 : 0);
  EXPECT_TRUE(checkpoint.load_if_exists(own_folder.path("checkpoint")));
  EXPECT_EQ(value, 5);
  EXPECT_ERROR("No such file", checkpoint.load(own_folder.path("absent")));
}

TEST(Ranks, ShareTheCores) {
  const int threads = get_num_threads();
  EXPECT_LE(all_reduce(threads), std::max<double>(world_size(), sysconf(_SC_NPROCESSORS_ONLN)));
}

TEST(RandomSplit, IsTheSameOnRanksWithTheirOwnRandomNumbers) {
  manual_seed(rank());
  const auto parts = data::random_split(data::TensorDataset(arange(1000)), {0.5, 0.5});
  const auto first = parts[0].get(0).input.item<double>();
  EXPECT_EQ(all_reduce(first, ReduceOp::Min), all_reduce(first, ReduceOp::Max));
}

}  // namespace
}  // namespace kiln::distributed
