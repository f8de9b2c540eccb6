#include "recurrent/weights.h"

#include "array_math.h"
#include "derived.h"
#include "kernels/scan.h"
#include "packed.h"

namespace kiln::recurrent {
namespace {

// Far more than the rest of a gate can add up to.
constexpr float kSaturating = 1e36F;

/// The rows of `count` gates.
Array gates(const Problem& p, const Array& all, int64_t first, int64_t count = 1) {
  return all.slice(0, first * p.hidden, count * p.hidden);
}

/// From PyTorch's order of gates to oneDNN's, or back.
Array with_other_order(const Problem& p, const Array& all) {
  if (p.cell != Cell::Gru) return all;
  Array swapped = Array::empty(all.shape);
  copy(gates(p, swapped, 0), gates(p, all, 1));
  copy(gates(p, swapped, 1), gates(p, all, 0));
  copy(gates(p, swapped, 2), gates(p, all, 2));
  return swapped;
}

Array with_holding_column(const Problem& p, const Array& weight) {
  const int64_t columns = weight.shape[1];
  Array wider = filled({weight.shape[0], columns + 1}, 0);
  copy(wider.slice(1, 0, columns), weight);
  fill(gates(p, wider.select(1, columns), 0), -kSaturating);
  fill(gates(p, wider.select(1, columns), 1), kSaturating);
  return wider;
}

/// A GRU's last gate takes the state's bias inside the reset gate, so there it comes after the others.
Array zero_bias(const Problem& p) { return filled({(p.cell == Cell::Gru ? 4 : gates_of(p.cell)) * p.hidden}, 0); }

Array joint_bias(const Problem& p, const Array& of_input, const Array& of_state) {
  Array bias = zero_bias(p);
  if (of_input.defined()) copy(gates(p, bias, 0, gates_of(p.cell)), with_other_order(p, of_input));
  if (!of_state.defined()) return bias;
  if (p.cell != Cell::Gru) {
    add_into(bias, of_state);
    return bias;
  }
  add_into(gates(p, bias, 0, 2), gates(p, with_other_order(p, of_state), 0, 2));
  copy(gates(p, bias, 3), gates(p, of_state, 2));
  return bias;
}

int64_t floats_in(const Layout& layout) { return static_cast<int64_t>(layout.bytes() / sizeof(float)); }

}  // namespace

std::shared_ptr<const KernelWeights> kernel_weights(const Problem& p, const Arrays& in, const Layouts& layouts,
                                                    bool holds_cell) {
  cache::Signature key(p.cell, holds_cell);
  for (const LayoutPtr& layout : layouts) {
    if (layout) key.add(*layout);
  }
  return derived::get_if(
      !p.for_backward, {in[kWeightHh], in[kWeightIh], in[kWeightHr], in[kBiasIh], in[kBiasHh]}, key, [&] {
        KernelWeights weights{.layouts = layouts, .bias = joint_bias(p, in[kBiasIh], in[kBiasHh])};
        weights.is_in_range = all_finite(weights.bias, kLargestValue);
        for (size_t i = 0; i < kMatrices.size(); ++i) {
          if (!layouts[i]) continue;
          Array matrix = to_contiguous(with_other_order(p, in[kMatrices[i]]));
          weights.is_in_range = weights.is_in_range && all_finite(matrix, kLargestValue);
          if (holds_cell && kMatrices[i] == kWeightIh) matrix = with_holding_column(p, matrix);
          weights.matrices[i] = layouts[i]->is_plain() && p.for_backward ? matrix : repacked(matrix, *layouts[i]);
        }
        return weights;
      });
}

KernelWeights zero_gradients(const Problem& p, const Layouts& layouts) {
  KernelWeights sums{.layouts = layouts, .bias = zero_bias(p)};
  for (size_t i = 0; i < layouts.size(); ++i) {
    if (layouts[i]) sums.matrices[i] = filled({floats_in(*layouts[i])}, 0);
  }
  return sums;
}

void read_gradients(const Problem& p, const Arrays& inputs, const KernelWeights& sums, Arrays& gradients) {
  for (size_t i = 0; i < kMatrices.size(); ++i) {
    if (!sums.layouts[i]) continue;
    const Layout& plain = *sums.layouts[i]->plain();
    const Shape& shape = inputs[kMatrices[i]].shape;
    const Array matrix = Array::empty({shape[0], floats_in(plain) / shape[0]});
    reorder(*sums.layouts[i], sums.matrices[i].read_bytes(), plain, matrix.write_bytes());
    gradients[kMatrices[i]] = with_other_order(p, matrix.slice(1, 0, shape[1]));
  }
  gradients[kBiasIh] = with_other_order(p, gates(p, sums.bias, 0, gates_of(p.cell)));
  gradients[kBiasHh] = clone(gradients[kBiasIh]);
  if (p.cell == Cell::Gru) copy(gates(p, gradients[kBiasHh], 2), gates(p, sums.bias, 3));
}

}  // namespace kiln::recurrent
