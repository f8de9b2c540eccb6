#pragma once

#include <vector>

#include "array.h"

namespace kiln::recurrent {

/// A run of steps with the same number of sequences, which one primitive takes.
struct Piece {
  int64_t first_row;
  int64_t steps;
  int64_t batch;
};

/// A batch of sequences as rows of a matrix, in the order in which a layer reads them: step by step, and in each step
/// from the longest sequence to the shortest. A sequence that has ended leaves at the next piece, or a later one, and
/// has rows of padding until then. Pieces come in few sizes, so their primitives serve all lengths.
class Packing {
 public:
  /// `lengths` may be undefined. In `reverse`, each sequence starts with its own last element.
  /// With `is_exact` there is no padding, and each step is a piece.
  Packing(int64_t steps, int64_t batch, const Array& lengths, bool reverse, bool is_exact = false);

  const std::vector<Piece>& pieces() const { return pieces_; }
  int64_t rows() const { return rows_; }
  bool has_padding() const { return has_padding_; }
  /// Whether the rows are those of [L, N, size] as they stand.
  bool is_identity() const { return places_.empty(); }

  /// The sequence that comes at `rank` within a step.
  int64_t sequence(int64_t rank) const { return order_[rank]; }
  /// The row of its last step.
  int64_t last_row(int64_t rank) const { return last_rows_[rank]; }

  /// From [L, N, size] to contiguous rows, with zeros for padding. With `marks`, one more column is 1 for padding only.
  Array pack(const Array& sequences, bool marks = false) const;
  /// Writes the first columns of the rows to a contiguous [L, N, size], with zeros after each sequence's end.
  void unpack(const Array& packed, const Array& sequences) const;

  /// Writes the states [N, size] to `sorted`, in the order in which a step has the sequences.
  void sort(const Array& states, const Array& sorted) const;
  /// The reverse, from the row `row_of(rank)` of `rows` for each sequence.
  void unsort(const Array& rows, const Array& states, FunctionRef<int64_t(int64_t)> row_of) const;

 private:
  static constexpr int64_t kPadding = -1;

  void cut(const std::vector<int64_t>& sorted_lengths, bool is_exact);

  int64_t batch_;
  int64_t rows_ = 0;
  bool has_padding_ = false;
  bool fills_all_ = true;
  std::vector<Piece> pieces_;
  std::vector<int64_t> order_;
  std::vector<int64_t> last_rows_;
  std::vector<int64_t> places_;  ///< For each row, step * N + sequence.
};

}  // namespace kiln::recurrent
