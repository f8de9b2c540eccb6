#include <kiln/ops/indexing.h>

#include <algorithm>
#include <cmath>

#include "array_math.h"
#include "dispatch.h"
#include "parallel.h"
#include "profile.h"
#include "tensor_impl.h"

namespace kiln {
namespace {

/// For double and int64, which hold the values of every other type.
template <class T>
void rank_rows(const Array& rows, const Array& indices, bool largest) {
  const int64_t width = rows.shape.back();
  const int64_t k = indices.shape.back();
  const T* in = rows.read<T>();
  auto* out = indices.write<int64_t>();
  using Item = std::pair<T, int64_t>;
  const auto less = [](T a, T b) { return a < b || (std::isnan(b) && !std::isnan(a)); };
  const auto comes_first = [&](const Item& a, const Item& b) {
    if (less(a.first, b.first)) return !largest;
    return less(b.first, a.first) ? largest : a.second < b.second;
  };
  parallel_for(indices.numel() / k, kGrain / 8 / width, [&](int64_t begin, int64_t end) {
    std::vector<Item> items(width);
    for (int64_t row = begin; row < end; ++row) {
      for (int64_t i = 0; i < width; ++i) items[i] = {in[(row * width) + i], i};
      if (k < width / 8) {
        std::partial_sort(items.begin(), items.begin() + k, items.end(), comes_first);
      } else {
        std::sort(items.begin(), items.end(), comes_first);
      }
      for (int64_t i = 0; i < k; ++i) out[(row * k) + i] = items[i].second;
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
  const Array rows = to_contiguous(to_dtype(array, is_floating ? DType::Float64 : DType::Int64).transpose(axis, last));
  const Array ranks = Array::empty(join(rows.shape.slice(0, last), {count}), DType::Int64);
  if (ranks.numel() > 0) {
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
