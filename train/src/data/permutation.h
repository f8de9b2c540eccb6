#pragma once

#include <kiln/random.h>

#include <algorithm>
#include <numeric>
#include <vector>

namespace kiln::data {

/// Not std::shuffle, whose result differs between standard libraries. Saved checkpoints rely on these very draws.
inline std::vector<int64_t> permutation(int64_t count, Generator& generator) {
  std::vector<int64_t> order(static_cast<size_t>(count));
  std::iota(order.begin(), order.end(), 0);
  for (int64_t last = count - 1; last > 0; --last) {
    std::iter_swap(order.begin() + last, order.begin() + generator.below(last + 1));
  }
  return order;
}

}  // namespace kiln::data
