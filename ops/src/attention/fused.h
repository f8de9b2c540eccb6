#pragma once

#include <optional>

#include "dropout/mask.h"

/// Float32 attention that works out the weights of a few queries at a time, while they are in the cache. Backward works
/// them out again, so memory grows with the length of a sequence and not with its square.
namespace kiln::attention {

/// With the same batch dimensions, and elements that are neighbours along the last dimension.
struct Operands {
  Array query;
  Array key;
  Array value;
  Array mask;  ///< Added to the scores, if defined.
};

struct Settings {
  double scale;
  bool is_causal;
  std::optional<DropoutMask> dropout;
};

/// The result has the query's order in memory, so joining the heads again copies nothing.
Array forward(const Operands& in, const Settings& settings);
/// The gradients of query, key and value.
std::array<Array, 3> backward(const Operands& in, const Settings& settings, const Array& dy);

}  // namespace kiln::attention
