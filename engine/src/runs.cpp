#include "runs.h"

#include <algorithm>

#include "parallel.h"

namespace kiln {

NestedLoops merge_axes(std::span<const Array* const> operands) {
  const Array& first = *operands[0];
  const auto step_of = [&](size_t operand, int64_t axis) {
    const Array& array = *operands[operand];
    const int64_t own_axis = axis - (first.rank() - array.rank());
    return own_axis < 0 || array.shape[own_axis] == 1 ? 0 : array.strides[own_axis];
  };
  NestedLoops loops;
  const Shape axes = axes_by_stride(first.shape, first.strides);
  for (int64_t i = axes.size() - 1; i >= 0; --i) {
    const int64_t axis = axes[i];
    if (first.shape[axis] == 1) continue;
    bool merges = !loops.sizes.empty();
    for (size_t k = 0; k < operands.size(); ++k) {
      merges = merges && step_of(k, axis) == loops.steps[k].back() * loops.sizes.back();
    }
    if (merges) {
      loops.sizes.back() *= first.shape[axis];
    } else {
      loops.sizes.push_back(first.shape[axis]);
      for (size_t k = 0; k < operands.size(); ++k) loops.steps[k].push_back(step_of(k, axis));
    }
  }
  if (loops.sizes.empty()) loops.sizes.push_back(1);
  return loops;
}

void for_each_tile(const NestedLoops& loops, size_t count, int64_t begin, int64_t end, int64_t most_rows,
                   FunctionRef<void(const Run&, int64_t)> body) {
  Run run;
  Shape index = loops.sizes;
  const auto move = [&](int64_t loop, int64_t by) {
    index[loop] += by;
    for (size_t k = 0; k < count; ++k) run.start[k] += by * loops.steps[k][loop];
  };
  for (int64_t loop = 0, rest = begin; loop < index.size(); rest /= loops.sizes[loop++]) {
    index[loop] = 0;
    move(loop, rest % loops.sizes[loop]);
  }
  for (size_t k = 0; k < count; ++k) run.step[k] = loops.steps[k][0];
  while (begin < end) {
    run.length = std::min(loops.sizes[0] - index[0], end - begin);
    const bool has_rows = index.size() > 1 && run.length == loops.sizes[0];
    const int64_t rows =
        has_rows && most_rows > 1 ? std::min({most_rows, loops.sizes[1] - index[1], (end - begin) / run.length}) : 1;
    body(run, rows);
    begin += rows * run.length;
    has_rows ? move(1, rows) : move(0, run.length);
    for (int64_t loop = has_rows ? 1 : 0; loop + 1 < index.size() && index[loop] == loops.sizes[loop]; ++loop) {
      move(loop, -index[loop]);
      move(loop + 1, 1);
    }
  }
}

namespace {

void cover(const NestedLoops& loops, size_t count, int64_t grain, FunctionRef<void(const Run&)> body) {
  std::array<int64_t, kMostOperands> to_next_row{};
  for (size_t k = 0; k < count; ++k) to_next_row[k] = loops.steps[k][1];
  parallel_for(loops.sizes.numel(), grain, [&](int64_t begin, int64_t end) {
    for_each_tile(loops, count, begin, end, end, [&](Run run, int64_t rows) {
      for (; rows > 0; --rows) {
        body(run);
        for (size_t k = 0; k < kMostOperands; ++k) run.start[k] += to_next_row[k];
      }
    });
  });
}

}  // namespace

void for_each_run(std::span<const Array* const> operands, FunctionRef<void(const Run&)> body, int64_t cost) {
  cover(merge_axes(operands), operands.size(), kGrain / std::max<int64_t>(cost, 1), body);
}

void for_each_long_run(std::span<const Array* const> operands, FunctionRef<void(const Run&)> body) {
  constexpr int64_t kShort = 4;
  constexpr int64_t kPiece = 512;
  NestedLoops loops = merge_axes(operands);
  const size_t count = operands.size();
  const int64_t width = loops.sizes[0];
  if (width == 0 || width > kShort || loops.sizes.size() == 1 || loops.sizes[1] <= 2 * kShort) {
    cover(loops, count, kGrain, body);
    return;
  }
  // Runs of a few elements, such as a pixel's colours, are all overhead. These go along the next axis, in the cache.
  std::array<int64_t, kMostOperands> across{};
  loops.sizes.erase(0);
  for (size_t k = 0; k < count; ++k) {
    across[k] = loops.steps[k][0];
    loops.steps[k].erase(0);
  }
  cover(loops, count, kGrain / width, [&](const Run& whole) {
    Run run = whole;
    for (int64_t first = 0; first < whole.length; first += kPiece) {
      run.length = std::min(kPiece, whole.length - first);
      for (int64_t i = 0; i < width; ++i) {
        for (size_t k = 0; k < count; ++k) run.start[k] = whole.start[k] + (first * whole.step[k]) + (i * across[k]);
        body(run);
      }
    }
  });
}

}  // namespace kiln
