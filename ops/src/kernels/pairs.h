#pragma once

#include "bfloat16_unit.h"
#include "buffer.h"
#include "kernels/gemm.h"
#include "reals.h"

/// Products in bfloat16. One instruction multiplies two neighbours along the depth, and adds both in float32. So with a
/// pair in the place of each float, the float32 product runs as it is on half the depth.
namespace kiln::gemm {

/// Whether that is the CPU's fastest way. Nothing else here may be called unless it is.
inline bool has_fast_pairs() { return bfloat16_unit() == BFloat16Unit::Vectors; }

constexpr int64_t pairs_in(int64_t count) { return (count + 1) / 2; }

// In these two, a last value without a partner gets a zero.

/// to[row / 2][column] holds from[row][column] and from[row + 1][column].
void pair_rows(ConstReals from, int64_t from_pitch, int64_t rows, int64_t columns, float* to, int64_t to_pitch);
/// to[row][column / 2] holds from[row][column] and from[row][column + 1].
void pair_columns(ConstReals from, int64_t from_pitch, int64_t rows, int64_t columns, float* to, int64_t to_pitch);

/// A matrix whose rows are `pitch` apart or, if it is transposed, whose columns are.
struct Factor {
  ConstReals values;
  int64_t pitch;
  bool is_transposed = false;
};

/// Multiplies operands that are in the cache, and pairs them as needed. It belongs to one thread.
class Multiplier {
 public:
  /// Without `narrows` the operands are float32, and are multiplied so.
  explicit Multiplier(bool narrows) : narrows_(narrows) {}

  /// Sets the left matrix of a product that has its rows, and turns its depth into pairs. That lasts until the next
  /// call.
  void set_left(Product& product, const Factor& a);
  /// `product` has the sizes and the result. `b` is not transposed.
  void multiply(Product product, const Factor& a, const Factor& b);

 private:
  struct Scratch {
    float* with_room_for(int64_t wanted);

    Buffer memory;
    int64_t count = 0;
  };

  bool narrows_;
  Scratch left_;
  Scratch right_;
};

}  // namespace kiln::gemm
