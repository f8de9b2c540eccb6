#include "elementwise/reduce.h"

#include <kiln/settings.h>

#include <algorithm>
#include <bit>

#include "array_math.h"
#include "elementwise/deferred.h"
#include "elementwise/loops.h"
#include "elementwise/sweep.h"
#include "elementwise/vector_loops.h"
#include "parallel.h"

namespace kiln::elementwise {
namespace {

constexpr int64_t kBlock = 1024;
/// Operand 0 is the result, so input k is operand k + 1.
using Positions = std::array<int64_t, kMostOperands>;
using Block = std::array<int64_t, kBlock>;  // Room for any type.

/// Reduces arrays that have been expanded to one shape. An undefined one stands for a number.
class Reducer {
 public:
  Reducer(const Reduction& reduction, const Program& formula, std::span<const Argument> arguments,
          std::span<const Array> inputs, const Array& out)
      : reduction_(reduction),
        formula_(formula),
        count_(inputs.size()),
        combine_(loops_for(reduction.total)[static_cast<size_t>(reduction.op)]) {
    fronts_[0] = out;
    std::array<Array, kMostOperands> lines;
    lines[0].shape = std::ranges::find_if(inputs, &Array::defined)->shape;
    for (int64_t axis = 0; axis < out.rank(); ++axis) lines[0].shape[axis] /= out.shape[axis];
    lines[0].strides = Shape::filled(out.rank(), 0);
    for (size_t k = 0; k < count_; ++k) {
      numbers_[k] = arguments[k].number.as<double>();
      streams_[k] = {&numbers_[k], DType::Float64, 0};
      if (!inputs[k].defined()) continue;
      streams_[k] = {inputs[k].read_bytes(), inputs[k].dtype};
      fronts_[k + 1] = inputs[k].as_strided(out.shape, inputs[k].strides, 0);
      lines[k + 1] = inputs[k].as_strided(lines[0].shape, inputs[k].strides, 0);
      for (int64_t axis = 0; axis < out.rank(); ++axis)
        lines[0].strides[axis] = std::max(lines[0].strides[axis], inputs[k].strides[axis]);
    }
    inner_ = merge_axes(pointers_to(lines));
  }

  void run() const {
    std::byte* out = fronts_[0].write_bytes();
    const DType total = reduction_.total;
    const int64_t width = suits_across() ? kBlock : 1;
    const auto reduce_run = [&](const Run& run) {
      alignas(64) Block totals;
      Blocks blocks(formula_, reduction_.dtype, width > 1 ? run.length : inner_.sizes[0]);
      for (int64_t done = 0; done < run.length; done += width) {
        const int64_t length = std::min(width, run.length - done);
        Positions at;
        for (size_t k = 0; k <= count_; ++k) at[k] = run.start[k] + (done * run.step[k]);
        width > 1 ? across(blocks, totals, at, run.step, length) : along(blocks, totals, at);
        conversion(total, total)(out + (at[0] * size_of(total)), run.step[0], totals.data(), 1, length);
      }
    };
    for_each_run(pointers_to(fronts_), reduce_run, inner_.sizes.numel());
  }

 private:
  /// Whether to work on many results at once, or on one after the other. It depends on the layout alone.
  bool suits_across() const {
    constexpr int64_t kShortLine = 48;
    constexpr int64_t kFewResults = 8;
    const NestedLoops outer = merge_axes(pointers_to(fronts_));
    if (outer.sizes[0] == 1) return false;
    const auto widest_step = [&](const NestedLoops& loops) {
      int64_t widest = 0;
      for (size_t k = 1; k <= count_; ++k) widest = std::max(widest, loops.steps[k][0]);
      return widest;
    };
    return outer.sizes[0] >= std::min(kFewResults, inner_.sizes[0]) &&
           (inner_.sizes[0] < kShortLine || widest_step(outer) < widest_step(inner_));
  }

