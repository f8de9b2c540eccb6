#include "indexing/places.h"

#include <kiln/ops/creation.h>
#include <kiln/ops/indexing.h>
#include <kiln/ops/reduction.h>
#include <kiln/settings.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "array_math.h"
#include "dispatch.h"
#include "elementwise/loops.h"
#include "elementwise/program.h"
#include "indexing/picks.h"
#include "indexing/sparse_rows.h"
#include "kernels/arguments.h"
#include "operator.h"

namespace kiln {
namespace {

using autograd::Backward;
using autograd::Forward;
using elementwise::Op;
using Each = Places::Each;
constexpr int64_t kNoIndex = -1;

Array checked_indices(const char* op, const Array& indices, const Shape& shape, int64_t axis, bool wraps = false) {
  require(indices.dtype == DType::Int64, "{}: the indices must be int64, but are {}; convert them with to()", op,
          indices.dtype);
  const int64_t size = shape[axis];
  const int64_t lowest = wraps ? -size : 0;
  const Array distinct = indices.without_repeats();
  const auto* values = distinct.read<int64_t>();
  std::atomic<bool> has_negative = false;
  for_each_run(std::array{&distinct}, [&](const Run run) {
    // Only sign bits matter, so that the loop is vectorized on any CPU.
    uint64_t outside = 0;
    for (int64_t i = 0; i < run.length; ++i) {
      const auto value = static_cast<uint64_t>(values[run.start[0] + (i * run.step[0])]);
      outside |= value | (static_cast<uint64_t>(size - 1) - value);
    }
    if (static_cast<int64_t>(outside) >= 0) return;
    has_negative = true;
    for (int64_t i = 0; i < run.length; ++i) {
      const int64_t value = values[run.start[0] + (i * run.step[0])];
      require(value >= lowest && value < size, "{}: index {} is outside dimension {} of shape {}", op, value, axis,
              shape);
    }
  });
  if (!has_negative) return indices;
  const Array wrapped = Array::like(distinct);
  using elementwise::X;
  elementwise::compiled([](X index, X count) {
    return where(index < 0, index + count, index);
  }).run(wrapped, {distinct, Scalar(size)});
  return wrapped.expand(indices.shape);
}

/// The operands of a kernel: one axis of `whole`, and the positions along it.
struct Targets {
  Targets(const Places& places, const Array& array, const Array& given)
      : whole(array), indices(given), axis(places.axis) {
    if (places.span == 1) return;
    whole.shape = places.flat();
    if (const auto strides = view_strides(array.shape, array.strides, whole.shape)) {
      whole.strides = *strides;
      return;
    }
    // The axes do not lie one within the other. An axis of stride 1 reaches all of their elements.
    indices = Array::empty(given.shape, DType::Int64);
    const auto* in = given.read<int64_t>();
    auto* out = indices.write<int64_t>();
    const auto offset_of = [&](int64_t index) {
      int64_t offset = 0;
      for (int64_t i = axis + places.span - 1; i >= axis; index /= array.shape[i--])
        offset += index % array.shape[i] * array.strides[i];
      return offset;
    };
    std::transform(in, in + given.numel(), out, offset_of);
    for (int64_t i = 1; i < places.span; ++i) whole.strides.erase(axis);
    whole.shape[axis] = offset_of(whole.shape[axis] - 1) + 1;
    whole.strides[axis] = 1;
  }

