#include <hwy/contrib/sort/vqsort.h>
#include <kiln/ops/creation.h>
#include <kiln/ops/indexing.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "array_math.h"
#include "dispatch.h"
#include "indexing/ranks.h"
#include "onnx_trace.h"
#include "profile.h"
#include "runs.h"
#include "simd.h"
#include "tensor_arrays.h"

namespace kiln {
namespace {

/// An unsigned number that is in the same order as the value.
template <class T>
auto key_of(T value) {
  using Key = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;
  constexpr Key kSign = Key{1} << ((8 * sizeof(Key)) - 1);
  if constexpr (std::is_floating_point_v<T>) {
    const auto bits = std::bit_cast<Key>(value + 0);  // Adding turns -0 into 0.
    const Key flipped = kSign | (0 - (bits / kSign));
    return std::isnan(value) ? ~Key{0} : bits ^ flipped;
  } else {
    return static_cast<Key>(static_cast<std::make_signed_t<Key>>(value)) ^ kSign;
  }
}

// An item is a key above an index, so no two are equal and any sort is stable.
void set(uint64_t& item, uint64_t key, int64_t index) { item = (key << 32U) | static_cast<uint64_t>(index); }
void set(hwy::uint128_t& item, uint64_t key, int64_t index) { item = {.lo = static_cast<uint64_t>(index), .hi = key}; }
int64_t index_in(uint64_t item) { return static_cast<uint32_t>(item); }
int64_t index_in(const hwy::uint128_t& item) { return static_cast<int64_t>(item.lo); }

template <class T, class Item>
void rank_lines(const Array& x, int64_t axis, const Ranks& ranks, const Array& indices) {
  const int64_t size = x.shape[axis];
  const int64_t wanted = ranks.end;
  const T* in = x.read<T>();
  auto* out = indices.write<int64_t>();
  // Of a long line it keeps only the items that may still be wanted, and thins them out when the room is full.
  const int64_t room = std::min(size, (4 * wanted) + 128);
  const auto select = [](Item* items, int64_t count, int64_t rank) {
    hwy::VQSelect(items, count, rank, hwy::SortAscending());
  };
  const auto rank_line = [&, stride = x.strides[axis]](const T* line, Item* items) {
    using Key = decltype(key_of(T()));
    const Key flip = ranks.descending ? ~Key{0} : 0;
    int64_t count = room;
    for (int64_t i = 0; i < room; ++i) set(items[i], key_of(line[i * stride]) ^ flip, i);
    for (int64_t i = room; i < size;) {
      select(items, count, wanted - 1);
      const Key worst = key_of(line[index_in(items[wanted - 1]) * stride]) ^ flip;
      for (count = wanted; i < size && count < room; ++i) {
        if (const Key key = key_of(line[i * stride]) ^ flip; key < worst) set(items[count++], key, i);
      }
    }
    if (wanted < count) select(items, count, wanted - 1);
    if (wanted == count || ranks.first < wanted - 1) hwy::VQSort(items, wanted, hwy::SortAscending());
  };
  const Array out_fronts = indices.slice(axis, 0, 1);
  const Array fronts = x.slice(axis, 0, 1);
  const auto rank_run = [&](const Run& run) {
    const Buffer memory(static_cast<size_t>(room) * sizeof(Item));
    auto* items = memory.data<Item>();
    for (int64_t j = 0; j < run.length; ++j) {
      rank_line(in + run.start[1] + (j * run.step[1]), items);
      int64_t* to = out + run.start[0] + (j * run.step[0]);
      for (int64_t i = ranks.first; i < wanted; ++i, to += indices.strides[axis]) *to = index_in(items[i]);
    }
  };
  follow_onednn_isa();
  for_each_run(std::array{&out_fronts, &fronts}, rank_run, 4 * size);
}

int64_t size_along(const char* op, const Tensor& input, int64_t dim) {
  const Shape& shape = array_of(op, input).shape;
  const int64_t axis = wrap_axis(op, dim, shape.size());
  return shape.empty() ? 1 : shape[axis];
}

}  // namespace

Tensor ranked(const char* op, const Tensor& input, int64_t dim, const Ranks& ranks) {
  const Array x = widened(array_of(op, input));
  const int64_t axis = wrap_axis(op, dim, x.rank());
  if (x.rank() == 0) return zeros({}, {DType::Int64});
  Shape shape = x.shape;
  shape[axis] = ranks.end - ranks.first;
  const Array indices = Array::empty(shape, DType::Int64);
  if (indices.numel() == 0) return zeros(shape, {DType::Int64});
  x.materialize();
  const profile::Span span({op, "forward", "rows"}, x.shape);
  dispatch(x.dtype, [&]<class T> {
    const bool is_narrow = sizeof(T) <= 4 && x.shape[axis] <= UINT32_MAX;
    (is_narrow ? rank_lines<T, uint64_t> : rank_lines<T, hwy::uint128_t>)(x, axis, ranks, indices);
  });
  return onnx::noted(op, {&input}, wrap(indices), [&](onnx::Call& c) {
    const onnx::Value top = c.node("TopK", {c.promoted(c.input(0)), c.integers({ranks.end})},
                                   {{"axis", axis}, {"largest", ranks.descending}});
    return c.slice(c.output(top, 1, DType::Int64), axis, ranks.first, ranks.end);
  });
}

ValuesAndIndices topk(const Tensor& input, int64_t k, const TopkOptions& options) {
  const int64_t size = size_along("topk", input, options.dim);
  require(k >= 0 && k <= size, "topk: k must be from 0 to {} for dimension {} of shape {}, but is {}", size,
          options.dim, input.shape(), k);
  const Tensor indices = ranked("topk", input, options.dim, {.end = k, .descending = options.largest});
  return {gather(input, options.dim, indices), indices};
}

Tensor argsort(const Tensor& input, const SortOptions& options) {
  return ranked("sort", input, options.dim,
                {.end = size_along("sort", input, options.dim), .descending = options.descending});
}

ValuesAndIndices sort(const Tensor& input, const SortOptions& options) {
  const Tensor indices = argsort(input, options);
  return {gather(input, options.dim, indices), indices};
}

}  // namespace kiln
