#pragma once

#include <array>

#include "array.h"
#include "recurrent/layer.h"

/// One direction of one layer on oneDNN's primitives, in float32.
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

  // The result is one vector: the outputs [L, N, P], then the last state [N, P], then an LSTM's last cell state [N, H].
  int64_t state_start() const { return steps * batch * outputs; }
  int64_t cell_state_start() const { return state_start() + (batch * outputs); }
  int64_t result_size() const { return cell_state_start() + (cell == Cell::Lstm ? batch * hidden : 0); }
};

struct Pass {
  Array result;
  Array states;       ///< Before each piece of the sequences, and after the last.
  Array cell_states;  ///< The same.
  Array workspace;    ///< Backward writes to it.
};

/// The result is undefined where a value is huge or not finite, since oneDNN's activations would hide that.
Pass forward(const Problem& p, const Arrays& inputs);
/// The gradient of each input, for one of the result that is contiguous and finite.
Arrays backward(const Problem& p, const Arrays& inputs, const Pass& pass, const Array& gradient);

}  // namespace kiln::recurrent