  Array whole;
  Array indices;
  int64_t axis;
};

void read_places(const Array& part, const Targets& targets, const Array& choices) {
  dispatch_any(part.dtype, [&]<class T> {
    const T* in = targets.whole.read<T>();
    T* out = part.write<T>();
    const auto* index = targets.indices.read<int64_t>();
    const int64_t stride = targets.whole.strides[targets.axis];
    const int64_t* last_index = index + (targets.indices.is_contiguous() ? targets.indices.numel() : 0);
    for_each_pick(part, targets.whole, choices, targets.axis, [=](const Run run) {
      T* to = out + run.start[0];
      const T* from = in + run.start[1];
      const int64_t* at = index + run.start[2];
      if (is_one_row(run)) {
        // Rows of a large table are each a miss in the cache.
        constexpr int64_t kAhead = 8;
        if (at + kAhead < last_index) {
          for (int64_t i = 0; i < std::min<int64_t>(run.length, 64); i += 16)
            __builtin_prefetch(from + (at[kAhead] * stride) + i);
        }
        std::copy_n(from + (*at * stride), run.length, to);
        return;
      }
      for (int64_t i = 0; i < run.length; ++i) {
        to[i * run.step[0]] = from[(i * run.step[1]) + (at[i * run.step[2]] * stride)];
      }
    });
  });
}

template <class T, class Function>
void merge_with(Function merged, elementwise::Loop of_rows, const Array& part, const Targets& targets,
                const Array& choices, int64_t withheld) {
  const T* in = part.read<T>();
  T* out = targets.whole.write<T>();
  const auto* index = targets.indices.read<int64_t>();
  const int64_t stride = targets.whole.strides[targets.axis];
  const int64_t size = targets.whole.shape[targets.axis];
  for_each_pick_in_turn(part, targets.whole, choices, targets.axis, [=](const Run run, const Share share) {
    const T* from = in + run.start[0];
    T* to = out + run.start[1];
    const int64_t* at = index + run.start[2];
    if (is_one_row(run)) {
      if (!share.has(*at) || *at == withheld) return;
      to += *at * stride;
      of_rows != nullptr ? of_rows(to, to, from, from, run.length) : void(std::copy_n(from, run.length, to));
      return;
    }
    const auto place_of = [&](int64_t i) { return to + (i * run.step[1]) + (at[i * run.step[2]] * stride); };
    if (share.count == size && withheld == kNoIndex) {
      const bool is_plain = run.step[0] == 1 && run.step[1] == 0 && run.step[2] == 1 && stride == 1;
      for (int64_t i = 0; i < run.length && is_plain; ++i) to[at[i]] = merged(to[at[i]], from[i]);
      for (int64_t i = 0; i < run.length && !is_plain; ++i) *place_of(i) = merged(*place_of(i), from[i * run.step[0]]);
      return;
    }
    // This thread's values are listed first, which is quicker than a branch that cannot be foreseen.
    std::array<int64_t, 512> own;
    for (int64_t i = 0; i < run.length;) {
      size_t count = 0;
      for (const int64_t end = std::min(run.length, i + std::ssize(own)); i < end; ++i) {
        const int64_t place = at[i * run.step[2]];
        own[count] = i;
        count += static_cast<size_t>(share.has(place)) & static_cast<size_t>(place != withheld);
      }
      for (const int64_t k : std::span(own).first(count)) *place_of(k) = merged(*place_of(k), from[k * run.step[0]]);
    }
  });
}

/// It touches only the places that are named, and not `withheld`.
void write_places(Merge merge, const Array& part, const Targets& targets, const Array& choices,
                  int64_t withheld = kNoIndex) {
  if (part.dtype == DType::BFloat16 && merge != Merge::Assign) {
    // A running sum in bfloat16 would stop growing after a few hundred terms.
    Targets wide = targets;
    int64_t extent = 1;
    for (int64_t axis = 0; axis < wide.whole.rank(); ++axis)
      extent += (wide.whole.shape[axis] - 1) * wide.whole.strides[axis];
    const Array all = wide.whole.as_strided({extent}, {1}, wide.whole.offset);
    const Array values = widened(all);
    wide.whole = values.as_strided(wide.whole.shape, wide.whole.strides, 0);
    write_places(merge, widened(part), wide, choices, withheld);
    return copy(all, values);
  }
  dispatch_any(part.dtype, [&]<class T> {
    using Wide = std::conditional_t<std::is_integral_v<T>, uint64_t, decltype(+T())>;  // So that overflow wraps round.
    const auto with = [&](std::optional<Op> op, auto merged) {
      const elementwise::Loop of_rows = op ? elementwise::loops_for(part.dtype)[static_cast<size_t>(*op)] : nullptr;
      merge_with<T>(merged, of_rows, part, targets, choices, withheld);
    };
    switch (merge) {
      case Merge::Assign:
        return with({}, [](T, T b) { return b; });
      case Merge::Add:
        return with(Op::Add, [](T a, T b) { return static_cast<T>(static_cast<Wide>(a) + static_cast<Wide>(b)); });
      case Merge::Multiply:
        return with(Op::Mul, [](T a, T b) {
          const Wide product = static_cast<Wide>(a) * static_cast<Wide>(b);
          return static_cast<T>(product);
        });
      case Merge::Max:
        return with(Op::Max, [](T a, T b) { return std::isnan(b) ? b : std::max(a, b); });
      case Merge::Min:
        return with(Op::Min, [](T a, T b) { return std::isnan(b) ? b : std::min(a, b); });
    }
  });
}

/// What a merge leaves any value as it is with.
Scalar neutral_of(Merge merge, DType dtype) {
  if (merge == Merge::Add || merge == Merge::Multiply) return merge == Merge::Add ? 0 : 1;
  return dispatch(widened(dtype), [&]<class T>() -> Scalar {
    using Limits = std::numeric_limits<T>;
    if constexpr (Limits::has_infinity) return merge == Merge::Max ? -Limits::infinity() : Limits::infinity();
    return merge == Merge::Max ? +Limits::lowest() : +Limits::max();
  });
}

/// Its input 1 holds the indices.
struct AtPlaces : autograd::TypedOperator {
  explicit AtPlaces(const Places& its_places) : TypedOperator(its_places.op), places(its_places) {}

