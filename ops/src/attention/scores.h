#pragma once

#include <cstdint>
#include "reals.h"

/// The vector kernels between the matrix products of attention. A tile has a row for each key and a column for each
/// query, so that softmax needs no sum across a vector, and keys and values are read where they lie.
namespace kiln::attention {

/// The most queries of a tile, and the distance between its rows.
inline constexpr int64_t kQueries = 64;

struct Tile {
  float* data;
  int64_t rows;
  int64_t columns;         ///< Whole vectors.
  bool is_narrow = false;  ///< Its weights will be rounded to bfloat16, and need few digits.
};

/// Replaces scores by their powers, relative to each query's `largest` so far, which it updates with their `total`.
/// `earlier` holds sums that were relative to the old one.
void take_powers(const Tile& scores, float* largest, float* total, const Tile& earlier);
/// Multiplies each column by its factor.
void scale_columns(const Tile& tile, const float* factors);
/// Replaces scores by the weights, and the gradient of those by that of the scores. `expected` is each query's mean of
/// that gradient under its weights.
void differentiate(const Tile& scores, const float* largest, const float* inverse, const float* expected, float scale,
                   float* gradient);
/// Adds or multiplies by another tile.
void add_to(const Tile& tile, const float* other);
void multiply_by(const Tile& tile, const float* other);
/// Hides each row from the columns before `first`, and each later row from one more.
void hide_triangle(const Tile& scores, int64_t first);

/// The scores of `count` queries, at most a vector of them, with zeros in the other columns.
void dot_rows(ConstReals keys, int64_t key_pitch, ConstReals queries, int64_t query_pitch, int64_t count, int64_t size,
              float scale, const Tile& scores);
float dot(ConstReals a, ConstReals b, int64_t count);
/// Infinite if there is a NaN.
float largest_magnitude(ConstReals values, int64_t rows, int64_t pitch, int64_t columns);

}  // namespace kiln::attention
