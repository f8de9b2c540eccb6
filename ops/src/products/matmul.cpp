#include <kiln/ops/linear.h>
#include <kiln/ops/matmul.h>

#include "array_math.h"
#include "fusion/chain.h"
#include "kernels/arguments.h"
#include "linear/product.h"
#include "operator.h"
#include "primitive.h"

namespace kiln {
namespace {

using cache::SignatureCache;

constexpr const char* kOp = "matmul";

auto& forward_cache = SignatureCache::create(kOp, "forward");
auto& backward_cache = SignatureCache::create(kOp, "backward");

/// The fast kernels take contiguous matrices and their transposes.
Array plain_or_transposed(const Array& stack) {
  return stack.transpose(1, 2).is_contiguous() ? stack : to_contiguous(stack);
}

dnnl::memory::desc stack_desc(const Array& stack) {
  using enum dnnl::memory::format_tag;
  return {to_dims(stack.shape), onednn_type(stack.dtype), stack.is_contiguous() ? abc : acb};
}

/// [B, M, K] times [B, K, N].
Array multiply(SignatureCache& cache, const Array& left, const Array& right) {
  Array result = Array::empty({left.shape[0], left.shape[1], right.shape[2]}, left.dtype);
  require_room(result.storage->bytes());
  if (!is_accelerated(left) || !is_accelerated(right)) {
    for (int64_t i = 0; i < result.shape[0] && result.numel() > 0; ++i) {
      copy(result.select(0, i), product::reference(left.select(0, i), right.select(0, i), {}));
    }
    return result;
  }
  const Array a = plain_or_transposed(left);
  const Array b = plain_or_transposed(right);
  const auto make = [&] {
    const auto describe = [&](const auto& engine, const auto& attributes) {
      return dnnl::matmul::primitive_desc(engine, stack_desc(a), stack_desc(b), stack_desc(result), attributes);
    };
    return Primitive(cache, describe, 2.0 * static_cast<double>(a.numel()) * static_cast<double>(b.shape[2]));
  };
  cached(cache, cache::Signature(a.dtype, a.shape, b.shape, a.is_contiguous(), b.is_contiguous()), make)
      ->run({{DNNL_ARG_SRC, a.read_bytes()}, {DNNL_ARG_WEIGHTS, b.read_bytes()}, {DNNL_ARG_DST, result.write_bytes()}});
  return result;
}

onnx::Value onnx_product(onnx::Call& c) {
  if (c.input(0).dtype != DType::Float64) return c.node("MatMul", c.inputs());
  // The reshapes keep ONNX Runtime from fusing in a transpose, for which it has no float64 kernel.
  return c.node("MatMul", {c.reshape(c.input(0), c.shape(0)), c.reshape(c.input(1), c.shape(1))});
}

/// Of two matrices, or of two stacks of as many.
struct Product final : autograd::Operator {
  explicit Product(SignatureCache& its_cache = forward_cache) : Operator(kOp, Kind::Fast), cache(&its_cache) {
    factors = 0b11;
  }

  bool takes_bfloat16(size_t /*index*/, const Array& /*input*/) const override { return true; }

  bool gains_from_bfloat16(std::span<const Tensor> x) const override {
    const int64_t depth = x[0].size(-1);
    // Nothing is kept for the next call, so each matrix of a stack must repay both conversions.
    constexpr int64_t kShortest = 128;
    return std::min(x[0].size(-2), x[1].size(-1)) >= kShortest && depth > 0 &&
           product::gains_from_bfloat16(x[0].numel() / depth, depth, x[1].size(-1));
  }

  Array forward(autograd::Forward& call) override {
    const Array a = call.narrows() ? narrowed(call.input(0)) : call.input(0);
    const Array b = call.narrows() ? narrowed(call.input(1)) : call.input(1);
    if (call.needs(1)) call.save_input(0, a);
    if (call.needs(0)) call.save_input(1, b);
    return a.rank() == 3 ? multiply(*cache, a, b) : multiply(*cache, a.unsqueeze(0), b.unsqueeze(0)).select(0, 0);
  }

  void vjp(autograd::Backward& pass) const override {
    Tensor dy = pass.tracked_grad();
    if (!dy.transpose(-1, -2).is_contiguous()) dy = dy.contiguous();
    if (pass.needs(0)) pass.set(0, call(Product(backward_cache), dy, pass.tracked_input(1).transpose(-1, -2)));
    if (pass.needs(1)) pass.set(1, call(Product(backward_cache), pass.tracked_input(0).transpose(-1, -2), dy));
  }

  onnx::Value to_onnx(onnx::Call& c) const override { return onnx_product(c); }

