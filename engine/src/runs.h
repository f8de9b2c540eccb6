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

/// Nested loops, innermost first, with neighbours merged wherever every operand allows it. The step of a
/// loop that is not there is 0.
struct NestedLoops {
  Shape sizes;
  std::array<Shape, kMostOperands> steps;
};

/// In the memory order of the first operand. The others broadcast to its shape.
NestedLoops merge_axes(std::span<const Array* const> operands);

/// Covers the elements from `begin` to `end` of `count` operands, on the calling thread. Where it can, it hands over up
/// to `most_rows` whole runs at once, which are the steps of the second loop apart.
void for_each_tile(const NestedLoops& loops, size_t count, int64_t begin, int64_t end, int64_t most_rows,
                   FunctionRef<void(const Run&, int64_t rows)> body);

/// Covers `shape` with runs that are as long as the strides allow, in the memory order of the first operand, on all
/// threads. The other operands broadcast to its shape. Each element is worth `cost` of a simple loop's.
void for_each_run(std::span<const Array* const> operands, FunctionRef<void(const Run&)> body, int64_t cost = 1);
/// The same, but where those runs would be short, it goes across them. Then even a dense first operand has a step.
void for_each_long_run(std::span<const Array* const> operands, FunctionRef<void(const Run&)> body);

}  // namespace kiln
