#pragma once

#include <array>

#include "array.h"
#include "recurrent/layer.h"

/// One direction of one layer, in float32.
namespace kiln::recurrent {

/// The inputs of the operator. Those from `kCellState` on may be absent, but for the two weights.
enum Input : uint8_t {
  kInput,
  kState,
  kCellState,
  kWeightIh,
  kWeightHh,
  kBiasIh,
  kBiasHh,
  kWeightHr,
  kLengths,
  kInputs
};
using Arrays = std::array<Array, kInputs>;

struct Problem {
  Cell cell;
  bool reverse;
  int64_t steps;
  int64_t batch;
  int64_t hidden;
  int64_t outputs;  ///< Of a step: `hidden`, unless it is projected.
  bool for_backward = false;
  bool needs_input = true;  ///< Whether backward is to give its gradient.
  bool narrows = false;     ///< The products are in bfloat16. All else stays float32.

  // The result is one vector: the outputs [L, N, P], then the last state [N, P], then an LSTM's last cell state [N, H].
  int64_t state_start() const { return steps * batch * outputs; }
  int64_t cell_state_start() const { return state_start() + (batch * outputs); }
  int64_t result_size() const { return cell_state_start() + (cell == Cell::Lstm ? batch * hidden : 0); }
};

inline Array part_of(const Array& result, int64_t start, const Shape& shape) {
  return result.slice(0, start, shape.numel()).reshape(shape);
}
inline Array outputs_in(const Problem& p, const Array& result) {
  return part_of(result, 0, {p.steps, p.batch, p.outputs});
}
inline Array state_in(const Problem& p, const Array& result) {
  return part_of(result, p.state_start(), {p.batch, p.outputs});
}
inline Array cell_state_in(const Problem& p, const Array& result) {
  return part_of(result, p.cell_state_start(), {p.batch, p.hidden});
}

/// What a forward pass leaves, in its kernels' own form.
struct Pass {
  Array result;
  Array states;
  Array cell_states;
  Array workspace;  ///< Backward writes to it.
};

struct Kernels {
  /// The result is undefined where a value is huge or not finite, if the kernels would hide that.
  Pass (*forward)(const Problem& p, const Arrays& inputs);
  /// The gradient of each input, for one of the result that is contiguous and finite.
  Arrays (*backward)(const Problem& p, const Arrays& inputs, const Pass& pass, const Array& gradient);
};

extern const Kernels kOneDnn;
/// One product for the inputs of all steps, and then a small one and a fused cell for each step. It has no projection.
extern const Kernels kSteps;
bool steps_win(const Problem& p);

}  // namespace kiln::recurrent
