#include <algorithm>

#include "array_math.h"
#include "kernels/scan.h"
#include "recurrent/packing.h"
#include "recurrent/primitives.h"

namespace kiln::recurrent {
namespace {

using Arguments = std::vector<Primitive::Argument>;

/// What both passes work out from the inputs.
class Layer {
 public:
  Layer(const Problem& problem, const Arrays& inputs, std::shared_ptr<const Kernel> (*kernel_for)(const Sizes&))
      : p(problem),
        packing(p.steps, p.batch, inputs[kLengths], p.reverse),
        holds_cell(p.cell == Cell::Lstm && packing.has_padding()),
        dtype(p.narrows ? DType::BFloat16 : DType::Float32),
        x(to_dtype(packing.pack(inputs[kInput], holds_cell), dtype)),
        inputs_(inputs) {
    for (const Piece& piece : packing.pieces()) {
      kernels.push_back(kernel_for({p.cell, piece.steps, piece.batch, x.shape[1], p.hidden, p.outputs,
                                    inputs[kWeightHr].defined(), p.for_backward, dtype}));
      workspace_starts.push_back(workspace_starts.back() + kernels.back()->workspace_bytes);
    }
  }

  int64_t pieces() const { return std::ssize(kernels); }

  /// Most often all pieces take the same.
  const KernelWeights& weights_for(int64_t piece) {
    const Layouts& wanted = kernels[piece]->weights;
    const auto same = [](const LayoutPtr& a, const LayoutPtr& b) { return a == b || *a == *b; };
    if (!weights_ || !std::ranges::equal(weights_->layouts, wanted, same)) {
      weights_ = kernel_weights(p, inputs_, wanted, holds_cell);
    }
    return *weights_;
  }

  /// The arguments of a piece's forward primitive, which the backward one takes too.
  Arguments arguments(int64_t piece, const Array& y, const Pass& pass) {
    const KernelWeights& weights = weights_for(piece);
    const auto state = [](const Array& states, int64_t index) {
      return states.defined() ? states.select(0, index).read_bytes() : nullptr;
    };
    return {{DNNL_ARG_SRC_LAYER, rows_of(piece, x)},
            {DNNL_ARG_SRC_ITER, state(pass.states, piece)},
            {DNNL_ARG_SRC_ITER_C, state(pass.cell_states, piece)},
            {DNNL_ARG_WEIGHTS_LAYER, weights.matrices[0].read_bytes()},
            {DNNL_ARG_WEIGHTS_ITER, weights.matrices[1].read_bytes()},
            {DNNL_ARG_WEIGHTS_PROJECTION, weights.matrices[2].read_bytes()},
            {DNNL_ARG_BIAS, weights.bias.read_bytes()},
            {DNNL_ARG_DST_LAYER, rows_of(piece, y)},
            {DNNL_ARG_DST_ITER, state(pass.states, piece + 1)},
            {DNNL_ARG_DST_ITER_C, state(pass.cell_states, piece + 1)},
            {DNNL_ARG_WORKSPACE, p.for_backward ? pass.workspace.write_bytes() + workspace_starts[piece] : nullptr}};
  }

  const void* rows_of(int64_t piece, const Array& packed) const {
    return packed.select(0, packing.pieces()[piece].first_row).read_bytes();
  }

  const Problem& p;
  Packing packing;
  bool holds_cell;
  DType dtype;
  Array x;
  std::vector<std::shared_ptr<const Kernel>> kernels;
  std::vector<int64_t> workspace_starts{0};

