#pragma once

#include <optional>

#include "dropout/mask.h"

/// Attention, one tile of keys by queries at a time, while that is in the cache. Backward works the weights out
/// again, so memory grows with the length of a sequence and not with its square.
namespace kiln::attention {

/// With the same batch dimensions, and elements that are neighbours along the last dimension. Key and value may both
/// have a size of 1 for the last batch dimensions, over which they are shared. All three are float32, or else
/// bfloat16 and multiplied so.
struct Operands {
  Array query;
  Array key;
  Array value;
  Array mask;  ///< If defined, bool for what is visible, or float32 to add to the scores.
};

struct Settings {
  double scale;
  bool is_causal;
  std::optional<DropoutMask> dropout;
};

struct Result {
  Array output;      ///< With the query's order in memory, so joining the heads again copies nothing.
  Array statistics;  ///< Each query's largest score, and what its powers are multiplied by.
};

Result forward(const Operands& in, const Settings& settings);
/// The gradients of query, key and value.
std::array<Array, 3> backward(const Operands& in, const Settings& settings, const Result& result, const Array& dy);

}  // namespace kiln::attention
