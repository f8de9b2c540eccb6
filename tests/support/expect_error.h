#pragma once

#include <gmock/gmock.h>
#include <kiln/error.h>

/// Expects a kiln::Error whose message holds `text`.
#define EXPECT_ERROR(text, ...) \
  EXPECT_THAT([&] { __VA_ARGS__; }, ::testing::ThrowsMessage<::kiln::Error>(::testing::HasSubstr(text)))
