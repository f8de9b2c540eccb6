#include "array_math.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <mutex>
#include <ranges>

#include "derived.h"
#include "dispatch.h"
#include "elementwise/deferred.h"
#include "elementwise/loops.h"
#include "elementwise/reduce.h"
#include "layout.h"
#include "numbers.h"
#include "packed.h"
#include "parallel.h"
#include "pending.h"
#include "profile.h"

namespace kiln {
namespace {

using elementwise::compiled;
using elementwise::X;

const elementwise::Program& product() {
  return compiled([](X a, X b) { return a * b; });
}

/// Writes all of `to` from values that lie as those of `from` do.
void convert(const Array& to, const Array& from, const void* values) {
  const auto loop = elementwise::conversion(to.dtype, from.dtype);
  std::byte* target = to.write_bytes();
  const auto to_size = static_cast<int64_t>(size_of(to.dtype));
  const auto from_size = static_cast<int64_t>(size_of(from.dtype));
  for_each_long_run(std::array{&to, &from}, [&](const Run& run) {
    loop(target + (run.start[0] * to_size), run.step[0],
         static_cast<const std::byte*>(values) + (run.start[1] * from_size), run.step[1], run.length);
  });
}

// A transposition is worth a primitive when it is large and neither side has very short rows.
bool suits_reorder(const Array& to, const Array& from) {
  constexpr int64_t kShortest = 5;
  if (!is_real(to.dtype) || !is_real(from.dtype) || to.shape != from.shape || to.numel() < kGrain) {
    return false;
  }
  const int64_t written = innermost_axis(to);
  const int64_t read = innermost_axis(from);
  return written != read && to.shape[written] >= kShortest && to.shape[read] >= kShortest && to.is_dense() &&
         from.is_dense() && onednn_enabled();
}

bool same_view(const Array& a, const Array& b) {
  return a.offset == b.offset && a.shape == b.shape && a.has_strides(b.strides);
}

/// Sums [outer, count, inner] over its middle axis. Totals are kept in double, so long sums lose nothing.
template <class T>
void sum_middle(const T* in, T* out, int64_t outer, int64_t count, int64_t inner) {
  using Total = std::conditional_t<std::is_integral_v<T>, uint64_t, double>;
  constexpr int64_t kWidth = 64;
  const int64_t strips = ceil_div(inner, kWidth);
  const int64_t work = std::max<int64_t>(1, count * std::min(inner, kWidth));
  parallel_for(outer * strips, kGrain / work, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t first = task % strips * kWidth;
      const int64_t width = std::min(kWidth, inner - first);
      const T* block = in + (task / strips * count * inner) + first;
      T* result = out + (task / strips * inner) + first;
      if (inner == 1) {
        Total total = 0;
#pragma omp simd reduction(+ : total)
        for (int64_t i = 0; i < count; ++i) total += static_cast<Total>(block[i]);
        *result = static_cast<T>(total);
        continue;
      }
      std::array<Total, kWidth> totals{};
      for (int64_t i = 0; i < count; ++i) {
        for (int64_t j = 0; j < width; ++j) totals[j] += static_cast<Total>(block[(i * inner) + j]);
      }
      for (int64_t j = 0; j < width; ++j) result[j] = static_cast<T>(totals[j]);
    }
  });
}

/// `sum_to` for an expanded array, which reads each element once. `kept` has the array's rank.
Array sum_with_repeats(const Array& array, const Shape& kept) {
  const Array distinct = array.without_repeats();
  Shape shape = kept;
  int64_t repeats = 1;
  for (int64_t axis = 0; axis < array.rank(); ++axis) {
    if (distinct.shape[axis] == array.shape[axis]) continue;
    if (kept[axis] == 1) repeats *= array.shape[axis];
    shape[axis] = 1;
  }
  const Array once = sum_to(distinct, shape).expand(kept);
  Array result = Array::like(once);
  product().run(result, {once, Scalar(repeats)});
  return result;
}

}  // namespace

