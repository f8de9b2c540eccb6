#include "recurrent/cells.h"

#include "simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "recurrent/cells.cpp"
#include <hwy/foreach_target.h>

#include "elementwise/functions-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kiln::HWY_NAMESPACE {

using recurrent::Cell;
using recurrent::CellRow;

HWY_INLINE Vector through_logistic(Vector gradient, Vector y) {
  return hn::Mul(gradient, hn::Mul(y, hn::Sub(splat(1), y)));
}
HWY_INLINE Vector through_tanh(Vector gradient, Vector y) { return hn::Mul(gradient, hn::NegMulAdd(y, y, splat(1))); }

/// Calls `body(load, store)` for each vector of the state. Both take an array and the number of a gate.
template <class Body>
HWY_INLINE void for_each_unit(int64_t hidden, const Body& body) {
  for_each_vector(hidden, [&](auto lanes, int64_t i) HWY_ATTR {
    body([=](const float* from, int gate) HWY_ATTR { return lanes.load(from + (gate * hidden) + i); },
         [=](Vector value, float* to, int gate) HWY_ATTR { lanes.store(value, to + (gate * hidden) + i); });
  });
}

// The gates that can be worked out side by side have a loop of their own, and what waits for them another.
HWY_FLATTEN void run_cell(const CellRow& given, float* y) {
  const CellRow row{given.cell, given.hidden, given.gates, given.from_state, given.before, given.memory};
  float* gates = row.gates;
  if (row.cell == Cell::Lstm) {
    for_each_unit(row.hidden, [=](auto load, auto store) HWY_ATTR {
      const Vector input = logistic(load(gates, 0));
      const Vector forget = logistic(load(gates, 1));
      const Vector candidate = full_tanh(load(gates, 2));
      store(hn::MulAdd(forget, load(row.before, 0), hn::Mul(input, candidate)), row.memory, 0);
      store(input, gates, 0);
      store(forget, gates, 1);
      store(candidate, gates, 2);
    });
    for_each_unit(row.hidden, [=](auto load, auto store) HWY_ATTR {
      const Vector output = logistic(load(gates, 3));
      store(hn::Mul(output, full_tanh(load(row.memory, 0))), y, 0);
      store(output, gates, 3);
    });
  } else if (row.cell == Cell::Gru) {
    for_each_unit(row.hidden, [=](auto load, auto store) HWY_ATTR {
      const Vector reset = logistic(hn::Add(load(gates, 0), load(row.from_state, 0)));
      const Vector update = logistic(hn::Add(load(gates, 1), load(row.from_state, 1)));
      store(reset, gates, 0);
      store(update, gates, 1);
    });
    for_each_unit(row.hidden, [=](auto load, auto store) HWY_ATTR {
      const Vector recalled = load(row.from_state, 2);
      const Vector candidate = full_tanh(hn::MulAdd(load(gates, 0), recalled, load(gates, 2)));
      store(hn::MulAdd(hn::Sub(load(row.before, 0), candidate), load(gates, 1), candidate), y, 0);
      store(candidate, gates, 2);
      store(recalled, row.memory, 0);
    });
  } else {
    for_each_unit(row.hidden, [=](auto load, auto store) HWY_ATTR {
      const Vector x = load(gates, 0);
      const Vector value = row.cell == Cell::Tanh ? full_tanh(x) : hn::IfThenZeroElse(hn::Le(x, splat(0)), x);
      store(value, gates, 0);
      store(value, y, 0);
    });
  }
}

HWY_FLATTEN void differentiate_cell(const CellRow& given, const float* dy, float* dh, float* dc) {
  const CellRow row{given.cell, given.hidden, given.gates, given.from_state, given.before, given.memory};
  float* gates = row.gates;
  for_each_unit(row.hidden, [=](auto load, auto store) HWY_ATTR {
    const Vector upstream = hn::Add(load(dy, 0), load(dh, 0));
    const Vector first = load(gates, 0);
    if (row.cell == Cell::Lstm) {
      const Vector forget = load(gates, 1);
      const Vector candidate = load(gates, 2);
      const Vector output = load(gates, 3);
      const Vector squashed = full_tanh(load(row.memory, 0));
      const Vector of_cell = hn::Add(load(dc, 0), through_tanh(hn::Mul(upstream, output), squashed));
      store(through_logistic(hn::Mul(of_cell, candidate), first), gates, 0);
      store(through_logistic(hn::Mul(of_cell, load(row.before, 0)), forget), gates, 1);
      store(through_tanh(hn::Mul(of_cell, first), candidate), gates, 2);
      store(through_logistic(hn::Mul(upstream, squashed), output), gates, 3);
      store(hn::Mul(of_cell, forget), dc, 0);
    } else if (row.cell == Cell::Gru) {
      const Vector update = load(gates, 1);
      const Vector candidate = load(gates, 2);
      const Vector of_candidate = through_tanh(hn::Mul(upstream, hn::Sub(splat(1), update)), candidate);
      const Vector of_reset = through_logistic(hn::Mul(of_candidate, load(row.memory, 0)), first);
      const Vector of_update = through_logistic(hn::Mul(upstream, hn::Sub(load(row.before, 0), candidate)), update);
      for (float* to : {gates, row.from_state}) {
        store(of_reset, to, 0);
        store(of_update, to, 1);
      }
      store(of_candidate, gates, 2);
      store(hn::Mul(of_candidate, first), row.from_state, 2);
      store(hn::Mul(upstream, update), dh, 0);
    } else {
      store(row.cell == Cell::Tanh ? through_tanh(upstream, first)
                                   : hn::IfThenZeroElse(hn::Le(first, splat(0)), upstream),
            gates, 0);
    }
  });
}

}  // namespace kiln::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kiln {

HWY_EXPORT(run_cell);
HWY_EXPORT(differentiate_cell);

void recurrent::cell_forward(const CellRow& row, float* y) { KILN_SIMD(run_cell)(row, y); }

void recurrent::cell_backward(const CellRow& row, const float* dy, float* dh, float* dc) {
  KILN_SIMD(differentiate_cell)(row, dy, dh, dc);
}

}  // namespace kiln
#endif
