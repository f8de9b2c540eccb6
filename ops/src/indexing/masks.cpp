#include <kiln/ops/arithmetic.h>
#include <kiln/ops/creation.h>
#include <kiln/ops/indexing.h>

#include <algorithm>

#include "array_math.h"
#include "numbers.h"
#include "tensor_arrays.h"

namespace kiln {
namespace {

/// For each row of the last two dimensions, the column where it meets the diagonal.
Tensor diagonal_columns(const char* op, const Tensor& input, int64_t diagonal) {
  const Shape& shape = array_of(op, input).shape;
  require(shape.size() >= 2, "{}: the input must have at least 2 dimensions, but has shape {}", op, shape);
  return arange(input.size(-2)).unsqueeze(1) + std::clamp(diagonal, -input.size(-2), input.size(-1));
}

}  // namespace

Tensor masked_fill(Tensor input, const Tensor& mask, Scalar value) {
  constexpr const char* kOp = "masked_fill";
  const Array& chosen = array_of(kOp, mask);
  require(chosen.dtype == DType::Bool, "masked_fill: the mask must be bool, but is {}", chosen.dtype);
  broadcast_shapes(kOp, array_of(kOp, input).shape, chosen.shape);
  require_fits(kOp, value, input.dtype());
  Tensor filler = wrap(filled({}, value, input.dtype()));
  return where(mask, std::move(filler), std::move(input));
}

Tensor tril(Tensor input, int64_t diagonal) {
  const Tensor columns = diagonal_columns("tril", input, diagonal);
  const Tensor above = arange(input.size(-1)) > columns;
  return masked_fill(std::move(input), above, 0);
}

Tensor triu(Tensor input, int64_t diagonal) {
  const Tensor columns = diagonal_columns("triu", input, diagonal);
  const Tensor below = arange(input.size(-1)) < columns;
  return masked_fill(std::move(input), below, 0);
}

}  // namespace kiln