  std::vector<const Array*> pointers_to(const std::array<Array, kMostOperands>& arrays) const {
    std::vector<const Array*> pointers(count_ + 1);
    for (size_t k = 0; k <= count_; ++k) pointers[k] = &arrays[k];
    return pointers;
  }

  /// Calls `body` with the operands' positions in each turn of the inner loops from `outermost` down to `first`.
  template <class Body>
  void visit(int64_t outermost, int64_t first, Positions at, const Body& body) const {
    if (outermost < first) return body(at);
    for (int64_t i = 0; i < inner_.sizes[outermost]; ++i) {
      visit(outermost - 1, first, at, body);
      for (size_t k = 1; k <= count_; ++k) at[k] += inner_.steps[k][outermost];
    }
  }

  /// The formula's next values as `dtype`, in `room` unless they lie so in an input.
  const void* values_at(Blocks& blocks, const Positions& at, const Positions& steps, int64_t length, DType dtype,
                        Block& room) const {
    std::array<Stream, kMostInputs> parts;
    for (size_t k = 0; k < count_; ++k) {
      const auto* data = static_cast<const std::byte*>(streams_[k].data);
      parts[k] = {data + (at[k + 1] * size_of(streams_[k].dtype)), streams_[k].dtype, steps[k + 1]};
    }
    if (formula_.formula()->op != Op::Operand || count_ > 1 || reduction_.dtype != parts[0].dtype) {
      blocks.run_line({room.data(), dtype}, std::span(parts).first(count_), length);
    } else if (parts[0].step == 1 && parts[0].dtype == dtype) {
      return parts[0].data;
    } else {
      conversion(dtype, parts[0].dtype)(room.data(), 1, parts[0].data, parts[0].step, length);
    }
    return room.data();
  }

  /// Combines the formula's next values with the first `filled` totals. Beyond those, they are the totals.
  void take_in(Blocks& blocks, Block& totals, int64_t& filled, const Positions& at, const Positions& steps,
               int64_t length) const {
    const DType total = reduction_.total;
    alignas(64) Block room;
    if (filled == 0) {
      const void* values = values_at(blocks, at, steps, length, total, totals);
      if (values != totals.data()) conversion(total, total)(totals.data(), 1, values, 1, length);
      filled = length;
    } else if (adds_floats_) {
      add_widened(reinterpret_cast<double*>(totals.data()),
                  static_cast<const float*>(values_at(blocks, at, steps, length, DType::Float32, room)), length);
    } else {
      const void* values = values_at(blocks, at, steps, length, total, room);
      combine_(totals.data(), totals.data(), values, values, length);
    }
  }

  void across(Blocks& blocks, Block& totals, const Positions& start, const Positions& steps, int64_t length) const {
    int64_t filled = 0;
    visit(inner_.sizes.size() - 1, 0, start,
          [&](const Positions& at) { take_in(blocks, totals, filled, at, steps, length); });
  }

  void along(Blocks& blocks, Block& totals, const Positions& start) const {
    Positions steps{};
    for (size_t k = 1; k <= count_; ++k) steps[k] = inner_.steps[k][0];
    int64_t filled = 0;
    double sum = 0;
    visit(inner_.sizes.size() - 1, 1, start, [&](Positions at) {
      for (int64_t done = 0; done < inner_.sizes[0]; done += kBlock) {
        const int64_t length = std::min(kBlock, inner_.sizes[0] - done);
        if (adds_floats_) {
          sum += sum_widened(static_cast<const float*>(values_at(blocks, at, steps, length, DType::Float32, totals)),
                             length);
        } else {
          take_in(blocks, totals, filled, at, steps, length);
        }
        for (size_t k = 1; k <= count_; ++k) at[k] += kBlock * steps[k];
      }
    });
    if (adds_floats_) totals[0] = std::bit_cast<int64_t>(sum);
    for (; filled > 1; filled -= filled / 2) {
      const auto* upper =
          reinterpret_cast<std::byte*>(totals.data()) + ((filled - (filled / 2)) * size_of(reduction_.total));
      combine_(totals.data(), totals.data(), upper, upper, filled / 2);
    }
  }

