// All that does not depend on the state is a dense layer over all steps at once, forward and backward.

#include <algorithm>

#include "array_math.h"
#include "derived.h"
#include "elementwise/program.h"
#include "kernels/panels.h"
#include "linear/product.h"
#include "parallel.h"
#include "profile.h"
#include "recurrent/cells.h"
#include "recurrent/kernels.h"
#include "recurrent/packing.h"

namespace kiln::recurrent {
namespace {

/// The sequences that one thread follows through all steps, or all of them where the threads share each step.
struct Share {
  int64_t first;
  int64_t end;
  bool is_alone;

  int64_t count(const Piece& piece) const { return std::max<int64_t>(std::min(end, piece.batch) - first, 0); }
};

bool has_cached_weights(const Problem& p) { return gates_of(p.cell) * p.hidden * p.hidden <= 196608; }

struct Rows {
  const float* data;
  int64_t width;
};

/// What both passes work out from the inputs.
struct Loop {
  Loop(const Problem& problem, const Arrays& inputs)
      : p(problem),
        packing(p.steps, p.batch, inputs[kLengths], p.reverse, /*is_exact=*/true),
        x(packing.pack(inputs[kInput])) {}

  /// The layer from such an input to the gates.
  product::Layer dense(const Shape& input) const {
    const auto route =
        p.for_backward ? product::route_for(input[0], input[1], width, p.narrows) : product::Route::Library;
    return {name_of(p.cell), route, input, {input[0], width}, !p.for_backward, p.narrows};
  }

  /// Threads that have sequences of their own never wait for each other, but each reads all the weights at each step.
  void run(const char* direction, int64_t its_rows, FunctionRef<void(const Share&)> body) const {
    const double flops = 2.0 * static_cast<double>(its_rows) * static_cast<double>(width * p.hidden);
    const profile::Span span({name_of(p.cell), direction, p.narrows ? "kiln:steps bf16" : "kiln:steps"}, x.shape,
                             flops);
    const int64_t parts = Partition(p.batch, flops < 32 * kGrain ? p.batch : 2).parts();
    if (!has_cached_weights(p)) return body({0, p.batch, false});
    // The longest sequences come first, so an even share of the rows has fewer of those.
    std::vector<int64_t> rows_before(p.batch + 1);
    for (int64_t rank = 0, steps = std::ssize(packing.pieces()); rank < p.batch; ++rank) {
      while (packing.pieces()[steps - 1].batch <= rank) --steps;
      rows_before[rank + 1] = rows_before[rank] + steps;
    }
    const auto start_of = [&](int64_t part) {
      return std::ranges::lower_bound(rows_before, rows * part / parts) - rows_before.begin();
    };
    parallel_for(parts, 1, [&](int64_t part, int64_t /*end*/) {
      const SerialScope serial;
      body({start_of(part), start_of(part + 1), true});
    });
  }

  /// Multiplies the rows that a share has in `a` by the weights, into its rows of `c`. Meanwhile it fetches its part of
  /// each of `next`, which are the rows of the step that comes next.
  void multiply(const gemm::Panels& weights, const Share& share, int64_t count, const float* a, int64_t depth, float* c,
                bool accumulate, const float* bias, std::initializer_list<Rows> next) const {
    const int64_t columns = weights.columns();
    const int64_t unit = 2 * gemm::panel_width();
    const int64_t grain = ceil_div(8 * kGrain, std::max<int64_t>(count, 4) * depth * unit);
    parallel_for(count == 0 ? 0 : ceil_div(columns, unit), grain, [&](int64_t begin, int64_t end) {
      Lookahead ahead = gemm::lookahead(count * depth * columns);
      for (const auto& [data, size] : next) {
        if (share.is_alone) ahead.add(data, share.first * size, count * size);
      }
      gemm::Multiplier multiplier(p.narrows);
      weights.multiply(multiplier, a + (share.first * depth),
                       {.rows = count,
                        .c = c + (share.first * columns),
                        .c_rows = {columns},
                        .accumulate = accumulate,
                        .lookahead = &ahead,
                        .bias = bias},
                       begin * unit, std::min(end * unit, columns));
    });
  }

  void for_each_rank(const Share& share, int64_t count, FunctionRef<void(int64_t)> body) const {
    parallel_for(count, ceil_div(kGrain / 4, width), [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) body(share.first + i);
    });
  }

  /// Where the states before a step are, in arrays that hold the first ones and then those after each step.
  int64_t row_before(int64_t step) const { return step == 0 ? 0 : p.batch + packing.pieces()[step - 1].first_row; }