 private:
  const Arrays& inputs_;
  std::shared_ptr<const KernelWeights> weights_;
};

Pass forward(const Problem& p, const Arrays& inputs) {
  Layer layer(p, inputs, forward_kernel);
  const Packing& packing = layer.packing;
  bool is_in_range = all_finite(layer.x, kLargestValue) && layer.weights_for(0).is_in_range;
  const auto starting_from = [&](const Array& first) {
    Array states = Array::empty(join({layer.pieces() + 1}, first.shape));
    packing.sort(first, states.select(0, 0));
    is_in_range = is_in_range && all_finite(states.select(0, 0), kLargestValue);
    return states;
  };
  Pass pass{Array::empty({p.result_size()}), to_dtype(starting_from(inputs[kState]), layer.dtype)};
  if (p.cell == Cell::Lstm) pass.cell_states = starting_from(inputs[kCellState]);
  if (!is_in_range) return {};
  if (p.for_backward) pass.workspace = Array::empty({layer.workspace_starts.back()}, DType::UInt8);

  const Shape rows{packing.rows(), p.outputs};
  const Array y = packing.is_identity() ? part_of(pass.result, 0, rows) : Array::empty(rows);
  const Array written = p.narrows ? Array::like(y, layer.dtype) : y;
  for (int64_t i = 0; i < layer.pieces(); ++i) layer.kernels[i]->primitive.run(layer.arguments(i, written, pass));
  if (p.narrows) copy(y, written);
  // Only this cell's state can grow without bound.
  if (p.cell == Cell::Relu && !all_finite(y, kLargestValue)) return {};

  if (!packing.is_identity()) packing.unpack(y, outputs_in(p, pass.result));
  packing.unsort(y, state_in(p, pass.result), [&](int64_t rank) { return packing.last_row(rank); });
  if (p.cell == Cell::Lstm) {
    packing.unsort(pass.cell_states, cell_state_in(p, pass.result), [&](int64_t rank) {
      const auto& pieces = packing.pieces();
      const int64_t lasted = std::ranges::lower_bound(pieces, rank, std::greater(), &Piece::batch) - pieces.begin();
      return (lasted * p.batch) + rank;
    });
  }
  return pass;
}

Arrays backward(const Problem& p, const Arrays& inputs, const Pass& pass, const Array& gradient) {
  Layer layer(p, inputs, backward_kernel);
  const Packing& packing = layer.packing;
  // Padding has no gradient, so its outputs may be zeros this time.
  const Array y = to_dtype(packing.pack(outputs_in(p, pass.result)), layer.dtype);
  const Array dy = packing.pack(outputs_in(p, gradient));

  // The gradients of the states after the piece at hand, and before it. A sequence that ends later has no part in it.
  const std::array dh{Array::empty({p.batch, p.outputs}), Array::empty({p.batch, p.outputs})};
  std::array<Array, 2> dc;
  packing.sort(state_in(p, gradient), dh[0]);
  if (packing.has_padding()) {
    for (int64_t rank = 0; rank < p.batch; ++rank)
      add_into(dy.select(0, packing.last_row(rank)), dh[0].select(0, rank));
    fill(dh[0], 0);
  }
  if (p.cell == Cell::Lstm) {
    dc = {Array::empty({p.batch, p.hidden}), Array::empty({p.batch, p.hidden})};
    packing.sort(cell_state_in(p, gradient), dc[0]);
  }

  const Array dx = Array::empty(layer.x.shape);
  const KernelWeights sums = zero_gradients(p, layer.kernels[0]->gradients);
  // oneDNN adds the bias's terms one by one, which would drift over a long sequence.
  const Array bias_part = Array::like(sums.bias);
  for (int64_t i = layer.pieces() - 1; i >= 0; --i) {
    fill(bias_part, 0);
    Arguments arguments = layer.arguments(i, y, pass);
    arguments.insert(arguments.end(), {{DNNL_ARG_DIFF_DST_LAYER, layer.rows_of(i, dy)},
                                       {DNNL_ARG_DIFF_DST_ITER, dh[0].read_bytes()},
                                       {DNNL_ARG_DIFF_DST_ITER_C, dc[0].read_bytes()},
                                       {DNNL_ARG_DIFF_SRC_LAYER, layer.rows_of(i, dx)},
                                       {DNNL_ARG_DIFF_SRC_ITER, dh[1].write_bytes()},
                                       {DNNL_ARG_DIFF_SRC_ITER_C, dc[1].write_bytes()},
                                       {DNNL_ARG_DIFF_WEIGHTS_LAYER, sums.matrices[0].write_bytes()},
                                       {DNNL_ARG_DIFF_WEIGHTS_ITER, sums.matrices[1].write_bytes()},
                                       {DNNL_ARG_DIFF_WEIGHTS_PROJECTION, sums.matrices[2].write_bytes()},
                                       {DNNL_ARG_DIFF_BIAS, bias_part.write_bytes()}});
    layer.kernels[i]->primitive.run(arguments);
    add_into(sums.bias, bias_part);
    const int64_t batch = packing.pieces()[i].batch;
    copy(dh[0].slice(0, 0, batch), dh[1].slice(0, 0, batch));
    if (p.cell == Cell::Lstm) copy(dc[0].slice(0, 0, batch), dc[1].slice(0, 0, batch));
  }

  Arrays gradients;
  const Shape& shape = inputs[kInput].shape;
  gradients[kInput] = packing.is_identity() ? dx.reshape(shape) : Array::empty(shape);
  if (!packing.is_identity()) packing.unpack(dx, gradients[kInput]);
  packing.unsort(dh[0], gradients[kState] = dh[1], std::identity());
  if (p.cell == Cell::Lstm) packing.unsort(dc[0], gradients[kCellState] = dc[1], std::identity());
  read_gradients(p, inputs, sums, gradients);
  return gradients;
}

}  // namespace

const Kernels kOneDnn{forward, backward};

}  // namespace kiln::recurrent
