// The reductions that choose one of their values.

#include <kiln/ops/arithmetic.h>
#include <kiln/ops/reduction.h>

#include "array_math.h"
#include "dispatch.h"
#include "elementwise/reduce.h"
#include "indexing/ranks.h"
#include "math/plan.h"
#include "operator.h"

namespace kiln {
namespace {

using elementwise::Op;

void require_elements(const Plan& plan) {
  require(plan.count > 0, "{}: there are no elements to choose from in the reduced dimensions of shape {}", plan.op,
          plan.before);
}

Array extremes(const Plan& plan, const Array& x, Op op) {
  require_elements(plan);
  return elementwise::reduce(op, x.dtype, plan.kept, x);
}

/// The extremes or, where a second input gives them, those values. The elements that equal one share its gradient.
struct Chosen final : autograd::Operator {
  Chosen(const Plan& its_plan, Op which, bool nan_ties)
      : Operator(its_plan.op), plan(its_plan), op(which), ties_nan(nan_ties) {}

  Array forward(autograd::Forward& call) override {
    Array y = (call.input_count() > 1 ? call.take(1) : extremes(plan, call.input(0), op)).reshape(plan.after);
    call.save_input(0, call.input(0));
    call.save_result(0, y);
    return y;
  }

  void vjp(autograd::Backward& pass) const override {
    const Tensor x = wrap(pass.input(0));
    Tensor chosen = x == wrap(pass.result().reshape(plan.kept));
    if (ties_nan) chosen |= isnan(x);
    const Tensor ties = wrap(elementwise::reduce(Op::Add, DType::Int64, plan.kept, array_of(name, chosen)));
    pass.set(0, pass.tracked_grad().reshape(plan.kept) / ties * chosen);
  }

  onnx::Value to_onnx(onnx::Call& c) const override {
    if (c.input(1).defined()) return c.reshape(c.input(1), plan.after);
    if (is_floating_point(c.input(0).dtype))
      return plan.to_onnx(c, op == Op::Max ? "ReduceMax" : "ReduceMin", c.input(0));
    // In ONNX Runtime those get integers wrong that need more than 32 bits.
    onnx::Value x = c.promoted(c.input(0));
    for (const int64_t axis : plan.reduced) {
      const onnx::Value places = c.node(op == Op::Max ? "ArgMax" : "ArgMin", {x}, {{"axis", axis}}, DType::Int64);
      x = c.node("GatherElements", {x, places}, {{"axis", axis}});
    }
    return c.reshape(x, plan.after);
  }