int64_t innermost_axis(const Array& array) {
  int64_t innermost = 0;
  for (const int64_t axis : axes_by_stride(array.shape, array.strides)) {
    if (array.shape[axis] > 1) innermost = axis;
  }
  return innermost;
}

void fill(const Array& to, Scalar value) {
  if (value.is_integer() && !is_floating_point(to.dtype)) {
    const auto integer = value.as<int64_t>();
    return convert(to, {.dtype = DType::Int64}, &integer);
  }
  const auto real = saturated(value, to.dtype).as<double>();
  convert(to, {.dtype = DType::Float64}, &real);
}

Array filled(const Shape& shape, Scalar value, DType dtype) {
  Array result = Array::empty(shape, dtype);
  fill(result, value);
  return result;
}

void copy(const Array& to, const Array& from) {
  if (elementwise::is_deferred(from) && innermost_axis(from) == innermost_axis(to) && from.shape == to.shape &&
      from.storage != to.storage) {
    const profile::Span span({"copy", "", "kiln:fused"}, to.shape);
    return elementwise::identity().run(DType::Float32, to, std::array{elementwise::Argument(from)});
  }
  const Array source = apart_from(from, to);
  const std::byte* values = source.read_bytes();
  if (suits_reorder(to, source)) {
    // In float32, since oneDNN would flush the denormals of bfloat16.
    const Array wide = to.dtype == DType::Float32 ? to : Array::like(to, DType::Float32);
    const Array wide_source = widened(source);
    reorder(to.shape, wide_source.strides, wide_source.read_bytes(), wide.strides, wide.write_bytes());
    if (wide.storage != to.storage) copy(to, wide);
    return;
  }
  const profile::Span span({"copy", "", "strided"}, to.shape);
  convert(to, source, values);
}

Array clone(const Array& array) {
  Array result = Array::like(array);
  copy(result, array);
  return result;
}

Array to_dtype(const Array& array, DType dtype) {
  if (!array.defined() || array.dtype == dtype) return array;
  Array result = Array::like(array, dtype);
  copy(result, array);
  return result;
}

Array narrowed(const Array& array) {
  if (!array.defined() || array.dtype == DType::BFloat16) return array;
  struct Copy {
    std::mutex mutex;
    std::weak_ptr<Storage> values;
    uint64_t version = 0;
  };
  const auto known = *derived::get({array}, cache::Signature(), [] { return std::make_shared<Copy>(); });
  Array result = Array::like(array, DType::BFloat16);
  const std::scoped_lock lock(known->mutex);
  if (auto values = known->values.lock(); values && values->version() == known->version)
    return {std::move(values), result.dtype, result.shape, result.strides};
  copy(result, array);
  known->values = result.storage;
  known->version = result.storage->version();
  return result;
}

Array to_strides(const Array& array, const Shape& strides) {
  if (!array.defined() || array.has_strides(strides)) return array;
  Array result = Array::strided(array.shape, strides, array.dtype);
  copy(result, array);
  return result;
}

Array to_contiguous(const Array& array) {
  return array.is_contiguous() ? array : to_strides(array, contiguous_strides(array.shape));
}
Array to_channels_last(const Array& array) { return to_strides(array, channels_last_strides(array.shape)); }
Array to_dense(const Array& array) { return array.is_dense() ? array : clone(array); }

Array to_writable(Array array, const Shape& strides) {
  array.materialize();
  if (array.storage.use_count() == 1 && !array.storage->pinned() && array.has_strides(strides)) return array;
  Array result = Array::strided(array.shape, strides, array.dtype);
  copy(result, array);
  return result;
}

Array apart_from(const Array& array, const Array& target) {
  const bool is_target = array.storage == target.storage && same_view(array, target);
  return !is_target && array.storage->overlaps(*target.storage) ? clone(array) : array;
}

namespace {

/// False unless `from` is still to be computed, and can add itself. So the uses of a shared weight have one gradient.
bool add_pending(const Array& to, const Array& from) {
  const auto computation = pending_as<PendingInPieces>(from);
  if (!computation || to.dtype != from.dtype || to.shape != from.shape || !to.has_strides(from.strides) ||
      packed_layout(to))
    return false;
  auto* total = to.write<float>();
  bool is_added = false;
  from.storage->resolve(computation, [&](bool /*last_use*/) {
    is_added = computation->add_to(total);
    return std::shared_ptr<Storage>();
  });
  return is_added;
}

}  // namespace

