#pragma once

#include <kiln/ops/recurrent.h>

#include <cstdint>

/// One direction of one recurrent layer, for arguments that have been checked.
namespace kiln::recurrent {

enum class Cell : uint8_t { Tanh, Relu, Gru, Lstm };

constexpr int64_t gates_of(Cell cell) {
  if (cell == Cell::Lstm) return 4;
  return cell == Cell::Gru ? 3 : 1;
}

/// That of the public function.
const char* name_of(Cell cell);

/// The state after `state`, from other operators. Only an LSTM has `c`.
LstmState step(Cell cell, const Tensor& input, const LstmState& state, const RecurrentWeights& weights);

/// For an input [L, N, I] and a state [N, size]. `lengths` may be undefined.
LstmResult run_layer(Cell cell, bool reverse, const Tensor& input, const LstmState& state,
                     const RecurrentWeights& weights, const Tensor& lengths);

}  // namespace kiln::recurrent