  const Reduction& reduction_;
  const Program& formula_;
  size_t count_;
  Loop combine_;
  /// The commonest kind has loops of its own.
  bool adds_floats_ = reduction_.op == Op::Add && reduction_.dtype == DType::Float32 &&
                      reduction_.total == DType::Float64 && onednn_enabled();
  std::array<double, kMostInputs> numbers_{};
  std::array<Stream, kMostInputs> streams_;
  std::array<Array, kMostOperands> fronts_;  ///< The result, and each input at the start of what is reduced.
  NestedLoops inner_;
};

}  // namespace

Array reduce(const Reduction& reduction, const Shape& kept, const Program& formula, std::span<const Argument> inputs) {
  const Shape& shape = reduction.shape;
  if (reduction.dtype == DType::BFloat16 || reduction.total == DType::BFloat16) {
    const Reduction wide{reduction.op, widened(reduction.dtype), widened(reduction.total), shape};
    return to_dtype(reduce(wide, kept, formula, inputs), reduction.total);
  }
  if (reduction.dtype == DType::Float32 && any_deferred(inputs)) {
    const Fused fused(formula, inputs, shape);
    return reduce(reduction, kept, fused.program(), fused.arguments());
  }
  const Array result = Array::empty(join(Shape::filled(shape.size() - kept.size(), 1), kept), reduction.total);
  if (shape.numel() == 0) return filled(kept, reduction.op == Op::Mul ? 1 : 0, reduction.total);
  std::vector<Array> arrays(inputs.size());
  for (size_t k = 0; k < inputs.size(); ++k) {
    if (inputs[k].array == nullptr || !inputs[k].array->defined()) continue;
    arrays[k] = inputs[k].array->expand(shape);
    arrays[k].read_bytes();
  }

  // Few results would leave threads idle or make them share cache lines, so the outermost reduced axis is cut up.
  constexpr int64_t kManyResults = 256;
  constexpr int64_t kMostPieces = 64;
  const Shape order = axes_by_stride(shape, std::ranges::find_if(arrays, &Array::defined)->strides);
  const auto* axis = std::ranges::find_if(order, [&](int64_t i) { return result.shape[i] < shape[i]; });
  // So it is where that lets each thread read whole rows, one after the other.
  constexpr int64_t kRowsOfAPiece = 128;
  const bool has_few = result.numel() < kManyResults;
  const bool is_cut = axis != order.end() && (has_few || (axis == order.begin() && result.numel() <= 2 * kBlock));
  const int64_t terms = shape.numel() / result.numel();
  const int64_t pieces = is_cut ? std::min({shape[*axis], kMostPieces, terms / (has_few ? 2 * kBlock : kRowsOfAPiece),
                                            shape.numel() / (2 * kGrain)})
                                : 1;
  if (pieces <= 1) {
    Reducer(reduction, formula, inputs, arrays, result).run();
    return result.reshape(kept);
  }
  const Array partial = Array::empty({pieces, result.numel()}, reduction.total);
  partial.write_bytes();
  parallel_for(pieces, 1, [&](int64_t begin, int64_t end) {
    const SerialScope serial;
    std::vector<Array> parts(arrays.size());
    for (int64_t piece = begin; piece < end; ++piece) {
      const int64_t first = shape[*axis] * piece / pieces;
      const int64_t length = (shape[*axis] * (piece + 1) / pieces) - first;
      for (size_t k = 0; k < parts.size(); ++k) {
        if (arrays[k].defined()) parts[k] = arrays[k].slice(*axis, first, length);
      }
      Reducer(reduction, formula, inputs, parts, partial.select(0, piece).reshape(result.shape)).run();
    }
  });
  return reduce(reduction.op, reduction.total, {result.numel()}, partial).reshape(kept);
}

Array reduce(Op op, DType total, const Shape& kept, const Array& values) {
  const std::array<Argument, 1> input{values};
  return reduce({op, values.dtype, total, values.shape}, kept, identity(), input);
}

}  // namespace kiln::elementwise
