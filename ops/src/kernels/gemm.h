#pragma once

#include <cstdint>

#include "kernels/lookahead.h"

/// The register-blocked matrix product under Kiln's own kernels. It runs on the calling thread and copies
/// nothing, and its left matrix may be any set of evenly stepped rows, such as the patches of an image.
namespace kiln::gemm {

/// The floats in a vector of this CPU.
int64_t lanes();
/// The columns of a packed right-hand matrix that lie together. AVX-512 works on two panels at a time.
inline int64_t panel_width() { return 2 * lanes(); }

/// One that is spread over products of this many multiplications in all.
inline Lookahead lookahead(int64_t multiplications) { return Lookahead(multiplications / (14 * lanes())); }

/// Where each row starts, in elements.
struct Rows {
  int64_t pitch = 0;
  const int64_t* table = nullptr;  ///< Replaces `pitch`.

  int64_t operator[](int64_t row) const { return table == nullptr ? row * pitch : table[row]; }
};

/// c[row][column] = the sum over segments s and steps k of
/// a[a_rows[row] + a_segments[s] + k * a_step] * b[s * b_segment + k * b_step + column].
struct Product {
  int64_t rows;
  int64_t columns;
  int64_t depth;
  const float* a;
  Rows a_rows;
  int64_t a_step = 1;
  const float* b;
  int64_t b_step;
  int64_t b_panel = 0;  ///< How far apart the panels of a packed b are. 0 if its rows are whole.
  float* c;
  Rows c_rows;
  bool accumulate = false;  ///< Adds to c, whose rows may then overlap.
  int64_t segments = 1;
  Rows a_segments{};
  int64_t b_segment = 0;
  Lookahead* lookahead = nullptr;
  const float* bias = nullptr;  ///< A row that is added to each of c's, unless it accumulates.
  bool has_pairs = false;       ///< Each element of a and b is two steps of the depth in bfloat16. See pairs.h.
};

void multiply(const Product& product);

/// to[column][row] = from[row][column].
void transpose(const float* from, int64_t from_pitch, int64_t rows, int64_t columns, float* to, int64_t to_pitch);

}  // namespace kiln::gemm