  Shape part_shape(const Array& indices) const {
    if (places.each == Each::Element) return indices.shape;
    Shape shape = places.flat();
    shape[places.axis] = indices.numel();
    check_shape(name, shape);
    return shape;
  }

  Array take_indices(Forward& call) const {
    Array indices = checked_indices(name, call.take(1), places.flat(), places.axis);
    if (places.each == Each::Slice) indices = to_contiguous(indices);
    // Indices that can change unseen would be used unchecked. Those of slices may be refilled, and the graph run again.
    const bool needs_own = indices.storage->pinned() || (places.each == Each::Slice && !indices.is_disposable());
    if (call.records())
      call.save_input(1, needs_own ? clone(indices.without_repeats()).expand(indices.shape) : indices);
    return indices;
  }

  Array choices(const Array& part, const Array& indices) const {
    return places.each == Each::Slice ? choices_along(part, places.axis) : indices;
  }

  onnx::Value flat_whole(onnx::Call& c) const {
    return places.span == 1 ? c.input(0) : c.reshape(c.input(0), places.flat());
  }

  Places places;
};

struct Pick final : AtPlaces {
  using AtPlaces::AtPlaces;

  Array forward(Forward& call) override {
    const Array& x = call.input(0);
    const Shape shape = part_shape(call.input(1));
    // Slices keep the order of the axes in memory.
    Array part = places.each == Each::Slice && places.span == 1
                     ? Array::strided(shape, strides_in_order(shape, axes_by_stride(x.shape, x.strides)), x.dtype)
                     : Array::empty(shape, x.dtype);
    require_room(part.storage->bytes());
    const Array indices = take_indices(call);
    if (part.numel() > 0) read_places(part, Targets(places, x, indices), choices(part, indices));
    return part;
  }

