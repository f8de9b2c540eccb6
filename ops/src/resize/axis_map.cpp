#include "resize/axis_map.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "array_math.h"
#include "dispatch.h"
#include "indexing/picks.h"
#include "parallel.h"

namespace kiln {
namespace {

using Term = AxisMap::Term;

/// Calls `body` with blocks of `length` slices of `output`, and their terms.
void in_blocks(const AxisMap& map, const Array& output, int64_t length,
               FunctionRef<void(const Array&, std::span<const Term>)> body) {
  constexpr int64_t kMostTerms = 4 * kGrain;
  length = std::clamp<int64_t>(kMostTerms / map.terms, 1, length);
  std::vector<Term> table;
  for (int64_t first = 0; first < map.output_size && output.numel() > 0; first += length) {
    const int64_t count = std::min(length, map.output_size - first);
    table.resize(count * map.terms);
    for (int64_t i = 0; i < count; ++i) map.rule(first + i, std::span(table).subspan(i * map.terms, map.terms));
    body(output.slice(map.axis, first, count), table);
  }
}

/// A block's table turned round: for each slice of the input that it spans, the block's slices that it goes into.
struct Transposed {
  Transposed(std::span<const Term> table, int64_t terms_per_slice) : terms(table.size()) {
    const auto [lowest, highest] = std::ranges::minmax(table, {}, &Term::source);
    first = lowest.source;
    starts.resize(highest.source - first + 2);
    for (const Term& term : table) ++starts[term.source - first];
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    for (int64_t i = std::ssize(table) - 1; i >= 0; --i) {
      terms[--starts[table[i].source - first]] = {i / terms_per_slice, table[i].weight};
    }
  }

  std::span<const Term> of(int64_t slice) const {
    return {terms.data() + starts[slice], terms.data() + starts[slice + 1]};
  }

  int64_t first;
  std::vector<int64_t> starts;
  std::vector<Term> terms;
};

/// `table` starts at the terms of the run's first element, and the input's slices are `stride` apart.
template <class T>
void mix(const Run run, const Term* table, int64_t terms, const T* from, int64_t stride, T* to) {
  if (terms == 1 && is_one_row(run)) {
    std::copy_n(from + (table->source * stride), run.length, to);
  } else if (terms == 1) {
    for (int64_t i = 0; i < run.length; ++i) {
      to[i * run.step[0]] = from[(i * run.step[1]) + (table[i * run.step[2]].source * stride)];
    }
  } else if constexpr (std::is_floating_point_v<T>) {
    if (is_one_row(run)) {
      for (const Term* pair = table; pair != table + terms; pair += 2) {
        const T* a = from + (pair[0].source * stride);
        const T* b = from + (pair[1].source * stride);
        const auto of_a = static_cast<T>(pair[0].weight);
        const auto of_b = static_cast<T>(pair[1].weight);
        for (int64_t i = 0; i < run.length; ++i) to[i] = (pair == table ? -T() : to[i]) + (of_a * a[i]) + (of_b * b[i]);
      }
      return;
    }
    for (int64_t i = 0; i < run.length; ++i, table += run.step[2] * terms, from += run.step[1]) {
      double total = table->weight * from[table->source * stride];
      for (int64_t j = 1; j < terms; ++j) total += table[j].weight * from[table[j].source * stride];
      to[i * run.step[0]] = static_cast<T>(total);
    }
  }
}

/// The same for the gradient, which it adds to `to`.
template <class T>
void collect(const Run run, const Transposed& table, const T* from, int64_t stride, T* to) {
  if (is_one_row(run)) {
    for (const Term& term : table.of(run.start[2])) {
      const T* row = from + (term.source * stride);
      const auto weight = static_cast<T>(term.weight);
#pragma omp simd
      for (int64_t i = 0; i < run.length; ++i) to[i] += weight * row[i];
    }
    return;
  }
  for (int64_t i = 0; i < run.length; ++i, from += run.step[1]) {
    double total = to[i * run.step[0]];
    for (const Term& term : table.of(run.start[2] + (i * run.step[2])))
      total += term.weight * from[term.source * stride];
    to[i * run.step[0]] = static_cast<T>(total);
  }
}

}  // namespace

void AxisMap::apply(const profile::Label& label, const Array& input, const Array& result) const {
  input.materialize();
  const profile::Span span(label, result.shape);
  in_blocks(*this, result, kGrain, [&](const Array& block, std::span<const Term> table) {
    dispatch(input.dtype, [&]<class T> {
      const T* in = input.read<T>();
      T* out = block.write<T>();
      for_each_pick(block, input, choices_along(block, axis), axis, [&](const Run& run) {
        mix(run, &table[run.start[2] * terms], terms, in + run.start[1], input.strides[axis], out + run.start[0]);
      });
    });
  });
}

Array AxisMap::backward(const profile::Label& label, const Array& gradient) const {
  gradient.materialize();
  const profile::Span span(label, gradient.shape);
  Shape shape = gradient.shape;
  shape[axis] = input_size;
  Array result =
      Array::strided(shape, strides_in_order(shape, axes_by_stride(gradient.shape, gradient.strides)), gradient.dtype);
  fill(result, 0);
  // Where the axis shrinks, a block is short enough that it spans few slices of the input too.
  const int64_t length = std::clamp<int64_t>(kGrain * output_size / input_size, 1, kGrain);
  in_blocks(*this, gradient, length, [&](const Array& block, std::span<const Term> forward_table) {
    const Transposed table(forward_table, terms);
    const Array part = result.slice(axis, table.first, std::ssize(table.starts) - 1);
    dispatch_float(gradient.dtype, [&]<class T> {
      const T* in = block.read<T>();
      T* out = part.write<T>();
      for_each_pick(part, block, choices_along(part, axis), axis, [&](const Run& run) {
        collect(run, table, in + run.start[1], block.strides[axis], out + run.start[0]);
      });
    });
  });
  return result;
}

onnx::Value AxisMap::to_onnx(onnx::Builder& builder, onnx::Value x, int64_t rank, bool maximum) const {
  const Array sources = Array::empty({output_size, terms}, DType::Int64);
  const Array weights = Array::empty(join(sources.shape, Shape::filled(rank - axis - 1, 1)), DType::Float64);
  auto* source = sources.write<int64_t>();
  auto* weight = weights.write<double>();
  std::vector<Term> own(terms);
  for (int64_t slice = 0; slice < output_size; ++slice) {
    rule(slice, own);
    for (const Term& term : own) *source++ = term.source, *weight++ = term.weight;
  }
  if (terms == 1) return builder.gather(x, axis, builder.constant(sources.select(1, 0)));
  const onnx::Value picked = builder.gather(x, axis, builder.constant(sources));
  if (maximum) return builder.reduce("ReduceMax", picked, {axis + 1}, false);
  const onnx::Value weighted = builder.node("Mul", {picked, builder.constant(to_dtype(weights, x.dtype))});
  return builder.reduce("ReduceSum", weighted, {axis + 1}, false);
}

}  // namespace kiln