  const Problem& p;
  Packing packing;
  Array x;
  int64_t rows = packing.rows();
  int64_t width = gates_of(p.cell) * p.hidden;
  bool is_gru = p.cell == Cell::Gru;
};

Array input_bias(const Loop& loop, const Arrays& inputs) {
  if (loop.is_gru || !inputs[kBiasHh].defined()) return to_contiguous(inputs[kBiasIh]);
  Array sum = clone(to_contiguous(inputs[kBiasHh]));
  if (inputs[kBiasIh].defined()) add_into(sum, inputs[kBiasIh]);
  return sum;
}

/// For backward, `states` has the state before each row, and `cell_states` the first cell states and then each row's
/// memory. Inference writes over one row of each for a sequence, and works out the inputs' gates a stretch at a time.
Pass forward(const Problem& p, const Arrays& inputs) {
  const Loop loop(p, inputs);
  const Packing& packing = loop.packing;
  const int64_t hidden = p.hidden;
  const bool keeps = p.for_backward;
  const bool has_memory = gates_of(p.cell) > 1;
  const Array input_weights = keeps ? to_contiguous(inputs[kWeightIh]) : inputs[kWeightIh];
  const Array offsets = input_bias(loop, inputs);
  const auto weights = derived::get_if(!keeps, {inputs[kWeightHh]}, cache::Signature(p.narrows), [&] {
    return gemm::Panels(to_contiguous(inputs[kWeightHh]).transpose(0, 1), p.narrows);
  });
  Pass pass{Array::empty({p.result_size()}), Array::empty({keeps ? loop.rows : p.batch, hidden}),
            Array::empty({has_memory ? p.batch + (keeps ? loop.rows : 0) : 0, hidden})};
  packing.sort(inputs[kState], pass.states);
  if (p.cell == Cell::Lstm) packing.sort(inputs[kCellState], pass.cell_states);
  const Shape of_outputs{loop.rows, hidden};
  const Array outputs = packing.is_identity() ? part_of(pass.result, 0, of_outputs) : Array::empty(of_outputs);
  const Array state_bias = loop.is_gru ? to_contiguous(inputs[kBiasHh]) : Array();
  const Buffer recalled = Buffer::floats(loop.is_gru ? p.batch * loop.width : 0);

  const auto* bias = state_bias.read<float>();
  auto* states = pass.states.write<float>();
  auto* memory = pass.cell_states.write<float>();
  auto* y = outputs.write<float>();
  const auto& steps = packing.pieces();
  const auto at = [&](float* all, int64_t row) { return keeps ? all + (row * hidden) : all; };
  const auto step = [&](const Share& share, int64_t t, float* gates) {
    const int64_t first = steps[t].first_row;
    const int64_t next = first + steps[t].batch;
    const int64_t count = share.count(steps[t]);
    loop.multiply(*weights, share, count, at(states, first), hidden, loop.is_gru ? recalled.data<float>() : gates,
                  !loop.is_gru, bias,
                  {{gates + (steps[t].batch * loop.width), loop.width},
                   {y + (first * hidden), hidden},
                   {has_memory ? at(memory, p.batch + first) : nullptr, hidden},
                   {at(states, next), hidden}});
    loop.for_each_rank(share, count, [&](int64_t rank) {
      CellRow cell{p.cell, hidden, gates + (rank * loop.width)};
      if (loop.is_gru) cell.from_state = recalled.data<float>() + (rank * loop.width);
      if (has_memory) {
        cell.before = (loop.is_gru ? at(states, first) : at(memory, loop.row_before(t))) + (rank * hidden);
        cell.memory = at(memory, p.batch + first) + (rank * hidden);
      }
      float* output = y + ((first + rank) * hidden);
      cell_forward(cell, output);
      if (t + 1 < std::ssize(steps) && rank < steps[t + 1].batch)
        std::copy_n(output, hidden, at(states, next) + (rank * hidden));
    });
  };
  constexpr int64_t kRowsOfAStretch = 512;
  const int64_t stretch = keeps ? p.steps : ceil_div(kRowsOfAStretch, p.batch);
  for (int64_t begin = 0; begin < std::ssize(steps); begin += stretch) {
    const int64_t end = std::min(begin + stretch, std::ssize(steps));
    const int64_t first = steps[begin].first_row;
    const Array x = loop.x.slice(0, first, steps[end - 1].first_row + steps[end - 1].batch - first);
    pass.workspace =
        product::forward(loop.dense(x.shape), x, input_weights, offsets, {}).reshape({x.shape[0] * loop.width});
    auto* gates = pass.workspace.write<float>();
    loop.run("forward", x.shape[0], [&](const Share& share) {
      for (int64_t t = begin; t < end; ++t) step(share, t, gates + ((steps[t].first_row - first) * loop.width));
    });
  }

  if (!packing.is_identity()) packing.unpack(outputs, outputs_in(p, pass.result));
  packing.unsort(outputs, state_in(p, pass.result), [&](int64_t rank) { return packing.last_row(rank); });
  if (p.cell == Cell::Lstm)
    packing.unsort(pass.cell_states, cell_state_in(p, pass.result),
                   [&](int64_t rank) { return keeps ? p.batch + packing.last_row(rank) : rank; });
  return pass;
}

Arrays backward(const Problem& p, const Arrays& inputs, const Pass& pass, const Array& gradient) {
  const Loop loop(p, inputs);
  const Packing& packing = loop.packing;
  const int64_t hidden = p.hidden;
  const gemm::Panels weights(to_contiguous(inputs[kWeightHh]), p.narrows);
  const Array upstream = packing.pack(outputs_in(p, gradient));
  const Array of_inputs = pass.workspace.reshape({loop.rows, loop.width});
  const Array of_states = loop.is_gru ? Array::like(of_inputs) : of_inputs;
  const std::array carried{Array::empty({p.batch, hidden}), Array::empty({p.batch, hidden})};
  packing.sort(state_in(p, gradient), carried[0]);
  if (p.cell == Cell::Lstm) packing.sort(cell_state_in(p, gradient), carried[1]);

  const auto* dy = upstream.read<float>();
  const auto* states = pass.states.read<float>();
  const auto* memory = pass.cell_states.read<float>();
  auto* gates = of_inputs.write<float>();
  auto* recalled = of_states.write<float>();
  auto* dh = carried[0].write<float>();
  auto* dc = carried[1].write<float>();
  const auto& steps = packing.pieces();
  loop.run("backward", loop.rows, [&](const Share& share) {
    for (int64_t t = std::ssize(steps) - 1; t >= 0; --t) {
      const int64_t first = steps[t].first_row;
      const int64_t count = share.count(steps[t]);
      loop.for_each_rank(share, count, [&](int64_t rank) {
        const int64_t row = first + rank;
        CellRow cell{p.cell, hidden, gates + (row * loop.width), recalled + (row * loop.width)};
        if (gates_of(p.cell) > 1) {
          cell.before = loop.is_gru ? states + (row * hidden) : memory + ((loop.row_before(t) + rank) * hidden);
          cell.memory = const_cast<float*>(memory) + ((p.batch + row) * hidden);
        }
        cell_backward(cell, dy + (row * hidden), dh + (rank * hidden), dc + (rank * hidden));
      });
      const int64_t earlier = steps[std::max<int64_t>(t - 1, 0)].first_row;
      loop.multiply(weights, share, count, recalled + (first * loop.width), loop.width, dh, loop.is_gru, nullptr,
                    {{gates + (earlier * loop.width), loop.width},
                     {dy + (earlier * hidden), hidden},
                     {gates_of(p.cell) > 1 ? memory + (earlier * hidden) : nullptr, hidden},
                     {loop.is_gru ? recalled + (earlier * loop.width) : nullptr, loop.width}});
    }
  });

  Arrays gradients;
  packing.unsort(carried[0], gradients[kState] = Array::like(carried[0]), std::identity());
  if (p.cell == Cell::Lstm)
    packing.unsort(carried[1], gradients[kCellState] = Array::like(carried[1]), std::identity());
  const bool has_bias = inputs[kBiasIh].defined() || inputs[kBiasHh].defined();
  const product::Gradients from_input =
      product::backward(loop.dense(loop.x.shape),
                        {loop.x, p.needs_input ? to_contiguous(inputs[kWeightIh]) : Array(), has_bias}, of_inputs);
  const product::Gradients from_state =
      product::backward(loop.dense(pass.states.shape), {pass.states, {}, has_bias && loop.is_gru}, of_states);
  gradients[kWeightIh] = from_input.weight;
  gradients[kWeightHh] = from_state.weight;
  gradients[kBiasIh] = from_input.bias;
  gradients[kBiasHh] = loop.is_gru ? from_state.bias : from_input.bias;
  if (!p.needs_input) return gradients;
  const Shape& shape = inputs[kInput].shape;
  gradients[kInput] = packing.is_identity() ? from_input.input.reshape(shape) : Array::empty(shape);
  if (!packing.is_identity()) packing.unpack(from_input.input, gradients[kInput]);
  return gradients;
}

}  // namespace

const Kernels kSteps{forward, backward};

bool steps_win(const Problem& p) {
  // With more, the time goes to large products, which oneDNN does as well.
  constexpr int64_t kFewSequences = 32;
  return has_cached_weights(p) || p.batch < kFewSequences;
}

}  // namespace kiln::recurrent
