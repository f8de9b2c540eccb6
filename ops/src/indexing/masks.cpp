#include <kiln/ops/arithmetic.h>
#include <kiln/ops/creation.h>
#include <kiln/ops/indexing.h>

#include <algorithm>
#include <numeric>

#include "array_math.h"
#include "functions/function.h"
#include "indexing/places.h"
#include "numbers.h"
#include "onnx_trace.h"
#include "parallel.h"
#include "tensor_arrays.h"

namespace kiln {
namespace {

/// Where the last two dimensions lie beyond the diagonal: above it, or below.
Tensor beyond_diagonal(const char* op, const Tensor& input, int64_t diagonal, bool above) {
  const Shape& shape = array_of(op, input).shape;
  require(shape.size() >= 2, "{}: the input must have at least 2 dimensions, but has shape {}", op, shape);
  const Tensor meets = arange(input.size(-2)).unsqueeze(1) + std::clamp(diagonal, -input.size(-2), input.size(-1));
  return above ? arange(input.size(-1)) > meets : arange(input.size(-1)) < meets;
}

using elementwise::X;
constinit const elementwise::Function kFill{
    {[](X x, X value, X mask) { return where(mask, value, x); }, elementwise::Domain::All}};

void require_mask(const char* op, const Tensor& mask) {
  require(array_of(op, mask).dtype == DType::Bool, "{}: the mask must be bool, but is {}", op, mask.dtype());
}

Tensor filled_where(const char* op, Tensor input, const Tensor& mask, const Operand& value, bool in_place) {
  require_mask(op, mask);
  const DType dtype = array_of(op, input).dtype;
  if (const auto number = elementwise::Operands::number_of(value)) require_fits(op, *number, dtype);
  const Tensor filler = as_tensor(op, value, dtype);
  require(filler.dim() == 0, "{}: the value must have no dimensions, but has shape {}", op, filler.shape());
  if (is_floating_point(filler.dtype()) && !is_floating_point(dtype)) require_fits(op, filler.item<double>(), dtype);
  return elementwise::Operands(std::move(input), filler.to(dtype), mask).call(op, kFill, in_place);
}

}  // namespace

Tensor as_tensor(const char* op, const Operand& value, DType dtype) {
  const std::optional<Scalar> number = elementwise::Operands::number_of(value);
  if (!number) {
    array_of(op, elementwise::Operands::tensor_of(value));
    return elementwise::Operands::tensor_of(value);
  }
  require_storable(op, *number, dtype);
  return onnx::noted(op, {}, wrap(filled({}, *number, dtype)));
}

Tensor true_places(const char* op, const Tensor& mask) {
  onnx::require_constant(op, mask, "has no ONNX form, since the shape of its result depends on values");
  const Array flags = to_contiguous(to_dtype(array_of(op, mask), DType::Bool));
  const auto* holds = reinterpret_cast<const uint8_t*>(flags.read_bytes());
  const Partition parts(flags.numel(), kGrain);
  std::vector<int64_t> starts(parts.parts() + 1);
  parts.run([&](int64_t part, int64_t begin, int64_t end) {
    starts[part + 1] = (end - begin) - std::count(holds + begin, holds + end, 0);
  });
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  const Array places = Array::empty({starts.back()}, DType::Int64);
  auto* out = places.write<int64_t>();
  parts.run([&](int64_t part, int64_t begin, int64_t /*end*/) {
    // Each position is written, and written over unless it holds. That takes no branch.
    for (int64_t i = begin, found = starts[part], last = starts[part + 1]; found < last; ++i) {
      out[found] = i;
      found += static_cast<int64_t>(holds[i] != 0);
    }
  });
  return onnx::noted(op, {}, wrap(places));
}

Tensor masked_fill(Tensor input, const Tensor& mask, Operand value) {
  return filled_where("masked_fill", std::move(input), mask, value, false);
}
Tensor masked_fill_(Tensor self, const Tensor& mask, Operand value) {
  return filled_where("masked_fill_", std::move(self), mask, value, true);
}

Tensor masked_select(const Tensor& input, const Tensor& mask) {
  constexpr const char* kOp = "masked_select";
  require_mask(kOp, mask);
  Shape shape = broadcast_shapes(kOp, array_of(kOp, input).shape, mask.shape());
  if (shape.empty()) shape = {1};
  return pick({kOp, shape, 0, Places::Each::Slice, shape.size()}, input.expand(shape),
              true_places(kOp, mask.expand(shape)));
}

Tensor nonzero(const Tensor& input) {
  const Array places = take("nonzero", true_places("nonzero", input));
  const Shape shape = input.shape();
  const int64_t rank = shape.size();
  if (rank == 1) return onnx::noted("nonzero", {}, wrap(places.unsqueeze(1)));
  const Array rows = Array::empty({places.numel(), rank}, DType::Int64);
  const auto* in = places.read<int64_t>();
  auto* out = rows.write<int64_t>();
  parallel_for(rank == 0 ? 0 : places.numel(), kGrain, [&](int64_t begin, int64_t end) {
    Shape index = Shape::filled(rank, 0);
    for (int64_t i = begin; i < end; ++i) {
      // Dividing is slow, and most steps need no carry.
      index.back() += in[i] - (i == begin ? 0 : in[i - 1]);
      if (index.back() >= shape.back()) index = index_of(in[i], shape);
      for (int64_t axis = 0; axis < rank; ++axis) out[(i * rank) + axis] = index[axis];
    }
  });
  return onnx::noted("nonzero", {}, wrap(rows));
}

Tensor tril(Tensor input, int64_t diagonal) {
  const Tensor mask = beyond_diagonal("tril", input, diagonal, /*above=*/true);
  return masked_fill(std::move(input), mask, 0);
}

Tensor tril_(Tensor self, int64_t diagonal) {
  const Tensor mask = beyond_diagonal("tril_", self, diagonal, /*above=*/true);
  return masked_fill_(std::move(self), mask, 0);
}

Tensor triu(Tensor input, int64_t diagonal) {
  const Tensor mask = beyond_diagonal("triu", input, diagonal, /*above=*/false);
  return masked_fill(std::move(input), mask, 0);
}

Tensor triu_(Tensor self, int64_t diagonal) {
  const Tensor mask = beyond_diagonal("triu_", self, diagonal, /*above=*/false);
  return masked_fill_(std::move(self), mask, 0);
}

}  // namespace kiln
