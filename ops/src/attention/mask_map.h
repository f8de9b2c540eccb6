#pragma once

#include <vector>

#include "array.h"
#include "attention/scores.h"

namespace kiln::attention {

/// Where the matrix of one head starts in an array, in elements.
inline int64_t start_of(const Array& array, int64_t head) {
  int64_t start = 0;
  for (int64_t axis = array.rank() - 3; axis >= 0; head /= array.shape[axis--])
    start += head % array.shape[axis] * array.strides[axis];
  return start;
}

/// What a mask does to each cell of a few keys by a tile's queries, so that most cells need not look at it.
class MaskMap {
 public:
  static constexpr int64_t kKeys = 16;
  /// A score that is this far below another has the weight 0 in float32.
  static constexpr float kVanishing = 110;

  struct Cell {
    bool is_clear = false;  ///< It changes no score.
    /// How far it puts all scores below another of their query. Infinite if it hides them.
    float drop = 0;
  };

  /// `mask` is bool or float32, in the shape of the scores. With `is_causal` no query is known to see that other score.
  MaskMap(const Array& mask, bool is_causal);

  /// Those of one head and block of queries.
  const Cell* cells(int64_t head, int64_t block) const {
    return &cells_[start_of(places_, head) + (block * places_.strides[places_.rank() - 2])];
  }
  /// Adds it to a tile of up to `kKeys` rows, and `queries` columns that count.
  void apply(int64_t head, int64_t first_query, int64_t queries, int64_t first_key, const Tile& scores) const;

 private:
  Array mask_;
  const std::byte* values_;
  Array places_;  ///< The strides of `cells_`, as [batch..., blocks, cells].
  std::vector<Cell> cells_;
};

}  // namespace kiln::attention