  void backward(Backward& pass) const override {
    const Shape& table = places.whole;
    const bool picks_rows = places.each == Each::Slice && table.size() == 2 && places.axis == 0 && places.span == 1;
    // While it waits, it holds the gradient of the part.
    if (picks_rows && is_accelerated(pass.grad()) && pass.grad().dtype == DType::Float32 &&
        2 * pass.grad().numel() <= table.numel() && fusion_enabled() && pass.is_only_source(0)) {
      return pass.set(0, sparse_rows(table, pass.input(1), pass.grad(), withheld));
    }
    const Array total = pass.total(0);
    const Array dy = to_dtype(pass.grad(), total.dtype);
    if (dy.numel() > 0)
      write_places(Merge::Add, dy, Targets(places, total, pass.input(1)), choices(dy, pass.input(1)), withheld);
  }

  void vjp(Backward& pass) const override {
    const Tensor indices = pass.tracked_input(1);
    Tensor dy = pass.tracked_grad();
    if (withheld != kNoIndex) dy = masked_fill(std::move(dy), indices.reshape({indices.numel(), 1}) == withheld, 0);
    pass.set(0, put(places, dy.new_zeros(places.whole), indices, dy, {Merge::Add}));
  }

  onnx::Value to_onnx(onnx::Call& c) const override {
    if (places.each == Each::Element)
      return c.node("GatherElements", {c.input(0), c.input(1)}, {{"axis", places.axis}});
    return c.gather(flat_whole(c), places.axis, c.reshape(c.input(1), {c.shape(1).numel()}));
  }

  int64_t withheld = kNoIndex;
};

/// Its inputs are the whole, the indices and the part.
struct Put final : AtPlaces {
  Put(const Places& its_places, const PutOptions& its_options) : AtPlaces(its_places), options(its_options) {}

  Array forward(Forward& call) override {
    const auto apart = [&](const Array& x) {
      return call.in_place() && x.storage->overlaps(*call.input(0).storage) ? clone(x) : x;
    };
    const Array indices = apart(take_indices(call));
    const Array given = apart(to_dtype(call.input(2), call.input(0).dtype));
    const Array part = given.expand(part_shape(indices));
    const bool saves_values = call.records() && options.merge != Merge::Assign && options.merge != Merge::Add;
    if (saves_values) call.save_input(0, call.in_place() ? clone(call.input(0)) : call.input(0));
    Array whole = call.in_place() ? call.input(0) : call.take(0);
    whole.materialize();
    if (!call.in_place() && !whole.is_disposable()) whole = clone(whole);
    if (part.numel() > 0) {
      const Targets targets(places, whole, indices);
      if (!options.include_self) {
        const Array neutral = filled({}, neutral_of(options.merge, whole.dtype), whole.dtype).expand(part.shape);
        write_places(Merge::Assign, neutral, targets, choices(part, indices));
      }
      write_places(options.merge, part, targets, choices(part, indices));
    }
    if (saves_values) call.save_input(2, given);
    if (saves_values) call.save_result(0, whole);
    return whole;
  }

  void vjp(Backward& pass) const override {
    const Tensor indices = pass.tracked_input(1);
    Tensor of_whole = pass.tracked_grad();
    if (options.merge == Merge::Multiply) {
      of_whole = through_products(pass, of_whole, indices);
    } else if (options.merge == Merge::Max || options.merge == Merge::Min) {
      of_whole = through_extremes(pass, of_whole, indices);
    } else if (pass.needs(2)) {
      pass.set(2, pick(places, of_whole, indices));
    }
    if (!pass.needs(0)) return;
    const bool is_replaced = options.merge == Merge::Assign || !options.include_self;
    if (is_replaced) of_whole = replaced(std::move(of_whole), indices, 0);
    pass.set(0, of_whole);
  }

