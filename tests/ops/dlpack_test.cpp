#include <gtest/gtest.h>
#include <kiln/autograd.h>
#include <kiln/dlpack.h>
#include <kiln/ops.h>

#include "expect_error.h"

namespace kiln {
namespace {

/// What another library would hand over: six floats after one that is skipped.
struct Foreign {
  Foreign() {
    managed.version = {1, 0};
    managed.dl_tensor = {values.data(), {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shape.data(), nullptr, sizeof(float)};
    managed.manager_ctx = this;
    managed.deleter = [](DLManagedTensorVersioned* self) { ++static_cast<Foreign*>(self->manager_ctx)->deletions; };
  }

  std::array<float, 7> values{-1, 0, 1, 2, 3, 4, 5};
  std::array<int64_t, 9> shape{2, 3, 1, 1, 1, 1, 1, 1, 1};
  DLManagedTensorVersioned managed{};  // NOLINT(bugprone-invalid-enum-default-initialization): filled above.
  int deletions = 0;
};

TEST(Dlpack, DescribesAViewAndOutlivesItsTensor) {
  auto* managed = to_dlpack(arange(12).to(DType::Float32).view({3, 4}).t().slice(0, 1));
  const DLTensor& view = managed->dl_tensor;
  ASSERT_EQ(view.ndim, 2);
  EXPECT_EQ(Shape({view.shape[0], view.shape[1], view.strides[0], view.strides[1]}), Shape({3, 3, 1, 4}));
  EXPECT_EQ(view.dtype.code, kDLFloat);
  EXPECT_EQ(static_cast<float*>(view.data)[4], 5);
  managed->deleter(managed);
}

TEST(Dlpack, EveryTypeAndRankComesBackOverTheSameMemory) {
  for (const auto& [dtype, unused] : detail::kDlpackTypes) {
    for (const Shape& shape : {Shape{}, Shape{0, 3}, Shape{2, 3, 4}}) {
      const Tensor x = zeros(shape, {dtype});
      const Tensor versioned = from_dlpack(to_dlpack(x));
      const Tensor plain = from_dlpack(to_dlpack<DLManagedTensor>(x));
      versioned.fill_(1);
      EXPECT_EQ(plain.dtype(), dtype);
      EXPECT_TRUE(equal(plain, ones(shape, {dtype})));
      EXPECT_TRUE(equal(x, plain));
    }
  }
}

TEST(Dlpack, TheReceiversWritesChangeLaterResultsOnly) {
  const NoGradGuard inference;
  const Tensor x = ones({4, 16, 32, 32});
  const Tensor w = ones({16, 16, 3, 3});
  conv2d(x, w).materialize();
  const Tensor before = conv2d(x, w);
  auto* managed = to_dlpack(w);
  std::fill_n(static_cast<float*>(managed->dl_tensor.data), w.numel(), 2.0F);
  EXPECT_NEAR(mean(conv2d(x, w)).item(), 288, 1e-2);
  EXPECT_NEAR(mean(before).item(), 144, 1e-2);
  managed->deleter(managed);
}

TEST(Dlpack, LendingASavedTensorLeavesBackwardIntact) {
  const Tensor x = zeros({3}, {.requires_grad = true});
  const Tensor y = exp(x);
  EXPECT_ERROR("detach", to_dlpack(y));
  EXPECT_TRUE(equal(from_dlpack(to_dlpack(y.detach())), ones({3})));
  sum(y).backward();
  EXPECT_TRUE(equal(x.grad(), ones({3})));
}

TEST(Dlpack, ReleasesForeignMemoryOnceAfterItsLastView) {
  Foreign foreign;
  Tensor row = from_dlpack(&foreign.managed)[1];
  EXPECT_EQ(row.to_vector(), (std::vector<float>{3, 4, 5}));
  EXPECT_EQ(foreign.deletions, 0);
  row = Tensor();
  EXPECT_EQ(foreign.deletions, 1);
}

TEST(Dlpack, ReadOnlyMemoryStaysSo) {
  Foreign foreign;
  foreign.managed.flags = DLPACK_FLAG_BITMASK_READ_ONLY;
  const Tensor x = from_dlpack(&foreign.managed);
  EXPECT_THROW(x.zero_(), Error);
  EXPECT_THROW(from_dlpack(to_dlpack(x)).zero_(), Error);
  EXPECT_ERROR("read-only", to_dlpack<DLManagedTensor>(x));
}

TEST(Dlpack, WhatIsRefusedStaysTheCallers) {
  const auto expect_refused = [](const auto& spoil, const char* message) {
    Foreign foreign;
    spoil(foreign.managed);
    EXPECT_ERROR(message, from_dlpack(&foreign.managed));
    EXPECT_EQ(foreign.deletions, 0);
  };
  std::array<int64_t, 2> backwards{-3, 1};
  expect_refused([](auto& m) { m.version.major = 2; }, "major version");
  expect_refused([](auto& m) { m.dl_tensor.device.device_type = kDLCUDA; }, "the CPU's");
  expect_refused([](auto& m) { m.dl_tensor.dtype.bits = 16; }, "16 bits");
  expect_refused([](auto& m) { m.dl_tensor.ndim = 9; }, "8 dimensions");
  expect_refused([](auto& m) { m.dl_tensor.byte_offset = 1; }, "not aligned");
  expect_refused([&](auto& m) { m.dl_tensor.strides = backwards.data(); }, "negative");
}

}  // namespace
}  // namespace kiln
