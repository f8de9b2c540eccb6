#include <kiln/ops/indexing.h>

#include <algorithm>
#include <cmath>

#include "array_math.h"
#include "dispatch.h"
#include "parallel.h"
#include "profile.h"
#include "tensor_arrays.h"

namespace kiln {
namespace {

/// Ranks each row along the last axis, reading it where it lies. `Key` is double or int64, which hold every other type.
template <class Key>
void rank_rows(const Array& rows, const Array& indices, bool largest) {
  const int64_t last = rows.rank() - 1;
  const int64_t width = rows.shape[last];
  const int64_t k = indices.shape[last];
  const std::byte* in = rows.read_bytes();
  auto* out = indices.write<int64_t>();
  struct Item {
    Key key;
    int64_t index;
  };
  const auto less = [](Key a, Key b) { return a < b || (std::isnan(b) && !std::isnan(a)); };
  const auto comes_first = [&](const Item& a, const Item& b) {
    if (less(a.key, b.key)) return !largest;
    return less(b.key, a.key) ? largest : a.index < b.index;
  };
  const auto load = [&](int64_t row, int64_t first, int64_t count, Item* items) {
    int64_t start = 0;
    for (int64_t axis = last - 1; axis >= 0; row /= rows.shape[axis--])
      start += row % rows.shape[axis] * rows.strides[axis];
    dispatch(rows.dtype, [&]<class T> {
      const T* values = reinterpret_cast<const T*>(in) + start;
      for (int64_t i = first; i < first + count; ++i) *items++ = {static_cast<Key>(values[i * rows.strides[last]]), i};
    });
  };
  // A long row comes in pieces, each of which competes with the best so far.
  const int64_t room = std::min(width, std::max(16 * k, kGrain));
  parallel_for(indices.numel() / k, kGrain / 8 / width, [&](int64_t begin, int64_t end) {
    const Buffer memory(static_cast<size_t>(room) * sizeof(Item));
    auto* items = memory.data<Item>();
    for (int64_t row = begin; row < end; ++row) {
      for (int64_t done = 0, kept = 0; done < width; kept = k) {
        const int64_t count = std::min(room - kept, width - done);
        load(row, done, count, items + kept);
        done += count;
        if (k < width / 8) {
          std::partial_sort(items, items + k, items + kept + count, comes_first);
        } else {
          std::sort(items, items + count, comes_first);
        }
      }
      for (int64_t i = 0; i < k; ++i) out[(row * k) + i] = items[i].index;
    }
  });
}

/// All of them, without `k`.
ValuesAndIndices first_in_order(const char* op, const Tensor& input, std::optional<int64_t> k, int64_t dim,
                                bool largest) {
  const Array& array = array_of(op, input);
  const int64_t axis = wrap_axis(op, dim, array.rank());
  const int64_t size = array.rank() == 0 ? 1 : array.shape[axis];
  const int64_t count = k.value_or(size);
  require(count >= 0 && count <= size, "{}: k must be from 0 to {} for dimension {} of shape {}, but is {}", op, size,
          dim, array.shape, count);
  if (array.rank() == 0) return {input.clone(), wrap(filled({}, 0, DType::Int64))};

  const int64_t last = array.rank() - 1;
  const bool is_floating = is_floating_point(array.dtype);
  const Array rows = array.transpose(axis, last);
  const Array ranks = Array::empty(join(rows.shape.slice(0, last), {count}), DType::Int64);
  if (ranks.numel() > 0) {
    array.materialize();
    const profile::Span span({op, "forward", "rows"}, array.shape);
    (is_floating ? rank_rows<double> : rank_rows<int64_t>)(rows, ranks, largest);
  }
  const Tensor indices = wrap(to_contiguous(ranks.transpose(axis, last)));
  return {gather(input, axis, indices), indices};
}

}  // namespace

ValuesAndIndices topk(const Tensor& input, int64_t k, const TopkOptions& options) {
  return first_in_order("topk", input, k, options.dim, options.largest);
}

ValuesAndIndices sort(const Tensor& input, const SortOptions& options) {
  return first_in_order("sort", input, {}, options.dim, options.descending);
}

}  // namespace kiln