  onnx::Value to_onnx(onnx::Call& c) const override {
    const Shape part = part_shape(array_of(name, c.tensors()[1]));
    onnx::Value indices = c.input(1);
    if (places.each == Each::Slice) {
      Shape list = Shape::filled(part.size(), 1);
      list[places.axis] = part[places.axis];
      indices = c.expand(c.reshape(indices, list), part);
    }
    const auto merged = [&](onnx::Value whole, onnx::Value values, Merge merge) {
      constexpr std::array kReductions{"none", "add", "mul", "max", "min"};
      return c.node("ScatterElements", {c.promoted(whole), indices, c.expand(c.promoted(values), part)},
                    {{"axis", places.axis}, {"reduction", kReductions[static_cast<size_t>(merge)]}});
    };
    const DType dtype = c.input(0).dtype;
    onnx::Value whole = flat_whole(c);
    if (!options.include_self) whole = merged(whole, c.number(neutral_of(options.merge, dtype), dtype), Merge::Assign);
    return c.reshape(merged(whole, c.cast(c.input(2), dtype), options.merge), places.whole);
  }

  Tensor replaced(Tensor whole, const Tensor& indices, int value) const {
    const Tensor filler = whole.new_full({}, value);
    return put(places, std::move(whole), indices, filler, {});
  }

  Tensor counted(const Tensor& in_whole, const Tensor& indices, const Tensor& in_part) const {
    return put(places, in_whole.to(DType::Int64), indices, in_part.to(DType::Int64), {Merge::Add});
  }

  // These two set the gradient of the part, and return that of the whole.

  /// The values that tie share the gradient. As in PyTorch, an old one counts among them even if it is not included.
  Tensor through_extremes(Backward& pass, const Tensor& dy, const Tensor& indices) const {
    const Tensor result = wrap(pass.result());
    const Tensor whole_ties = wrap(pass.input(0)) == result;
    const Tensor part_ties = wrap(pass.input(2)) == pick(places, result, indices);
    const Tensor each = dy / counted(whole_ties, indices, part_ties);
    pass.set(2, pick(places, each, indices) * part_ties);
    return each * whole_ties;
  }

  /// The other factors are the result over one's own or, for a zero, the product of those that are not zero.
  Tensor through_products(Backward& pass, const Tensor& dy, const Tensor& indices) const {
    const Tensor whole = options.include_self ? pass.tracked_input(0) : replaced(pass.tracked_input(0), indices, 1);
    const Tensor part = pass.tracked_input(2);
    const auto without_zeros = [](const Tensor& x) { return where(x == 0, 1, x); };
    const Tensor zeros = counted(whole == 0, indices, part == 0);
    require(!pass.creates_graph() || all(zeros <= 1).item<bool>(),
            "{}: a product with several zeros cannot be differentiated twice", name);
    const Tensor at_zero =
        where(zeros == 1, dy * put(places, without_zeros(whole), indices, without_zeros(part), {Merge::Multiply}), 0);
    const Tensor scaled = dy * pass.tracked_result();
    pass.set(2, where(part == 0, pick(places, at_zero, indices), pick(places, scaled, indices) / without_zeros(part)));
    return dy * put(places, ones_like(whole), indices, part, {Merge::Multiply});
  }

  PutOptions options;
};

}  // namespace

Shape Places::flat() const {
  const Shape front = join(whole.slice(0, axis), {whole.slice(axis, axis + span).numel()});
  return join(front, whole.slice(axis + span, whole.size()));
}

Tensor pick(const Places& places, const Tensor& whole, const Tensor& indices, std::optional<int64_t> withheld) {
  Pick op(places);
  op.withheld = withheld.value_or(kNoIndex);
  return call(op, whole, indices);
}

Tensor put(const Places& places, Tensor whole, const Tensor& indices, const Tensor& part, const PutOptions& options) {
  std::array inputs{std::move(whole), indices, part};
  return call(Put(places, options), inputs, options.in_place);
}

Tensor wrapped_indices(const char* op, const Tensor& indices, const Shape& shape, int64_t axis) {
  return onnx::noted(op, {&indices}, wrap(checked_indices(op, array_of(op, indices), shape, axis, /*wraps=*/true)),
                     [&](onnx::Call& c) { return c.value_of(where(indices < 0, indices + shape[axis], indices)); });
}

}  // namespace kiln
