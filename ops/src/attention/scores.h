#pragma once

#include <cstdint>

/// The vector kernels between the matrix products of attention.
namespace kiln::attention {

/// A row for each query and a column for each key. Rows have room for whole vectors.
struct Scores {
  float* data;
  int64_t rows;
  int64_t columns;
  int64_t pitch;
  float scale;
};

/// Replaces the scores by softmax(scores * scale + mask). `mask` may be null. The first row sees `visible` columns,
/// and each later row one more.
void normalize(const Scores& scores, const float* mask, int64_t mask_pitch, int64_t visible);
/// Turns the gradient of `kept`, which is `weights` after dropout, into that of the scores. All three have one pitch.
void differentiate(const Scores& weights, const float* kept, float* gradient);

}  // namespace kiln::attention
