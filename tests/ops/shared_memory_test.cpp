// Tensors that the user has put over the same memory.

#include <kiln/autograd.h>
#include <kiln/ops.h>

#include <functional>

#include "expect_tensor.h"

namespace kiln {
namespace {

/// A second tensor over the memory of `x`, from element `first` on.
Tensor alias_of(const Tensor& x, int64_t first, const Shape& shape) {
  return from_blob(const_cast<float*>(x.data().data()) + first, shape);
}

TEST(SharedMemory, AWriteReadsTheOldValues) {
  const std::vector<std::function<void(const Tensor&, const Tensor&)>> writes{
      [](const Tensor& to, const Tensor& from) { to += from; },
      [](const Tensor& to, const Tensor& from) { to -= from; },
      [](const Tensor& to, const Tensor& from) { to *= from; },
      [](const Tensor& to, const Tensor& from) { to /= from; },
      [](const Tensor& to, const Tensor& from) { to.copy_(from); }};
  for (const auto& write : writes) {
    const Tensor expected = linspace(1, 2, 3000);
    write(expected.slice(0, 1), expected.slice(0, 0, -1).clone());
    for (int blobs = 1; blobs < 4; ++blobs) {
      const Tensor x = linspace(1, 2, 3000);
      write(blobs % 2 == 1 ? alias_of(x, 1, {2999}) : x.slice(0, 1),
            blobs > 1 ? alias_of(x, 0, {2999}) : x.slice(0, 0, -1));
      EXPECT_TRUE(equal(x, expected));
    }
  }
}

TEST(SharedMemory, BytesWidenWhereTheyLie) {
  const Tensor x = zeros({200});
  void* memory = x.mutable_data().data();
  const Tensor bytes = from_blob(memory, DType::UInt8, {200});
  bytes.copy_(arange(200));
  x.copy_(bytes);
  EXPECT_TRUE(equal(x, arange(200) * 1.0));
}

TEST(SharedMemory, AnOverwrittenOperandKeepsItsGradient) {
  const Tensor w = tensor({2.0, 3.0}, {.requires_grad = true});
  const Tensor x = w.clone();
  x *= alias_of(x, 0, {2});
  sum(x).backward();
  EXPECT_VALUES(w.grad(), 2, 3);
}

TEST(SharedMemory, NothingPendingOrKeptMissesAWriteThroughAnAlias) {
  const Tensor x = ones({1, 2});
  const Tensor weight = ones({2, 2});
  EXPECT_VALUES(linear(x, weight), 2, 2);
  const Tensor earlier = linear(x, weight);
  const Tensor row = alias_of(weight, 2, {2});
  const Tensor later = linear(x, weight);
  row.fill_(5);
  EXPECT_VALUES(earlier, 2, 2);
  EXPECT_VALUES(later, 2, 2);
  EXPECT_VALUES(linear(x, weight), 2, 10);
}

TEST(SharedMemory, MakingAnAliasIsNoWrite) {
  const Tensor w = zeros({2}, {.requires_grad = true});
  const Tensor y = exp(w);
  EXPECT_VALUES(alias_of(y, 0, {2}), 1, 1);
  sum(y).backward();
  EXPECT_VALUES(w.grad(), 1, 1);
}

}  // namespace
}  // namespace kiln
