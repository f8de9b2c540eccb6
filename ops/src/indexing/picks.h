#pragma once

#include "runs.h"

/// Loops for operators that fill a `part` from chosen places along one axis of a `whole`. Both have any strides.
///
/// The operands of each Run are the part, the whole at position 0 of that axis, and `choices`. That broadcasts to the
/// part's shape, and only its strides are used.
namespace kiln {

/// For reading the whole.
void for_each_pick(const Array& part, const Array& whole, const Array& choices, int64_t axis,
                   FunctionRef<void(const Run&)> body);
/// The places along the axis that one thread may write.
struct Share {
  bool has(int64_t place) const { return static_cast<uint64_t>(place - first) < static_cast<uint64_t>(count); }

  int64_t first;
  int64_t count;
};

/// For writing to it. Choices may repeat: no two threads reach the same element, and each gets its values in order.
void for_each_pick_in_turn(const Array& part, const Array& whole, const Array& choices, int64_t axis,
                           FunctionRef<void(const Run&, Share)> body);

/// As `choices`, a list with one for each position of `part` along `axis`.
Array choices_along(const Array& part, int64_t axis);

/// Whether one choice serves all of the run, which is contiguous on both sides.
inline bool is_one_row(const Run& run) { return run.step[0] == 1 && run.step[1] == 1 && run.step[2] == 0; }

}  // namespace kiln