  SignatureCache* cache;
};

Tensor stacked_product(const Tensor& left, const Tensor& right) { return call(Product(), left, right); }

/// An operand with as many batch axes as the result has. Where it was expanded to match `other`, broadcasting takes
/// over, unless each copy is owed a gradient of its own.
Tensor with_batch_axes(const Tensor& operand, const Shape& other) {
  const Shape given = operand.shape();
  Tensor result = operand.reshape(join(Shape::filled(other.size() - given.size(), 1), given));
  if (result.requires_grad()) return result;
  for (int64_t axis = 0; axis < other.size() - 2; ++axis) {
    if (array_of(kOp, result).strides[axis] == 0 && other[axis] > 1) result = result.narrow(axis, 0, 1);
  }
  return result;
}

/// Repeats neither operand. The batch axes that only the left one has become more rows, and those that only the right
/// one has more columns. Both have the rank of `shape`, which is the result's.
Tensor folded_product(const Tensor& left, const Tensor& right, const Shape& shape) {
  const int64_t rows = shape.size() - 2;
  const int64_t columns = rows + 1;
  Shape of_both;
  Shape of_left;
  Shape of_right;
  for (int64_t axis = 0; axis < rows; ++axis) {
    (right.size(axis) == 1 ? of_left : (left.size(axis) == 1 ? of_right : of_both)).push_back(axis);
  }
  const auto sizes_of = [&](Shape axes) {
    for (int64_t& axis : axes) axis = shape[axis];
    return axes;
  };
  const Shape outer = join(join(of_both, of_left), {rows});
  const Shape inner = join(of_right, {columns});
  const int64_t count = sizes_of(of_both).numel();
  const int64_t height = sizes_of(of_left).numel() * shape[rows];
  const int64_t depth = left.size(columns);
  const Shape order = join(outer, inner);
  const Tensor product = stacked_product(left.permute(order).reshape({count, height, depth}),
                                         right.permute(order).reshape({count, depth, sizes_of(inner).numel()}));
  Shape back = order;
  for (int64_t i = 0; i < order.size(); ++i) back[order[i]] = i;
  return product.reshape(sizes_of(order)).permute(back).contiguous();
}

Tensor broadcast_product(const Tensor& input, const Tensor& other) {
  const Array& a = array_of(kOp, input);
  const Array& b = array_of(kOp, other);
  require_floating(kOp, a);
  require_type_of(kOp, a, "other", b);
  require(
      a.rank() > 0 && b.rank() > 0 && a.shape.back() == b.shape[std::max<int64_t>(b.rank() - 2, 0)],
      "matmul: the rows of the first tensor must be as long as the columns of the second, but the shapes are {} and {}",
      a.shape, b.shape);
  if (b.rank() == 1) return matmul(input, other.unsqueeze(1)).squeeze(-1);
  if (a.rank() == 1) return matmul(input.unsqueeze(0), other).squeeze(-2);

  const int64_t rows = a.shape[a.rank() - 2];
  const int64_t depth = a.shape.back();
  const int64_t columns = b.shape.back();
  const Shape batch =
      broadcast_shapes("matmul (batch dimensions)", a.shape.slice(0, a.rank() - 2), b.shape.slice(0, b.rank() - 2));
  const Shape shape = join(batch, {rows, columns});
  check_shape(kOp, shape);
  // A matrix that is being trained is a layer's weight, and gets a layer's kernels.
  if (b.rank() == 2 && other.requires_grad() && is_grad_enabled() && a.is_contiguous() && b.is_dense() &&
      fusion::may_defer(a))
    return linear(input, other.t());
  if (batch.empty()) return stacked_product(input, other);
  if (b.shape.slice(0, b.rank() - 2).numel() == 1) {
    // One matrix on the right makes it one tall product.
    return stacked_product(input.reshape({batch.numel() * rows, depth}), other.reshape({depth, columns}))
        .reshape(shape);
  }
  const Shape unit = Shape::filled(shape.size(), 1);
  const Tensor left = with_batch_axes(input, join(unit.slice(b.rank(), unit.size()), b.shape));
  const Tensor right = with_batch_axes(other, left.shape());
  // Folding copies each operand and the result once. That is worth it where repeating an operand would copy more.
  const auto real = [](int64_t count) { return static_cast<double>(count); };
  const double repeated = real(batch.numel()) * real(depth) * real(rows + columns);
  if (repeated > real((2 * (left.numel() + right.numel())) + shape.numel())) return folded_product(left, right, shape);
  const auto stacked = [&](const Tensor& tensor, const Shape& matrix) {
    return tensor.expand(join(batch, matrix)).reshape(join({batch.numel()}, matrix));
  };
  return stacked_product(stacked(left, {rows, depth}), stacked(right, {depth, columns})).reshape(shape);
}

}  // namespace

Tensor matmul(const Tensor& input, const Tensor& other) {
  // How it broadcasts depends on the sizes, which ONNX's own operator need not know.
  return onnx::noted(kOp, {&input, &other}, broadcast_product(input, other),
                     [](onnx::Call& c) { return onnx_product(c); });
}

}  // namespace kiln
