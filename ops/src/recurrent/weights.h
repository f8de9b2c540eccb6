#pragma once

#include "layout.h"
#include "recurrent/kernels.h"

namespace kiln::recurrent {

/// Values within this bound cannot overflow a gate.
inline constexpr float kLargestValue = 1e9F;

/// The weights of the input, of the state and of the projection, the last of which may be absent.
inline constexpr std::array kMatrices{kWeightIh, kWeightHh, kWeightHr};
using Layouts = std::array<LayoutPtr, kMatrices.size()>;

/// A layer's parameters, or their gradients, as a primitive takes them. oneDNN has one bias, and a GRU's first two
/// gates the other way round.
struct KernelWeights {
  Layouts layouts;
  std::array<Array, kMatrices.size()> matrices;
  Array bias;
  bool is_in_range = true;
};

/// With `holds_cell`, the input has a last column that is 1 for padding. Its weights shut an LSTM's input gate and open
/// the forget gate, so the cell state of a sequence that has ended stays as it is.
std::shared_ptr<const KernelWeights> kernel_weights(const Problem& p, const Arrays& inputs, const Layouts& layouts,
                                                    bool holds_cell);

/// Zeros, for the primitives to add to.
KernelWeights zero_gradients(const Problem& p, const Layouts& layouts);
/// Sets those of the parameters in `gradients`.
void read_gradients(const Problem& p, const Arrays& inputs, const KernelWeights& sums, Arrays& gradients);

}  // namespace kiln::recurrent
