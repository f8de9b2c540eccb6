// Finding and counting values.

#include <kiln/ops/creation.h>
#include <kiln/ops/indexing.h>
#include <kiln/ops/join.h>
#include <kiln/ops/reduction.h>

#include <algorithm>

#include "array_math.h"
#include "dispatch.h"
#include "functions/function.h"
#include "indexing/places.h"
#include "math/promotion.h"
#include "onnx_trace.h"
#include "parallel.h"
#include "tensor_arrays.h"

namespace kiln {
namespace {

/// Several searches advance together, since each step of one waits for the step before. NaN goes last.
template <class T, bool IsRight>
void search_row(const T* sorted, int64_t size, const T* values, int64_t* out, int64_t count) {
  constexpr int64_t kTogether = 8;
  for (int64_t first = 0; first < count; first += kTogether) {
    const int64_t width = std::min(kTogether, count - first);
    std::array<T, kTogether> wanted{};
    std::copy_n(values + first, width, wanted.begin());
    std::array<int64_t, kTogether> low{};
    const auto is_before = [&](int64_t place, int64_t j) {
      return IsRight ? !(sorted[place] > wanted[j]) : !(sorted[place] >= wanted[j]);
    };
    for (int64_t length = size; length > 0; length /= 2) {
      const int64_t step = length - (length / 2);
      for (int64_t j = 0; j < kTogether; ++j)
        low[j] += -static_cast<int64_t>(is_before(low[j] + (length / 2), j)) & step;
    }
    std::copy_n(low.begin(), width, out + first);
  }
}

Tensor search(const char* op, const Tensor& sequence, const Operand& given, bool right) {
  const Array& rows = array_of(op, sequence);
  require(rows.rank() > 0, "{}: the sorted tensor must have a dimension", op);
  const std::optional<Scalar> number = elementwise::Operands::number_of(given);
  const DType of_number =
      number && kind_of(dtype_of(*number)) > Kind::Integer ? floating(rows.dtype) : promote(rows.dtype, DType::Int64);
  const Tensor sought = as_tensor(op, given, of_number);
  const Array& wanted = array_of(op, sought);
  const Shape batch = rows.shape.slice(0, rows.rank() - 1);
  require(
      batch.empty() || (wanted.rank() == rows.rank() && wanted.shape.slice(0, batch.size()) == batch),
      "{}: the shapes must match but for the last dimension, or the sorted tensor be a vector, but they are {} and {}",
      op, rows.shape, wanted.shape);
  const DType dtype = widened(promote(rows.dtype, wanted.dtype));
  const Array sorted = to_contiguous(to_dtype(rows, dtype));
  const Array values = to_contiguous(to_dtype(wanted, dtype));
  const Array result = Array::empty(values.shape, DType::Int64);
  const int64_t size = rows.shape.back();
  const int64_t per_row = batch.empty() ? values.numel() : values.shape.back();
  auto* out = result.write<int64_t>();
  dispatch(dtype, [&]<class T> {
    const T* sequences = sorted.read<T>();
    const T* in = values.read<T>();
    parallel_for(result.numel(), kGrain / 8, [&](int64_t begin, int64_t end) {
      while (begin < end) {
        const int64_t row = begin / per_row;
        const int64_t count = std::min(end, (row + 1) * per_row) - begin;
        (right ? search_row<T, true> : search_row<T, false>)(sequences + (row * size), size, in + begin, out + begin,
                                                             count);
        begin += count;
      }
    });
  });
  return onnx::noted(op, {&sequence, &sought}, wrap(result), [&](onnx::Call& c) {
    const Tensor items = batch.empty() ? sequence.to(dtype) : sequence.to(dtype).unsqueeze(-2);
    const Tensor value = sought.to(dtype).unsqueeze(-1);
    return c.value_of(count_nonzero(logical_not(right ? items > value : items >= value), -1));
  });
}

/// The order of the rows of a matrix, as in a dictionary.
Tensor order_of_rows(const Tensor& rows) {
  if (rows.size(1) == 0) return arange(rows.size(0));
  Tensor order = argsort(rows.select(1, -1));
  for (int64_t column = rows.size(1) - 2; column >= 0; --column) {
    order = gather(order, 0, argsort(gather(rows.select(1, column), 0, order)));
  }
  return order;
}

/// Integers that lie close together, as labels do, need no sorting. It is empty for any others.
std::optional<UniqueResult> unique_by_counting(const Tensor& input, const UniqueOptions& options) {
  if (options.dim || input.dtype() != DType::Int64 || input.numel() == 0) return {};
  const Tensor least = amin(input);
  const auto range = (amax(input) - least).item<int64_t>();  // Negative if it overflows.
  if (range < 0 || range >= input.numel()) return {};
  const Tensor bins = (input - least).flatten();
  const Tensor counts = bincount(bins);
  const Tensor used = true_places("unique", counts);
  return UniqueResult{
      used + least, options.return_inverse ? gather(cumsum(counts > 0, 0) - 1, 0, bins).view(input.shape()) : Tensor(),
      options.return_counts ? gather(counts, 0, used) : Tensor()};
}

}  // namespace

Tensor searchsorted(const Tensor& sorted_sequence, Operand values, const SearchsortedOptions& options) {
  constexpr const char* kOp = "searchsorted";
  require(options.side.empty() || options.side == "right" || (options.side == "left" && !options.right),
          R"(searchsorted: side must be "right", or "left" without `right`, but is "{}")", options.side);
  const bool right = options.right || options.side == "right";
  if (!options.sorter.defined()) return search(kOp, sorted_sequence, values, right);
  require(options.sorter.shape() == array_of(kOp, sorted_sequence).shape,
          "searchsorted: sorter must have the shape {}, but has {}", sorted_sequence.shape(), options.sorter.shape());
  return search(kOp, gather(sorted_sequence.detach(), -1, options.sorter), values, right);
}

Tensor bucketize(Operand input, const Tensor& boundaries, const BucketizeOptions& options) {
  require(array_of("bucketize", boundaries).rank() == 1,
          "bucketize: the boundaries must be a vector, but have shape {}", boundaries.shape());
  return search("bucketize", boundaries, input, options.right);
}

Tensor bincount(const Tensor& input, const BincountOptions& options) {
  const Array& array = array_of("bincount", input);
  require(array.rank() == 1 && kind_of(array.dtype) == Kind::Integer,
          "bincount: the input must be a vector of integers, but is {} of shape {}", array.dtype, array.shape);
  const Tensor& weights = options.weights;
  require(!weights.defined() || weights.shape() == array.shape, "bincount: weights must have the input's shape {}",
          array.shape);
  require(options.minlength >= 0, "bincount: minlength cannot be negative, but is {}", options.minlength);
  onnx::require_constant("bincount", input);
  const int64_t largest = array.numel() == 0 ? -1 : amax(input).item<int64_t>();
  const Shape bins{std::max(std::min(largest, INT64_MAX - 1) + 1, options.minlength)};
  const Tensor terms = weights.defined() && array.numel() > 0
                           ? weights.to(is_floating_point(weights.dtype()) ? weights.dtype() : DType::Float64)
                           : full({}, 1);
  return put({"bincount", bins, 0, Places::Each::Slice}, terms.new_zeros(bins), input.to(DType::Int64), terms,
             {Merge::Add});
}

UniqueResult unique(const Tensor& input, const UniqueOptions& options) {
  const Shape shape = array_of("unique", input).shape;
  require(!options.dim || !shape.empty(), "unique: the tensor has no dimensions");
  onnx::require_constant("unique", input);
  if (auto counted = unique_by_counting(input, options)) return *counted;
  const int64_t axis = options.dim ? wrap_axis("unique", *options.dim, shape.size()) : 0;
  const Tensor items = options.dim ? input : input.flatten();
  const int64_t count = items.size(axis);
  const Tensor rows = items.detach().movedim(axis, 0).reshape({count, count == 0 ? 0 : items.numel() / count});
  const Tensor order = order_of_rows(rows);
  const Tensor sorted = index_select(rows, 0, order);
  const Tensor is_new =
      cat({ones({std::min<int64_t>(count, 1)}, {DType::Bool}), any(sorted.slice(0, 1) != sorted.slice(0, 0, -1), 1)});
  const Tensor starts = true_places("unique", is_new);
  UniqueResult result{index_select(items, axis, gather(order, 0, starts))};
  if (options.return_inverse) {
    result.inverse =
        scatter(empty_like(order), 0, order, cumsum(is_new, 0) - 1).reshape(options.dim ? Shape{count} : shape);
  }
  if (options.return_counts) result.counts = diff(starts, {.append = full({1}, count)});
  return result;
}

}  // namespace kiln
