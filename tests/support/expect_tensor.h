#pragma once

#include <gmock/gmock.h>
#include <kiln/tensor.h>

#include <vector>

/// Expects these values, to float32's precision, in the order of their indices. NaN matches NaN.
#define EXPECT_VALUES(tensor, ...)         \
  EXPECT_THAT((tensor).to_vector<float>(), \
              ::testing::Pointwise(::testing::NanSensitiveFloatNear(1e-6), std::vector<float>{__VA_ARGS__}))
