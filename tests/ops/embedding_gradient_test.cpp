// A table's gradient waits as the rows that were looked up, and must behave as the dense one does.

#include <gmock/gmock.h>
#include <kiln/optim.h>

#include "draws.h"
#include "memory_use.h"
#include "passes.h"

namespace kiln::draws {
namespace {

/// The table after three steps, and its last gradient.
Tensors trained(const Tensor& start, uint64_t seed) {
  Generator choices(seed);
  const GeneratorScope scope(choices);
  const Tensor table = start.clone().requires_grad_();
  optim::AdamW adam({table}, {.lr = 0.1});
  optim::SGD sgd({table}, {.lr = 0.1, .momentum = 0.9, .weight_decay = 0.1});
  optim::Optimizer& optimizer = one_in(2) ? static_cast<optim::Optimizer&>(adam) : sgd;
  const EmbeddingOptions options = one_in(3) ? EmbeddingOptions{.padding_idx = 1} : EmbeddingOptions{};
  const auto loss = [&] {
    const Tensor rows = embedding(randint(pick({2, table.size(0)}), {between(0, 3), 9}), table, options);
    return sum(rows * (rand(rows.shape()) + 1));
  };
  for (int step = 0; step < 3; ++step) {
    if (!one_in(4)) optimizer.zero_grad();
    (one_in(3) ? loss() + loss() : loss()).backward();
    if (one_in(4)) sum(table).backward();
    if (one_in(4)) table.grad() *= 0.5;
    optimizer.step();
  }
  return {table.detach(), table.grad()};
}

TEST(EmbeddingDraws, OptimizersGiveTheResultsOfADenseGradient) {
  for_each_seed(30, [] {
    const Tensor start = randn(pick<Shape>({{40000, 1}, {3000, 17}, {700, 64}, {9, 5000}, {5, 3}}));
    const uint64_t seed = between(0, 1 << 30);
    const Tensors sparse = trained(start, seed);
    const FusionOff off;
    expect_close(sparse, trained(start, seed));
  });
}

TEST(Embedding, AStepTakesNoMemoryForTheZerosOfTheGradient) {
  const Tensor table = zeros({20000, 16}, {.requires_grad = true});
  const Tensor indices = tensor(std::vector<int64_t>{3, 19999, 3});
  optim::SGD optimizer({table}, {.lr = 1});
  EXPECT_LT(pool_bytes_for([&] { sum(embedding(indices, table)).backward(), optimizer.step(); }), table.numel());
  indices.zero_();
  EXPECT_EQ(table[3][0].item(), -2);
  EXPECT_TRUE(equal(table.grad(), -table.detach()));
}

}  // namespace
}  // namespace kiln::draws
