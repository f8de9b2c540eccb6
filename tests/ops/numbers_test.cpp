// Numbers that lie beyond the range of a tensor's type.

#include <kiln/ops.h>

#include <cmath>
#include <limits>

#include "expect_error.h"
#include "expect_tensor.h"

namespace kiln {
namespace {

using enum DType;

constexpr uint64_t kBeyondInt64 = uint64_t{1} << 63;
constexpr int64_t kLargestInt64 = std::numeric_limits<int64_t>::max();

Tensor sample(DType dtype) { return tensor({0, 1, 100}, {.dtype = dtype}); }

TEST(Numbers, AreNotStoredUnlessTheyFit) {
  const Tensor mask = tensor({true, false, false});
  const std::vector<std::pair<DType, Scalar>> misfits{{UInt8, 256},     {UInt8, -256},         {Int8, 128},
                                                      {Int8, -129},     {Int64, kBeyondInt64}, {Float32, 1e39},
                                                      {Float32, -1e300}};
  for (const auto& [dtype, number] : misfits) {
    const std::string message = "does not fit in " + std::string(to_string(dtype));
    const Tensor x = sample(dtype);
    EXPECT_ERROR(message, x.fill_(number));
    EXPECT_ERROR(message, full({1}, number, {.dtype = dtype}));
    EXPECT_ERROR(message, full_like(x, number));
    EXPECT_ERROR(message, masked_fill(x, mask, number));
    EXPECT_ERROR(message, where(mask, number, x));
    EXPECT_ERROR(message, pad(x, {1, 0}, {.value = number.as<double>()}));
    EXPECT_ERROR(message, where(mask, x, number));
    EXPECT_ERROR(message, clamp_(x, number, number));
    EXPECT_ERROR(message, linspace(0, number.as<double>(), 3, {.dtype = dtype}));
    EXPECT_VALUES(x, 0, 1, 100);
  }
  for (const double number : {double{NAN}, double{INFINITY}, 0x1p63}) {
    EXPECT_ERROR("does not fit in int64", sample(Int64).fill_(number));
    EXPECT_ERROR("does not fit in int64", tensor({number}, {.dtype = Int64}));
  }
  EXPECT_ERROR("tensor: 300 does not fit in uint8", tensor({1, 300}, {.dtype = UInt8}));
  EXPECT_ERROR("tensor: 200 does not fit in int8", tensor(std::vector<uint8_t>{200}, {.dtype = Int8}));
  EXPECT_ERROR("does not fit in int64", tensor({kBeyondInt64}));
  EXPECT_ERROR("9223372036854775808 does not fit in int64", tensor(std::vector{kBeyondInt64}));
  EXPECT_ERROR("does not fit in int64", arange(kBeyondInt64 - 2, kBeyondInt64 + 1));
  EXPECT_ERROR("pow: 256 does not fit in uint8", pow(sample(UInt8), 256));
  EXPECT_ERROR("randint: 2 does not fit in bool", randint(3, {1}, {.dtype = Bool}));
  EXPECT_ERROR("only up to 2^24", randperm(1 << 25, {.dtype = Float32}));
  EXPECT_ERROR("does not fit in float32", uniform_(empty({1}), 0, 1e39));
  EXPECT_ERROR("does not fit in float32", leaky_relu(ones({1}), {1e39}));
  EXPECT_ERROR("does not fit in float32", elu_(ones({1}), {1e39}));
  EXPECT_ERROR("does not fit in float32", hardtanh(ones({1}), {1e39, 1e40}));
}

TEST(Numbers, AreStoredWherePyTorchStoresThem) {
  EXPECT_VALUES(sample(UInt8).fill_(-1), 255, 255, 255);
  EXPECT_VALUES(sample(Int8).fill_(127.5), 127, 127, 127);
  EXPECT_VALUES(sample(Bool).fill_(2), 1, 1, 1);
  EXPECT_VALUES(full({1}, -INFINITY), -INFINITY);
  EXPECT_VALUES(tensor({1e39}), INFINITY);
  EXPECT_EQ(full({}, kLargestInt64).item<int64_t>(), kLargestInt64);
  EXPECT_EQ(full({}, kBeyondInt64, {.dtype = Float64}).item<double>(), 0x1p63);
  EXPECT_VALUES(tensor({kBeyondInt64}, {.dtype = Float32}), 0x1p63);
  EXPECT_VALUES(ones({1}) * kBeyondInt64, 0x1p63);
  EXPECT_VALUES(sample(UInt8) + 456, 200, 201, 44);
}

TEST(Numbers, BeyondTheRangeAreNoBound) {
  EXPECT_VALUES(clamp(sample(UInt8), -1, 256), 0, 1, 100);
  EXPECT_VALUES(clamp_(sample(Int8), -200, 50), 0, 1, 50);
  EXPECT_VALUES(clamp(sample(Int64), {}, kBeyondInt64), 0, 1, 100);
  EXPECT_VALUES(clamp(sample(Float32), 1, 1e300), 1, 1, 100);
  EXPECT_VALUES(hardtanh(sample(Float32), {-1e300, 1e300}), 0, 1, 100);
  EXPECT_VALUES(maximum(-1, sample(UInt8)), 0, 1, 100);
  EXPECT_VALUES(minimum(sample(UInt8), 256), 0, 1, 100);
  EXPECT_EQ(clamp(sample(UInt8), -1, 256).dtype(), UInt8);
  EXPECT_ERROR("clamp: -1 does not fit in uint8", clamp(sample(UInt8), {}, -1));
  EXPECT_ERROR("maximum: 256 does not fit in uint8", maximum(sample(UInt8), 256));
  EXPECT_VALUES(huber_loss(sample(Float32), zeros({3}), {"none", 1e39}), 0, 0.5, 5000);
}

TEST(Numbers, AreComparedByTheirValue) {
  const Tensor bytes = sample(UInt8);
  EXPECT_VALUES(stack({bytes == 256, bytes < -1, bytes >= 257, sample(Int8) > 128}), 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0,
                0);
  EXPECT_VALUES(stack({bytes != 256, -1 < bytes, sample(Int64) < kBeyondInt64}), 1, 1, 1, 1, 1, 1, 1, 1, 1);
}

}  // namespace
}  // namespace kiln
