#pragma once

#include <kiln/function_ref.h>

#include <array>
#include <span>
#include <utility>

#include "array.h"

namespace kiln {

inline constexpr size_t kMostOperands = 8;

/// Evenly spaced elements of each operand: where they start and how far apart they are, both in elements.
struct Run {
  std::array<int64_t, kMostOperands> start{};
  std::array<int64_t, kMostOperands> step{};
  int64_t length = 0;
};

/// Covers `shape` with runs that are as long as the strides allow, in the memory order of the first operand, on all
/// threads. The other operands broadcast to its shape.
void for_each_run(std::span<const Array* const> operands, FunctionRef<void(const Run&)> body);
/// The same, but where those runs would be short, it goes across them. Then even a dense first operand has a step.
void for_each_long_run(std::span<const Array* const> operands, FunctionRef<void(const Run&)> body);

}  // namespace kiln
