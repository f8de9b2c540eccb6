// The matrix product under its other names.

#include <kiln/autograd.h>
#include <kiln/ops/arithmetic.h>
#include <kiln/ops/creation.h>
#include <kiln/ops/linear.h>
#include <kiln/ops/matmul.h>

#include "kernels/arguments.h"
#include "tensor_arrays.h"

namespace kiln {
namespace {

void require_ranks(const char* op, const Tensor& a, int64_t rank_of_a, const Tensor& b, int64_t rank_of_b) {
  require(array_of(op, a).rank() == rank_of_a && array_of(op, b).rank() == rank_of_b,
          "{}: the tensors must have {} and {} dimensions, but their shapes are {} and {}", op, rank_of_a, rank_of_b,
          a.shape(), b.shape());
}

Tensor added(const char* op, const Tensor& input, Tensor product, const AddmmOptions& options) {
  require(broadcast_shapes(op, array_of(op, input).shape, product.shape()) == product.shape(),
          "{}: the input of shape {} does not broadcast to the product's {}", op, input.shape(), product.shape());
  require_type_of(op, array_of(op, product), "input", array_of(op, input));
  const DType dtype = product.dtype();
  if (options.alpha != 1) product = std::move(product) * options.alpha;
  if (options.beta == 1) return (std::move(product) + input).to(dtype);
  return add(std::move(product), options.beta == 0 ? where(tensor(false), input, 0) : input, {options.beta}).to(dtype);
}

}  // namespace

Tensor mm(const Tensor& input, const Tensor& other) {
  require_ranks("mm", input, 2, other, 2);
  return matmul(input, other);
}

Tensor bmm(const Tensor& input, const Tensor& other) {
  require_ranks("bmm", input, 3, other, 3);
  require(input.size(0) == other.size(0), "bmm: the stacks must be equally long, but their shapes are {} and {}",
          input.shape(), other.shape());
  return matmul(input, other);
}

Tensor mv(const Tensor& input, const Tensor& other) {
  require_ranks("mv", input, 2, other, 1);
  return matmul(input, other);
}

Tensor dot(const Tensor& input, const Tensor& other) {
  require_ranks("dot", input, 1, other, 1);
  return matmul(input, other);
}

Tensor outer(const Tensor& input, const Tensor& other) {
  require_ranks("outer", input, 1, other, 1);
  return input.unsqueeze(1) * other;
}

Tensor addmm(const Tensor& input, const Tensor& mat1, const Tensor& mat2, const AddmmOptions& options) {
  const Array& bias = array_of("addmm", input);
  const Array& a = array_of("addmm", mat1);
  const Array& b = array_of("addmm", mat2);
  // A linear layer adds its bias as it writes. Without a graph it keeps a packed copy of what it takes for a weight.
  const bool is_weight =
      b.rank() == 2 && ((mat2.requires_grad() && is_grad_enabled()) || b.transpose(0, 1).is_contiguous());
  if (is_weight && options.alpha == 1 && options.beta == 1 && a.rank() == 2 && a.shape[1] == b.shape[0] &&
      bias.shape == Shape{b.shape[1]} && is_floating_point(a.dtype) && widened(b.dtype) == widened(a.dtype) &&
      widened(bias.dtype) == widened(a.dtype)) {
    return linear(mat1, mat2.t(), input);
  }
  return added("addmm", input, mm(mat1, mat2), options);
}

Tensor baddbmm(const Tensor& input, const Tensor& batch1, const Tensor& batch2, const AddmmOptions& options) {
  return added("baddbmm", input, bmm(batch1, batch2), options);
}

}  // namespace kiln