void add_into(const Array& to, const Array& from) {
  if (to.has_repeats()) {
    const Array distinct = to.without_repeats();
    add_into(distinct, sum_to(from.expand(to.shape), distinct.shape));
    return;
  }
  if (to.may_overlap()) {
    // One slice after the other, along the shortest axis that ends the overlap.
    const auto cost = [&](int64_t axis) {
      return std::tuple(to.shape[axis] == 1, to.select(axis, 0).may_overlap(), to.shape[axis]);
    };
    const int64_t axis = std::ranges::min(std::views::iota(int64_t{0}, to.rank()), {}, cost);
    const Array terms = apart_from(from, to).expand(to.shape);
    for (int64_t i = 0; i < to.shape[axis]; ++i) add_into(to.select(axis, i), terms.select(axis, i));
    return;
  }
  if (from.dtype != to.dtype && !(to.dtype == DType::Float32 && is_real(from.dtype) && !packed_layout(to))) {
    add_into(to, to_dtype(from, to.dtype));
    return;
  }
  if (add_pending(to, from)) return;
  if (!elementwise::is_deferred(from)) from.materialize();
  const profile::Span span({"add", "backward", "accumulate"}, to.shape);
  if (const LayoutPtr layout = packed_layout(to); layout && to.shape == from.shape) {
    const PackedInput term(from, layout);
    const PackedOutput total(to, layout, PackedOutput::Mode::Update);
    parallel_for(to.numel(), kGrain, [&](int64_t begin, int64_t end) {
      std::transform(total.data() + begin, total.data() + end, term.data() + begin, total.data() + begin, std::plus());
    });
    total.finish();
    return;
  }
  const auto& sum = elementwise::addition();
  from.storage->overlaps(*to.storage) ? sum.run(to, {to, apart_from(from, to)}) : sum.run(to, {to, from});
}

void multiply_into(const Array& to, const Array& from, double factor) { product().run(to, {from, factor}); }

Array sum_to(const Array& array, const Shape& shape) {
  const Shape kept = join(Shape::filled(array.rank() - shape.size(), 1), shape);
  if (array.shape != shape && array.has_repeats()) return sum_with_repeats(array, kept).reshape(shape);
  if (array.shape != shape && (elementwise::is_deferred(array) || array.dtype == DType::BFloat16)) {
    const profile::Span span({"sum", "", "kiln:fused"}, array.shape);
    return to_dtype(elementwise::reduce(elementwise::Op::Add, DType::Float64, shape, array), array.dtype);
  }
  Array sum = to_dtype(array, is_floating_point(array.dtype) ? array.dtype : DType::Int64);
  if (sum.shape == shape) return sum;
  sum = to_dense(sum);
  sum.read_bytes();
  const profile::Span span({"sum", "", "strided"}, array.shape);
  const Shape axes = axes_by_stride(sum.shape, sum.strides);
  // Each pass sums one group of axes that are neighbours in memory.
  for (int64_t first = 0; first < axes.size(); ++first) {
    if (sum.shape[axes[first]] == kept[axes[first]]) continue;
    int64_t last = first;
    Shape reduced = sum.shape;
    for (; last < axes.size() && kept[axes[last]] == 1; ++last) reduced[axes[last]] = 1;
    const Shape sizes = sum.permute(axes).shape;
    const Array next = Array::strided(reduced, strides_in_order(reduced, axes), sum.dtype);
    const auto run = [&]<class T> {
      sum_middle(sum.read<T>(), next.write<T>(), sizes.slice(0, first).numel(), sizes.slice(first, last).numel(),
                 sizes.slice(last, sizes.size()).numel());
    };
    is_floating_point(sum.dtype) ? dispatch_float(sum.dtype, run) : run.template operator()<int64_t>();
    sum = next;
  }
  return sum.reshape(shape);
}

}  // namespace kiln