  Plan plan;
  Op op;
  bool ties_nan;
};

/// For each line of `x` along `axis`, the first place that holds its `wanted` value, which may be NaN. There must be
/// one.
template <class T>
Array first_places(const Array& x, int64_t axis, const Array& wanted) {
  Array places = Array::like(wanted, DType::Int64);
  const Array fronts = x.slice(axis, 0, 1);
  const T* in = x.read<T>();
  const T* values = wanted.read<T>();
  auto* out = places.write<int64_t>();
  const int64_t count = x.shape[axis];
  const int64_t stride = x.strides[axis];
  const auto search = [&](const Run& run) {
    for (int64_t j = 0; j < run.length; ++j) {
      const T* line = in + run.start[1] + (j * run.step[1]);
      const T value = values[run.start[0] + (j * run.step[0])];
      int64_t place = 0;
      if (std::isnan(value)) {
        while (!std::isnan(line[place * stride])) ++place;
      } else {
        while (line[place * stride] != value) ++place;
      }
      out[run.start[0] + (j * run.step[0])] = place;
    }
  };
  for_each_run(std::array<const Array*, 2>{&places, &fronts}, search, count);
  return places;
}

Tensor extreme_index(const char* op, const Tensor& input, std::optional<int64_t> dim, const ReduceOptions& options,
                     Op which) {
  Plan plan(op, input, dim ? Shape{*dim} : Shape(), options);
  Array x = widened(array_of(op, input));
  const bool is_flat = !dim || x.rank() == 0;
  const int64_t axis = is_flat ? 0 : wrap_axis(op, *dim, x.rank());
  if (is_flat) {
    x = x.reshape({x.numel()});
    plan.kept = {1};
  }
  const Array wanted = extremes(plan, x, which);
  const Array places = dispatch(x.dtype, [&]<class T> { return first_places<T>(x, axis, wanted); });
  return onnx::noted(op, {&input}, wrap(places.reshape(plan.after)), [&](onnx::Call& c) {
    const onnx::Value lines = c.promoted(is_flat ? c.reshape(c.input(0), x.shape) : c.input(0));
    return c.reshape(c.node(which == Op::Max ? "ArgMax" : "ArgMin", {lines}, {{"axis", axis}}, DType::Int64),
                     plan.after);
  });
}

/// `indices` has kept the dimension.
ValuesAndIndices at_indices(const Tensor& input, int64_t dim, const Tensor& indices, const Plan& plan) {
  return {gather(input, dim, indices).reshape(plan.after), indices.reshape(plan.after)};
}

ValuesAndIndices extreme_along(const char* op, const Tensor& input, int64_t dim, const ReduceOptions& options,
                               Op which) {
  return at_indices(input, dim, extreme_index(op, input, dim, {.keepdim = true}, which),
                    Plan(op, input, {dim}, options));
}

}  // namespace

Tensor amax(const Tensor& input, const IntOrList& dim, const ReduceOptions& options) {
  return call(Chosen(Plan("amax", input, dim, options), Op::Max, false), input);
}

Tensor amin(const Tensor& input, const IntOrList& dim, const ReduceOptions& options) {
  return call(Chosen(Plan("amin", input, dim, options), Op::Min, false), input);
}

Tensor argmax(const Tensor& input, std::optional<int64_t> dim, const ReduceOptions& options) {
  return extreme_index("argmax", input, dim, options, Op::Max);
}

Tensor argmin(const Tensor& input, std::optional<int64_t> dim, const ReduceOptions& options) {
  return extreme_index("argmin", input, dim, options, Op::Min);
}

Tensor max(const Tensor& input) { return call(Chosen(Plan("max", input, {}, false), Op::Max, true), input); }
Tensor min(const Tensor& input) { return call(Chosen(Plan("min", input, {}, false), Op::Min, true), input); }
Tensor max(const Tensor& input, const Tensor& other) { return maximum(input, other); }
Tensor min(const Tensor& input, const Tensor& other) { return minimum(input, other); }

ValuesAndIndices max(const Tensor& input, detail::Dim dim, const ReduceOptions& options) {
  return extreme_along("max", input, dim.value, options, Op::Max);
}

ValuesAndIndices min(const Tensor& input, detail::Dim dim, const ReduceOptions& options) {
  return extreme_along("min", input, dim.value, options, Op::Min);
}

ValuesAndIndices median(const Tensor& input, detail::Dim dim, const ReduceOptions& options) {
  const Plan plan("median", input, {dim.value}, options);
  require_elements(plan);
  const Tensor has_nan = isnan(amax(input.detach(), dim.value, {.keepdim = true}));
  const int64_t middle = (plan.count - 1) / 2;
  Tensor indices = ranked(plan.op, input, dim.value, {.first = middle, .end = middle + 1});
  if (onnx::is_tracing() || any(has_nan).item<bool>())
    indices = where(has_nan, argmax(input, dim.value, {.keepdim = true}), indices);
  return at_indices(input, dim.value, indices, plan);
}

Tensor median(const Tensor& input) {
  const Plan plan("median", input, {}, false);
  if (plan.count == 0 && is_floating_point(input.dtype())) return mean(input);
  require_elements(plan);
  return call(Chosen(plan, Op::Max, true), input, median(input.detach().flatten(), 0).values);
}

}  // namespace kiln
